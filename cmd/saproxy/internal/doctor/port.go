package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/ports"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

// checkPorts checks all ports at once, because each may wait for a silent SA.
func (e *examination) checkPorts(ctx context.Context, names []string, named bool) []Finding {
	each := make([][]Finding, len(names))
	var checking sync.WaitGroup
	for i, name := range names {
		checking.Go(func() { each[i] = e.checkPort(ctx, name, named) })
	}
	checking.Wait()
	all := slices.Concat(each...)
	// A spare port without a cable is common, and harmless beside one that works.
	if !named && slices.ContainsFunc(all, func(f Finding) bool { return f.Check == "state" && f.Result == OK }) {
		for i, f := range all {
			if f.Check == "state" && f.Result == Fail {
				all[i].Result = Warn
			}
		}
	}
	return all
}

func (e *examination) checkPort(ctx context.Context, name string, named bool) []Finding {
	p, err := ports.Open(name)
	switch {
	case errors.Is(err, errors.ErrUnsupported) && !named:
		return nil // as the daemon passes it over
	case errors.Is(err, fs.ErrPermission):
		return []Finding{check{"access", name}.fail(err.Error(),
			`run saproxy as root, or add a udev rule such as KERNEL=="umad*", GROUP="rdma", MODE="0660"`)}
	case err != nil:
		return []Finding{check{"access", name}.fail(err.Error(), "check the port's name, its driver and ib_umad")}
	}
	defer p.Close()
	name = p.Name()
	findings := []Finding{check{"access", name}.ok("this user may send and receive MADs")}

	info, err := p.Info()
	state := checkState(check{"state", name}, info, err)
	findings = append(findings, state)
	if state.Result != OK {
		return findings
	}
	steering := e.checkSteering(check{"steering", name}, info)
	findings = append(findings, steering)
	if steering.Result == OK {
		findings = append(findings, checkSA(ctx, ports.Direct(p)))
		if e.master != nil {
			findings = append(findings, e.master.check(ctx, ports.Direct(p)))
		}
	}
	if ports.IsUmad(name) {
		findings = append(findings, checkLoopback(ctx, p, info))
	}
	if info.IsSM {
		findings = append(findings, check{"sm", name}.warn(
			"an SM runs on this port and holds the SA's methods: 'saproxy exec' and --steer do nothing here",
			"none needed: the kernel's lookups are still served"))
	}
	return findings
}

func checkState(c check, info port.Info, err error) Finding {
	switch {
	case err != nil:
		return c.fail(err.Error(), "look for errors of the HCA's driver in the kernel's log")
	case info.State == port.Down:
		return c.fail("the link is down", "check the cable and the switch's port")
	case info.State != port.Active:
		return c.fail(fmt.Sprintf("the link is up, but no SM has activated the port (state %v)", info.State), "start an SM, such as opensm, on this subnet")
	}
	return c.ok("active, with LID %d and GID %v", info.LID, info.GID).inShort("active")
}

func (e *examination) checkSteering(c check, info port.Info) Finding {
	if !ports.Steered(info) {
		return c.ok("the port points at the SM, at LID %d", info.SMLID)
	}
	held, _ := e.records.Held(c.port) // only root can tell
	if held || e.hung || e.daemonHas("steer", c.port) {
		return c.ok("steered by a running daemon")
	}
	return c.fail("the port names itself as the SM, and is none: it was left steered, or its own SM has stopped",
		"run 'saproxy unsteer' as root, or start that SM again")
}

// checkSA asks the real SA, also on a steered port.
func checkSA(ctx context.Context, p port.Port) Finding {
	c := check{"sa", p.Name()}
	info, err := p.Info()
	if err != nil {
		return c.fail(err.Error(), "restart the daemon, which puts the real SM on record")
	}
	began := time.Now()
	r, err := ports.Probe(ctx, p, mad.NewRequest(mad.Get, mad.AttrClassPortInfo, 0, nil), info.SA(), time.Second)
	var class mad.ClassPortInfo
	if err == nil && r.Status() != mad.StatusOK {
		err = fmt.Errorf("status %v", r.Status())
	} else if err == nil {
		class, err = mad.ParseClassPortInfo(r.Data())
	}
	if err != nil {
		return c.fail(fmt.Sprintf("the SA at LID %d does not work: %v", info.SMLID, err),
			fmt.Sprintf("check that the master SM is running and not overloaded ('sminfo %d', and its log)", info.SMLID))
	}
	qos := "off"
	if class.QoS() {
		qos = "on"
	}
	return c.ok("the SA at LID %d answers in %v, with QoS %s", info.SMLID, time.Since(began).Round(10*time.Microsecond), qos).
		inShort("the SA at LID %d answers, with QoS %s", info.SMLID, qos)
}

// checkLoopback never fails: the daemon makes the same check, and then leaves the port alone.
func checkLoopback(ctx context.Context, p port.Port, info port.Info) Finding {
	c := check{"loopback", p.Name()}
	err := ports.Loopback(ctx, p, info)
	if err == nil {
		return c.ok("a MAD to the port's own LID comes back")
	}
	fix := "none needed: the kernel's lookups are still served"
	if errors.Is(err, ports.ErrLimited) {
		fix = "to use them, make the port a full member in the SM's partitions file; the kernel's lookups are served either way"
	}
	return c.warn(fmt.Sprintf("'saproxy exec' and --steer do nothing here: %v", err), fix)
}
