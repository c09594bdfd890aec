package umad

import (
	"bytes"
	"errors"
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

// The ABI of RDMA_NL_NLDEV in rdma/rdma_netlink.h. Integers are in host order.
const (
	opGetDevice = 5<<10 | 1
	opGetPort   = 5<<10 | 5

	attrDeviceIndex  = 1
	attrDeviceName   = 2
	attrPortNumber   = 3
	attrCapabilities = 4
	attrLID          = 9
	attrSMLID        = 10
	attrLMC          = 11
	attrPortState    = 12
)

// attributes are those of one netlink message, by type.
type attributes map[uint16][]byte

func (a attributes) deviceName() string { return string(bytes.TrimRight(a[attrDeviceName], "\x00")) }

// deviceIndex returns the number by which netlink knows a device.
func deviceIndex(name string) (uint32, error) {
	devices, err := askKernel(opGetDevice, unix.NLM_F_DUMP, nil)
	if err != nil {
		return 0, err
	}
	for _, a := range devices {
		if a.deviceName() == name && len(a[attrDeviceIndex]) == 4 {
			return native.Uint32(a[attrDeviceIndex]), nil
		}
	}
	return 0, fmt.Errorf("RDMA netlink knows no device %s", name)
}

// netlinkState is sysfsState for the price of one of its files.
func (l location) netlinkState(index uint32) (state, error) {
	replies, err := askKernel(opGetPort, 0, appendNumber(appendNumber(nil, attrDeviceIndex, index), attrPortNumber, uint32(l.number)))
	if err != nil {
		return state{}, err
	}
	if len(replies) != 1 || replies[0].deviceName() != l.device {
		return state{}, fmt.Errorf("RDMA netlink no longer knows port %s", l)
	}
	a := replies[0]
	for attr, size := range map[uint16]int{attrCapabilities: 8, attrLID: 4, attrSMLID: 4, attrLMC: 1, attrPortState: 1} {
		if len(a[attr]) != size {
			return state{}, fmt.Errorf("RDMA netlink gives no attribute %d for port %s", attr, l)
		}
	}
	return state{
		state: port.State(a[attrPortState][0]),
		lid:   mad.LID(native.Uint32(a[attrLID])),
		lmc:   a[attrLMC][0],
		smLID: mad.LID(native.Uint32(a[attrSMLID])),
		isSM:  native.Uint64(a[attrCapabilities])&capabilityIsSM != 0,
	}, nil
}

func appendNumber(b []byte, attr uint16, n uint32) []byte {
	return native.AppendUint32(native.AppendUint16(native.AppendUint16(b, unix.NLA_HDRLEN+4), attr), n)
}

// askKernel makes one request. It keeps no socket, since an open one pins ib_core.
func askKernel(op, flags uint16, body []byte) ([]attributes, error) {
	// The kernel queues each part of its answer before the write or the last read returns.
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_RDMA)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	request := native.AppendUint32(nil, uint32(unix.NLMSG_HDRLEN+len(body)))
	request = native.AppendUint16(native.AppendUint16(request, op), unix.NLM_F_REQUEST|flags)
	request = append(native.AppendUint64(request, 0), body...)
	if _, err := unix.Write(fd, request); err != nil {
		return nil, err
	}
	var replies []attributes
	for {
		buf := make([]byte, 8192)
		n, err := unix.Read(fd, buf)
		if err != nil {
			return nil, err
		}
		messages, err := syscall.ParseNetlinkMessage(buf[:n])
		if err != nil {
			return nil, err
		}
		for _, m := range messages {
			switch m.Header.Type {
			case unix.NLMSG_DONE:
				return replies, nil
			case unix.NLMSG_ERROR:
				return nil, errors.New("RDMA netlink refuses the request")
			}
			replies = append(replies, parseAttributes(m.Data))
		}
		if flags&unix.NLM_F_DUMP == 0 {
			return replies, nil
		}
	}
}

// parseAttributes stops at the first attribute that is not whole.
func parseAttributes(b []byte) attributes {
	a := attributes{}
	for len(b) >= unix.NLA_HDRLEN {
		n := int(native.Uint16(b))
		if n < unix.NLA_HDRLEN || n > len(b) {
			break
		}
		a[native.Uint16(b[2:])] = b[unix.NLA_HDRLEN:n]
		b = b[min((n+3)&^3, len(b)):]
	}
	return a
}
