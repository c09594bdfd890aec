//go:build rig

package rigtest

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/saproxy/saproxy/mad"
)

// The ABI of rdma/rdma_user_cm.h.
const (
	cmCreateID     = 0
	cmResolveIP    = 3
	cmResolveRoute = 4
	cmGetEvent     = 12
	cmQuery        = 19

	cmPortSpaceTCP = 0x0106
	cmQueryPath    = 1
	cmTimeoutMS    = 5000
)

var native = binary.NativeEndian

// lookup is what rdma_cm made of one destination.
type lookup struct {
	path mad.PathRecord
	took time.Duration // from the moment when the routes were asked for
	err  error         // the kernel's verdict
}

// resolveRoute has rdma_cm look up the path from the local node to a TCP port of a peer,
// as rdma_resolve_route does. It needs startIPoIB. The error is the kernel's verdict.
func resolveRoute(t *testing.T, to node, tcpPort uint16) (mad.PathRecord, error) {
	t.Helper()
	l := local.resolveRoutes(t, netip.AddrPortFrom(to.ip(), tcpPort))[0]
	return l.path, l.err
}

// resolveRoutes has rdma_cm resolve the addresses one by one, and then all the routes at once.
func (n node) resolveRoutes(t *testing.T, to ...netip.AddrPort) []lookup {
	t.Helper()
	cm := &cmChannel{t: t, fd: must(unix.Open("/dev/infiniband/rdma_cm", unix.O_RDWR|unix.O_CLOEXEC, 0))(t)}
	defer unix.Close(cm.fd)
	var pin runtime.Pinner
	pin.Pin(cm)
	defer pin.Unpin()
	response := uint64(uintptr(unsafe.Pointer(&cm.out)))

	// An ID belongs to the namespace in which it is made. Its events carry its number,
	// which starts at 1 since the kernel reports nothing for 0.
	ids := make([]uint32, len(to))
	n.inNamespace(t, func() {
		for i := range ids {
			cm.call(cmCreateID, uint64(i+1), response, uint16(cmPortSpaceTCP), [6]byte{})
			ids[i] = native.Uint32(cm.out[:])
		}
	})
	lookups := make([]lookup, len(to))
	var resolved []uint32
	for i, id := range ids {
		cm.call(cmResolveIP, sockaddr(netip.AddrPortFrom(n.ip(), 0)), sockaddr(to[i]), id, uint32(cmTimeoutMS))
		_, lookups[i].err = cm.event(response)
		if lookups[i].err == nil {
			resolved = append(resolved, id)
		}
	}
	began := time.Now()
	for _, id := range resolved {
		cm.call(cmResolveRoute, id, uint32(cmTimeoutMS))
	}
	for range resolved {
		i, err := cm.event(response)
		lookups[i] = lookup{took: time.Since(began), err: err}
	}
	for i, id := range ids {
		if lookups[i].err == nil {
			cm.call(cmQuery, response, id, uint32(cmQueryPath))
			lookups[i].path = must(mad.ParsePathRecord(cm.out[16:]))(t)
		}
	}
	return lookups
}

// cmChannel is an open /dev/infiniband/rdma_cm.
type cmChannel struct {
	t   *testing.T
	fd  int
	out [512]byte // where the kernel puts its response
}

func (cm *cmChannel) call(command uint32, fields ...any) {
	cm.t.Helper()
	var in []byte
	for _, f := range fields {
		in = must(binary.Append(in, native, f))(cm.t)
	}
	header := native.AppendUint16(native.AppendUint16(native.AppendUint32(nil, command), uint16(len(in))), uint16(len(cm.out)))
	_, err := unix.Write(cm.fd, append(header, in...))
	for err == unix.EINTR {
		_, err = unix.Write(cm.fd, append(header, in...))
	}
	if err != nil {
		cm.t.Fatalf("rdma_cm command %d: %v", command, err)
	}
}

// event waits for the next event, and returns the index of its ID.
func (cm *cmChannel) event(response uint64) (int, error) {
	cm.t.Helper()
	cm.call(cmGetEvent, response)
	index, kind, status := int(native.Uint64(cm.out[:]))-1, native.Uint32(cm.out[12:]), int32(native.Uint32(cm.out[16:]))
	if status != 0 {
		return index, fmt.Errorf("rdma_cm event %d: %w", kind, unix.Errno(-status))
	}
	return index, nil
}

func sockaddr(a netip.AddrPort) (b [unix.SizeofSockaddrInet6]byte) {
	native.PutUint16(b[:], unix.AF_INET)
	binary.BigEndian.PutUint16(b[2:], a.Port())
	copy(b[4:], a.Addr().AsSlice())
	return b
}

// inNamespace runs f in the network namespace that startIPoIB gave the node.
func (n node) inNamespace(t *testing.T, f func()) {
	t.Helper()
	if n == local {
		f()
		return
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, away := must(os.Open("/proc/thread-self/ns/net"))(t), must(os.Open("/run/netns/"+n.netdev()))(t)
	enter := func(namespace *os.File) {
		defer namespace.Close()
		if err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err != nil {
			t.Fatal(err)
		}
	}
	enter(away)
	defer enter(home)
	f()
}

// pinNeighbour takes ARP out of the local node's lookups of a peer, so that only the route can fail.
func pinNeighbour(t *testing.T, n node) {
	t.Helper()
	address := run(t, n.on("cat", "/sys/class/net/"+n.netdev()+"/address")...)
	run(t, "ip", "neighbour", "replace", n.ip().String(), "lladdr", strings.TrimSpace(address), "dev", local.netdev(), "nud", "permanent")
}

// pinned is a second address of the node, which only serves to look up routes: see pinAll.
func (n node) pinned(tcpPort uint16) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, 0, 0, byte(n + 101)}), tcpPort)
}

// pinAll lets this node resolve every node's pinned address to its GID, with no ARP and no
// IPoIB at the other end. It needs startIPoIB on this node.
func (n node) pinAll(t *testing.T) {
	t.Helper()
	var batch strings.Builder
	for to := range node(numNodes) {
		batch.WriteString(n.neighbour(to.pinned(0).Addr(), to.gid()))
	}
	n.ipBatch(t, batch.String())
}

// neighbour returns the line of an ipBatch that has this node resolve an address to a GID.
func (n node) neighbour(ip netip.Addr, gid mad.GID) string {
	address := strings.ReplaceAll(fmt.Sprintf("00 00 00 02 % x", gid[:]), " ", ":") // a QPN and the GID
	return fmt.Sprintf("neighbour replace %v lladdr %s dev %s nud permanent\n", ip, address, n.netdev())
}

func (n node) ipBatch(t *testing.T, lines string) {
	t.Helper()
	file := t.TempDir() + "/batch"
	writeFile(t, file, lines)
	run(t, n.on("ip", "-batch", file)...)
}
