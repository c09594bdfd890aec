//go:build rig

package rigtest

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"runtime"
	"strings"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/saproxy/saproxy/mad"
)

func (n node) netdev() string { return fmt.Sprintf("ib%d", n) }
func (n node) ip() netip.Addr { return netip.AddrFrom4([4]byte{10, 0, 0, byte(n + 1)}) }

// startIPoIB brings IPoIB up on the local node and on its peers, until the test ends.
// Each peer gets a network namespace, or packets to it would never leave the IP stack.
func startIPoIB(t *testing.T, peers ...node) {
	t.Helper()
	for _, n := range append(peers, local) {
		dev, ip := n.netdev(), []string{"ip"}
		if n != local {
			run(t, "ip", "netns", "add", dev)
			run(t, "ip", "link", "set", dev, "netns", dev)
			ip = append(ip, "-n", dev)
		}
		t.Cleanup(func() {
			if n == local {
				run(t, "ip", "link", "set", dev, "down")
				run(t, "ip", "address", "flush", dev)
				return
			}
			run(t, "ip", "-n", dev, "link", "set", dev, "netns", "1")
			run(t, "ip", "netns", "delete", dev)
		})
		run(t, append(ip, "address", "add", n.ip().String()+"/24", "dev", dev)...)
		run(t, append(ip, "link", "set", dev, "up")...)
		waitFor(t, dev+" to join its broadcast group", func() bool {
			return strings.Contains(run(t, append(ip, "link", "show", dev)...), "LOWER_UP")
		})
	}
}

// restartIPoIB makes the local interface forget its paths and join its groups anew.
func restartIPoIB(t *testing.T) {
	t.Helper()
	run(t, "ip", "link", "set", local.netdev(), "down")
	run(t, "ip", "link", "set", local.netdev(), "up")
	waitFor(t, "IPoIB to join its broadcast group", func() bool {
		return readFile(t, "/sys/class/net/"+local.netdev()+"/carrier") == "1"
	})
}

// ping waits until the peer answers the local node over IPoIB.
func ping(t *testing.T, to node) {
	t.Helper()
	waitFor(t, "an answer to ping", func() bool {
		_, status := try(t, "ping", "-c", "1", "-W", "1", to.ip().String())
		return status == 0
	})
}

// ipoibPaths returns the DLID, SL and rate of the paths that the local interface holds.
func ipoibPaths(t *testing.T) string {
	t.Helper()
	return readFile(t, "/sys/kernel/debug/ipoib/"+local.netdev()+"_path")
}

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

// resolveRoute has rdma_cm look up the path from the local node to a TCP port of a peer,
// as rdma_resolve_route does. It needs startIPoIB. The error is the kernel's verdict.
func resolveRoute(t *testing.T, to node, tcpPort uint16) (mad.PathRecord, error) {
	t.Helper()
	path, _, err := timeRoute(t, to, tcpPort)
	return path, err
}

// timeRoute is resolveRoute, and also returns how long the route took after the address.
func timeRoute(t *testing.T, to node, tcpPort uint16) (mad.PathRecord, time.Duration, error) {
	t.Helper()
	fd := must(unix.Open("/dev/infiniband/rdma_cm", unix.O_RDWR|unix.O_CLOEXEC, 0))(t)
	defer unix.Close(fd)

	native := binary.NativeEndian
	out := new([512]byte)
	var pin runtime.Pinner
	pin.Pin(out)
	defer pin.Unpin()
	response := uint64(uintptr(unsafe.Pointer(out)))
	call := func(command uint32, fields ...any) {
		t.Helper()
		var in []byte
		for _, f := range fields {
			in = must(binary.Append(in, native, f))(t)
		}
		header := native.AppendUint16(native.AppendUint16(native.AppendUint32(nil, command), uint16(len(in))), uint16(len(out)))
		_, err := unix.Write(fd, append(header, in...))
		for err == unix.EINTR {
			_, err = unix.Write(fd, append(header, in...))
		}
		if err != nil {
			t.Fatalf("rdma_cm command %d: %v", command, err)
		}
	}
	event := func() error {
		call(cmGetEvent, response)
		if status := int32(native.Uint32(out[16:])); status != 0 {
			return fmt.Errorf("rdma_cm event %d: %w", native.Uint32(out[12:]), unix.Errno(-status))
		}
		return nil
	}

	call(cmCreateID, uint64(1), response, uint16(cmPortSpaceTCP), [6]byte{})
	id := native.Uint32(out[:])
	call(cmResolveIP, sockaddr(local.ip(), 0), sockaddr(to.ip(), tcpPort), id, uint32(cmTimeoutMS))
	if err := event(); err != nil {
		return mad.PathRecord{}, 0, err
	}
	began := time.Now()
	call(cmResolveRoute, id, uint32(cmTimeoutMS))
	if err := event(); err != nil {
		return mad.PathRecord{}, 0, err
	}
	took := time.Since(began)
	call(cmQuery, response, id, uint32(cmQueryPath))
	path, err := mad.ParsePathRecord(out[16:])
	return path, took, err
}

func sockaddr(ip netip.Addr, port uint16) (b [unix.SizeofSockaddrInet6]byte) {
	binary.NativeEndian.PutUint16(b[:], unix.AF_INET)
	binary.BigEndian.PutUint16(b[2:], port)
	copy(b[4:], ip.AsSlice())
	return b
}
