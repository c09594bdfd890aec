//go:build rig

package rigtest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// on makes a command line run where the node's IP address is. It needs startIPoIB.
func (n node) on(argv ...string) []string {
	if n == local {
		return argv
	}
	return append([]string{"ip", "netns", "exec", n.netdev()}, argv...)
}

// umad returns the node's device file, by which ibsrpdm and srp_daemon name a port.
func (n node) umad() string { return fmt.Sprintf("/dev/infiniband/umad%d", n) }

// listen starts a server of librdmacm on the node, and waits until it listens.
func (n node) listen(t *testing.T, argv ...string) *process {
	t.Helper()
	argv = n.on(argv...)
	server := start(t, exec.Command(argv[0], argv[1:]...))
	waitFor(t, "the server to listen", func() bool {
		return strings.Contains(run(t, "rdma", "resource", "show", "cm_id", "pid", server.pid()), "LISTEN")
	})
	return server
}

// connect runs a server, and then its client. Both must succeed. It returns the client's output.
func connect(t *testing.T, from, to node, client, server []string) string {
	t.Helper()
	s := to.listen(t, server...)
	out := run(t, from.on(append([]string{"timeout", "60"}, client...)...)...)
	if status := s.wait(t); status != 0 {
		t.Fatalf("%s: exit status %d", server[0], status)
	}
	return out
}

// rping connects two nodes, and checks data that goes by RDMA read and write. It needs startIPoIB.
func rping(t *testing.T, from, to node) {
	t.Helper()
	args := []string{"rping", "-a", to.ip().String(), "-C", "3", "-V"}
	contains(t, connect(t, from, to, append(args, "-c", "-v"), append(args, "-s")), "rdma-ping-2:")
}

// ucmatose makes that many connections at once, and sends messages on each. It needs startIPoIB.
func ucmatose(t *testing.T, from, to node, connections int) {
	t.Helper()
	args := []string{"ucmatose", "-c", strconv.Itoa(connections), "-C", "2"}
	address := to.ip().String()
	contains(t, connect(t, from, to, append(args, "-s", address), append(args, "-b", address)), "return status 0")
}

// loadModule loads a module of the kernel until the test ends.
func loadModule(t *testing.T, name string, options ...string) {
	t.Helper()
	run(t, append([]string{"modprobe", name}, options...)...)
	t.Cleanup(func() { run(t, "rmmod", name) })
}

// startSRPTargets loads ib_srpt until the test ends. Every port of the subnet then is an
// I/O unit with one controller. It returns when the SA lists them all.
func startSRPTargets(t *testing.T) {
	t.Helper()
	loadModule(t, "ib_srpt")
	waitFor(t, "the SA to list the targets", func() bool {
		return strings.Count(run(t, smNode.saquery("PIR")...), "IsDeviceManagementSupported") == numNodes
	})
}

// srpName returns the port's GUID as ib_srpt writes it.
func (n node) srpName() string {
	guid := uint64(n.guid())
	return fmt.Sprintf("%04x:%04x:%04x:%04x", guid>>48, uint16(guid>>32), uint16(guid>>16), uint16(guid))
}

// exportDisk has a target offer a RAM disk of 1 MiB to one initiator, until the test ends.
// It needs startSRPTargets.
func (n node) exportDisk(t *testing.T, to node) {
	t.Helper()
	const root = "/sys/kernel/config/target/"
	undo := func(path string, err error) string {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { os.Remove(path) })
		return path
	}
	mkdir := func(path string) string { t.Helper(); return undo(path, os.Mkdir(path, 0o755)) }
	link := func(target, dir string) { t.Helper(); undo(dir+"/link", os.Symlink(target, dir+"/link")) }

	disk := mkdir(mkdir(fmt.Sprint(root, "core/rd_mcp_", int(n))) + "/disk")
	writeFile(t, disk+"/control", "rd_pages=256")
	writeFile(t, disk+"/enable", "1")
	if _, err := os.Stat(root + "srpt"); err != nil {
		mkdir(root + "srpt")
	}
	group := mkdir(mkdir(root+"srpt/"+n.srpName()) + "/tpgt_1")
	lun := mkdir(group + "/lun/lun_0")
	link(disk, lun)
	link(lun, mkdir(mkdir(group+"/acls/"+to.srpName())+"/lun_0"))
	writeFile(t, group+"/enable", "1")
}

// srpLogin logs the node in to a target that ibsrpdm finds. It returns the disk's device
// file, and a function that logs out, as the end of the test also does.
func (n node) srpLogin(t *testing.T, target node) (disk string, logout func()) {
	t.Helper()
	run(t, "modprobe", "-a", "ib_srp", "sd_mod")
	var description string
	for line := range strings.Lines(run(t, "ibsrpdm", "-c", "-d", n.umad())) {
		if strings.Contains(line, fmt.Sprintf("dgid=fe80000000000000%016x", uint64(target.guid()))) {
			description = line
		}
	}
	if description == "" {
		t.Fatalf("ibsrpdm does not find %s", target.port())
	}
	return n.srpAddTarget(t, description)
}

// srpAddTarget is srpLogin with a line as "ibsrpdm -c" prints it. It needs ib_srp and sd_mod.
func (n node) srpAddTarget(t *testing.T, description string) (disk string, logout func()) {
	t.Helper()
	driver := "/sys/class/infiniband_srp/srp-" + n.device() + "-1"
	logout = func() {
		sessions := func() []string { return must(filepath.Glob(driver + "/device/host*/port-*/srp_remote_ports/*"))(t) }
		for _, session := range sessions() {
			writeFile(t, session+"/delete", "1")
		}
		waitFor(t, "the SRP session to end", func() bool { return len(sessions()) == 0 })
	}
	t.Cleanup(logout)
	// ib_srp forgets a session some time after it has left sysfs.
	waitFor(t, "the login", func() bool {
		err := os.WriteFile(driver+"/add_target", []byte(description), 0)
		if err != nil && !errors.Is(err, os.ErrExist) {
			t.Fatal(err)
		}
		return err == nil
	})
	waitFor(t, "the disk", func() bool {
		disks := must(filepath.Glob("/dev/sd?"))(t)
		disk = strings.Join(disks, "")
		if len(disks) != 1 {
			return false
		}
		// The file exists a moment before it can be opened.
		file, err := os.Open(disk)
		return err == nil && file.Close() == nil
	})
	return disk, logout
}
