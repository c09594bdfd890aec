package doctor

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/host"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/ports"
	"github.com/saproxy/saproxy/proxy/kernel"
)

// checkModules looks for what the modules provide, since they may be built in.
func (e *examination) checkModules() Finding {
	c := check{name: "modules"}
	for _, m := range []struct{ name, class string }{{"ib_core", "infiniband"}, {"ib_umad", "infiniband_mad"}} {
		if _, err := os.Stat(filepath.Join(string(e.root), "sys/class", m.class)); err != nil {
			return c.fail(m.name+" is not loaded", "run 'modprobe ib_umad', and list ib_umad in /etc/modules-load.d/")
		}
	}
	return c.ok("ib_core and ib_umad are loaded")
}

func checkDevices(names []string, err error) Finding {
	c := check{name: "devices"}
	switch {
	case err != nil:
		return c.fail(err.Error(), "mount sysfs on /sys")
	case len(names) == 0:
		return c.fail("this host has no InfiniBand port; saproxy has no use for Ethernet (RoCE) or Omni-Path ports",
			"load the HCA's driver, such as mlx5_ib; without an HCA, try 'saproxy demo'")
	}
	return c.ok("%s", strings.Join(names, ", "))
}

// daemonHas reports whether the daemon has a way in on the port, or with no name, on any
// of this host's own.
func (e *examination) daemonHas(way, portName string) bool {
	return e.daemon != nil && slices.ContainsFunc(e.daemon.Ports, func(p control.PortStatus) bool {
		return (portName == "" && ports.IsUmad(p.Name) || p.Name == portName) && slices.Contains(p.WaysIn, way)
	})
}

func (e *examination) checkNetlink() Finding {
	c := check{name: "netlink"}
	if e.daemonHas("kernel", "") {
		return c.ok("the daemon answers the kernel's path lookups")
	}
	if err := kernel.Check(); err != nil {
		return c.warn(err.Error(), "run the daemon as root on the host, with ib_core loaded; otherwise IPoIB, SRP and rdma_cm ask the SA")
	}
	return c.ok("this user may answer the kernel's path lookups")
}

func (e *examination) checkIbacm() Finding {
	const fix = "run '" + host.StopIbacm + "'"
	c := check{name: "ibacm"}
	others := e.withoutDaemon(e.root.PathListeners())
	if len(others) > 0 {
		detail := fmt.Sprintf("%v listens for the kernel's path lookups too, and the first answer wins", others[0])
		if others[0].Name == program {
			return c.fail(detail, "that is another saproxy: stop it, or name its socket with --control")
		}
		return c.fail(detail, "if that is ibacm or systemd, "+fix)
	}
	if unit := e.root.IbacmUnit(); unit != "" {
		return c.warn(unit+" is enabled, and will race saproxy for the kernel's path lookups", fix)
	}
	return c.ok("nothing else answers the kernel's path lookups")
}

// program is the name under which a daemon shows among the listeners.
const program = "saproxy"

// withoutDaemon takes the daemon itself from the listeners. Only root sees who they are, and
// a hung daemon does not give its PID.
func (e *examination) withoutDaemon(listeners []host.Listener) []host.Listener {
	i := slices.IndexFunc(listeners, func(l host.Listener) bool {
		return e.daemon != nil && l.PID == e.daemon.PID || e.hung && l.Name == program
	})
	if i < 0 && (e.hung || e.daemonHas("kernel", "")) {
		i = slices.Index(listeners, host.Listener{})
	}
	if i < 0 {
		return listeners
	}
	return slices.Delete(listeners, i, i+1)
}

func (e *examination) checkSM() Finding {
	c := check{name: "sm"}
	service := e.root.SMService()
	switch {
	case service == "":
		return c.ok("no SM service is enabled on this host")
	case e.daemonHas("agent", ""):
		return c.fail(service+" is enabled, and cannot start on a port where the daemon has its SA agent",
			`set mode = "off" under [agent] and restart saproxy, or disable `+service)
	}
	return c.warn(service+" is enabled, so the SA agent is off by default: 'saproxy exec' and --steer do nothing",
		"none on an SM host; elsewhere, run 'systemctl disable "+service+"'")
}

func (e *examination) checkDaemon(err error) Finding {
	c := check{name: "daemon"}
	switch {
	case errors.Is(err, control.ErrNoDaemon):
		return c.warn("no daemon is running", "run 'systemctl start saproxy' or 'saproxy run', or name its socket with --control")
	case e.hung:
		return c.fail("the daemon is hung or stopped: each of the kernel's path lookups waits 2 s for it, and a steered port has no SA",
			"run 'systemctl restart saproxy', or send it SIGCONT if it was stopped")
	case err != nil:
		return c.fail("the daemon does not answer: "+err.Error(), "read its log, and restart it")
	}
	degraded := slices.Clone(e.daemon.Degraded)
	for _, p := range e.daemon.Ports {
		for _, d := range p.Degraded {
			degraded = append(degraded, p.Name+": "+d)
		}
	}
	if len(degraded) > 0 {
		return c.warn(strings.Join(degraded, "; "), "see 'saproxy status' and the daemon's log")
	}
	return c.ok("version %s is running as PID %d", e.daemon.Version, e.daemon.PID)
}
