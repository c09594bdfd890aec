// Package host finds the other InfiniBand software on this host that saproxy must
// reckon with: a subnet manager, and ibacm.
package host

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// Root is the root of a host's file system.
type Root string

// Local is this host.
const Local Root = "/"

func (r Root) glob(pattern string) []string {
	paths, _ := filepath.Glob(filepath.Join(string(r), pattern))
	return paths
}

// smServices are the names under which OpenSM and UFM are packaged.
var smServices = []string{"opensm", "opensmd", "opensm@*", "ufm-enterprise", "ufmd"}

// SMService returns the name of a subnet manager's service that starts at boot, or "".
func (r Root) SMService() string { return r.enabled(smServices, ".service") }

// StopIbacm is the command that keeps ibacm away. The Conflicts= of saproxy's unit does not:
// when an HCA comes late, udev has ibacm started beside saproxy.
const StopIbacm = "systemctl mask --now ibacm.socket ibacm.service"

// IbacmUnit returns the name of an enabled unit that starts ibacm, or "".
func (r Root) IbacmUnit() string {
	if unit := r.enabled([]string{"ibacm"}, ".socket"); unit != "" {
		return unit
	}
	return r.enabled([]string{"ibacm"}, ".service")
}

func (r Root) enabled(names []string, suffix string) string {
	for _, name := range names {
		if r.masked(name + suffix) {
			continue
		}
		for _, dir := range []string{"etc/systemd/system/*.wants", "etc/systemd/system/*.requires", "run/systemd/system/*.wants"} {
			if links := r.glob(filepath.Join(dir, name+suffix)); len(links) > 0 {
				return filepath.Base(links[0])
			}
		}
		// systemd ignores an init script that a unit stands in for.
		replaced := len(r.glob("run/systemd/system")) > 0 &&
			len(r.glob("lib/systemd/system/"+name+suffix))+len(r.glob("usr/lib/systemd/system/"+name+suffix)) > 0
		if suffix == ".service" && !replaced && len(r.glob("etc/rc[2-5].d/S[0-9][0-9]"+name)) > 0 {
			return name
		}
	}
	return ""
}

func (r Root) masked(unit string) bool {
	target, _ := os.Readlink(filepath.Join(string(r), "etc/systemd/system", unit))
	return target == os.DevNull
}

// Listener is a process that receives the kernel's path lookups.
type Listener struct {
	PID  int    // 0 if we may not look into it: it is another user's, or we are in a sandbox
	Name string // of its program
}

func (l Listener) String() string {
	if l.PID == 0 {
		return "another process"
	}
	return fmt.Sprintf("%q (PID %d)", l.Name, l.PID)
}

// PathListeners returns the other processes that listen for the kernel's path lookups.
// That is how ibacm shows, and also systemd while it holds ibacm.socket.
func (r Root) PathListeners() []Listener {
	const protocolRDMA, groupLS = "20", 1 << 2
	table, _ := os.ReadFile(filepath.Join(string(r), "proc/self/net/netlink"))
	var listeners []Listener
	for line := range strings.Lines(string(table)) {
		// sk Eth Pid Groups Rmem Wmem Dump Locks Drops Inode
		f := strings.Fields(line)
		if len(f) < 10 || f[1] != protocolRDMA {
			continue
		}
		groups, _ := strconv.ParseUint(f[3], 16, 32)
		if socket := "socket:[" + f[9] + "]"; groups&groupLS != 0 && len(r.holders("self", socket)) == 0 {
			listeners = append(listeners, r.holder(socket))
		}
	}
	return listeners
}

// holder prefers the highest PID: systemd keeps a socket that it has passed on to ibacm.
func (r Root) holder(socket string) (l Listener) {
	for _, dir := range r.holders("[0-9]*", socket) {
		if pid, _ := strconv.Atoi(filepath.Base(dir)); pid > l.PID {
			name, _ := os.ReadFile(filepath.Join(dir, "comm"))
			l = Listener{pid, strings.TrimSpace(string(name))}
		}
	}
	return l
}

// holders returns the directories in /proc of those processes that have the socket open.
func (r Root) holders(processes, socket string) (dirs []string) {
	for _, fd := range r.glob("proc/" + processes + "/fd/*") {
		if target, _ := os.Readlink(fd); target == socket {
			dirs = append(dirs, filepath.Dir(filepath.Dir(fd)))
		}
	}
	return dirs
}
