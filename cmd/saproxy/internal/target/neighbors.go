package target

import (
	"encoding/binary"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/saproxy/saproxy/mad"
)

// An IPoIB link-layer address is a byte of flags, a QPN and the port's GID.
const ipoibAddressSize, ipoibGIDOffset = 20, 4

// Neighbors returns the GID of each IPoIB peer in the kernel's neighbour table.
func Neighbors() (map[netip.Addr]mad.GID, error) {
	dump, err := syscall.NetlinkRIB(unix.RTM_GETNEIGH, unix.AF_UNSPEC)
	if err != nil {
		return nil, err
	}
	messages, err := syscall.ParseNetlinkMessage(dump)
	if err != nil {
		return nil, err
	}
	neighbors := map[netip.Addr]mad.GID{}
	for _, m := range messages {
		if m.Header.Type != unix.RTM_NEWNEIGH || len(m.Data) < unix.SizeofNdMsg {
			continue
		}
		attrs := attributes(m.Data[unix.SizeofNdMsg:])
		addr, ok := netip.AddrFromSlice(attrs[unix.NDA_DST])
		if link := attrs[unix.NDA_LLADDR]; ok && len(link) == ipoibAddressSize {
			neighbors[addr] = mad.GID(link[ipoibGIDOffset:])
		}
	}
	return neighbors, nil
}

// attributes splits netlink attributes, which package syscall does for no neighbour's message.
func attributes(b []byte) map[uint16][]byte {
	attrs := map[uint16][]byte{}
	for len(b) >= unix.SizeofRtAttr {
		size := int(binary.NativeEndian.Uint16(b))
		if size < unix.SizeofRtAttr || size > len(b) {
			break
		}
		attrs[binary.NativeEndian.Uint16(b[2:])] = b[unix.SizeofRtAttr:size]
		b = b[min((size+unix.RTA_ALIGNTO-1)&^(unix.RTA_ALIGNTO-1), len(b)):]
	}
	return attrs
}
