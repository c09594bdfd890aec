package kernel

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"

	"golang.org/x/sys/unix"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
)

// operation is a netlink message's type.
type operation uint16

// The ABI of rdma/rdma_netlink.h. Integers are in host order.
const (
	opResolve   operation = 0x1000
	opIPResolve operation = 0x1002

	groupLS   = 3
	flagError = 0x0100

	deviceNameSize    = 64
	resolveHeaderSize = deviceNameSize + 4

	useAll            = 0 // rdma_cm
	useUnidirectional = 1 // IPoIB and SRP
	useGMP            = 2 // rdma_cm on older kernels

	attrPathRecord = 1
	attrServiceID  = 3
	attrDGID       = 4
	attrSGID       = 5
	attrTClass     = 6
	attrPKey       = 7
	attrQoSClass   = 8
	attrMandatory  = 0x2000
	attrTypeMask   = attrMandatory - 1

	// GMP, primary, outbound and inbound-reverse. Every caller finds the bits it looks
	// for: without GMP, rdma_cm reports success with an empty path.
	pathFlags = 0x2b
)

var native = binary.NativeEndian

// message is one netlink message.
type message struct {
	op    operation
	flags uint16
	seq   uint32
	body  []byte
}

func align(n int) int { return (n + 3) &^ 3 }

// messages yields the messages of a datagram, up to the first that is not whole.
func messages(b []byte) iter.Seq[message] {
	return func(yield func(message) bool) {
		for len(b) >= unix.NLMSG_HDRLEN {
			n := native.Uint32(b)
			if n < unix.NLMSG_HDRLEN || uint64(n) > uint64(len(b)) {
				return
			}
			m := message{operation(native.Uint16(b[4:])), native.Uint16(b[6:]), native.Uint32(b[8:]), b[unix.NLMSG_HDRLEN:n]}
			if !yield(m) {
				return
			}
			b = b[min(align(int(n)), len(b)):]
		}
	}
}

func (m message) bytes() []byte {
	n := unix.NLMSG_HDRLEN + len(m.body)
	b := native.AppendUint32(make([]byte, 0, n), uint32(n))
	b = native.AppendUint16(b, uint16(m.op))
	b = native.AppendUint16(b, m.flags)
	b = native.AppendUint32(b, m.seq)
	b = native.AppendUint32(b, 0)
	return append(b, m.body...)
}

// decline makes the kernel ask the SA itself.
func (m message) decline() message { return message{op: m.op, seq: m.seq, flags: flagError} }

// fail ends the lookup with an error, and without a query to the SA.
func (m message) fail() message { return message{op: m.op, seq: m.seq} }

// answer gives the kernel a PathRecord, in its wire form.
func (m message) answer(record []byte) message {
	b := native.AppendUint16(nil, uint16(unix.NLA_HDRLEN+8+len(record)))
	b = native.AppendUint16(b, attrPathRecord)
	b = native.AppendUint32(b, pathFlags)
	b = native.AppendUint32(b, 0)
	return message{op: m.op, seq: m.seq, body: append(b, record...)}
}

// lookup is a path lookup of the kernel's.
type lookup struct {
	port string
	mask mad.Mask
	path mad.PathRecord
}

// parseLookup restores the query that the kernel would have sent to the SA.
func parseLookup(b []byte) (lookup, error) {
	if len(b) < resolveHeaderSize {
		return lookup{}, fmt.Errorf("a lookup of %d bytes is shorter than its header", len(b))
	}
	device, _, _ := bytes.Cut(b[:deviceNameSize], []byte{0})
	// Netlink leaves NumbPath out, and each of the kernel's clients asks for one path.
	l := lookup{port: fmt.Sprintf("%s:%d", device, b[deviceNameSize]), mask: mad.PathNumbPath}
	l.path.NumbPath = 1
	switch use := b[deviceNameSize+1]; use {
	case useAll, useGMP:
		l.mask |= mad.PathReversible
		l.path.Reversible = true
	case useUnidirectional:
	default:
		return lookup{}, fmt.Errorf("unknown path use %d", use)
	}
	for b = b[resolveHeaderSize:]; len(b) > 0; {
		if len(b) < unix.NLA_HDRLEN {
			return lookup{}, errors.New("an attribute's header is cut short")
		}
		n := int(native.Uint16(b))
		if n < unix.NLA_HDRLEN || n > len(b) {
			return lookup{}, fmt.Errorf("an attribute claims %d of %d bytes", n, len(b))
		}
		if err := l.set(native.Uint16(b[2:]), b[unix.NLA_HDRLEN:n]); err != nil {
			return lookup{}, err
		}
		b = b[min(align(n), len(b)):]
	}
	if !l.mask.Has(mad.PathDGID) {
		return lookup{}, errors.New("a lookup has no destination")
	}
	return l, nil
}

func (l *lookup) set(attr uint16, v []byte) error {
	switch kind := attr & attrTypeMask; {
	case kind == attrServiceID && len(v) == 8:
		l.mask, l.path.ServiceID = l.mask|mad.PathServiceID, mad.ServiceID(native.Uint64(v))
	case kind == attrDGID && len(v) == len(mad.GID{}):
		l.mask, l.path.DGID = l.mask|mad.PathDGID, mad.GID(v)
	case kind == attrSGID && len(v) == len(mad.GID{}):
		l.mask, l.path.SGID = l.mask|mad.PathSGID, mad.GID(v)
	case kind == attrTClass && len(v) == 1:
		l.mask, l.path.TClass = l.mask|mad.PathTClass, v[0]
	case kind == attrPKey && len(v) == 2:
		l.mask, l.path.PKey = l.mask|mad.PathPKey, mad.PKey(native.Uint16(v))
	case kind == attrQoSClass && len(v) == 2:
		l.mask, l.path.QoSClass = l.mask|mad.PathQoSClass, mad.QoSClass(native.Uint16(v)&0xfff)
	case attr&attrMandatory != 0:
		return fmt.Errorf("mandatory attribute %d of %d bytes is unknown", kind, len(v))
	}
	return nil
}

// client tells the callers apart: IPoIB alone names no service, and of the others only
// rdma_cm needs a reversible path.
func (l lookup) client() policy.Client {
	switch {
	case l.path.Reversible:
		return policy.RDMACM
	case l.mask.Has(mad.PathServiceID):
		return policy.SRP
	}
	return policy.IPoIB
}

func (l lookup) request() mad.Message {
	return mad.NewRequest(mad.Get, mad.AttrPathRecord, l.mask, l.path.Append(nil))
}
