package control

import (
	"fmt"
	"net"
	"os/user"
	"slices"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// peer is the process at the other end, as it was when it connected.
type peer struct {
	pid    int32 // 0 if it is outside our PID namespace
	uid    uint32
	groups []uint32 // primary and supplementary
}

func peerOf(conn *net.UnixConn) (p peer, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return p, err
	}
	var cred *unix.Ucred
	if cerr := raw.Control(func(fd uintptr) {
		if cred, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
			p = peer{cred.Pid, cred.Uid, append(peerGroups(fd), cred.Gid)}
		}
	}); cerr != nil {
		return p, cerr
	}
	return p, err
}

// peerGroups returns the peer's supplementary groups, or none before Linux 4.13.
func peerGroups(fd uintptr) []uint32 {
	groups := make([]uint32, 32)
	for {
		size := uint32(4 * len(groups))
		_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, fd, unix.SOL_SOCKET, unix.SO_PEERGROUPS,
			uintptr(unsafe.Pointer(&groups[0])), uintptr(unsafe.Pointer(&size)), 0)
		switch {
		case errno == 0:
			return groups[:size/4]
		case errno != unix.ERANGE || int(size/4) <= len(groups):
			return nil
		}
		groups = make([]uint32, size/4)
	}
}

// Group is the group whose members may make every call. The zero value has no members.
type Group struct {
	name string
	id   uint32
}

// LookupGroup resolves a group's name or number. An empty name is no group.
func LookupGroup(name string) (Group, error) {
	if name == "" {
		return Group{}, nil
	}
	number := name
	if g, err := user.LookupGroup(name); err == nil {
		number = g.Gid
	}
	id, err := strconv.ParseUint(number, 10, 32)
	if err != nil {
		return Group{}, fmt.Errorf("group %q is not in /etc/group: create it, or give its number if it comes from a directory service", name)
	}
	return Group{name, uint32(id)}, nil
}

func (g Group) has(p peer) bool { return g.name != "" && slices.Contains(p.groups, g.id) }
