package hosttap

import (
	"encoding/binary"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"github.com/google/gopacket"
	"golang.org/x/sys/unix"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/pcap"
	"github.com/saproxy/saproxy/proxy/port"
)

// Constants of the kernel.
const (
	deviceNameSize = 64
	umadHeaderSize = 64 // struct ib_user_mad_hdr
	grhSize        = 40
	hasGRH         = 1 // IB_WC_GRH
)

type eventKind uint32

const (
	received       eventKind = iota
	sentByKernel             // a kernel client's message, or RMPP's own packet
	sentByProgram            // in the program's write
	sentForProgram           // later: a retry, or a further segment
	unreadable               // its headers have a size that is not its class's
)

// event is what the programs put into the ring. A field that an event's kind does not set
// holds stale bytes.
type event struct {
	time      uint64 // CLOCK_MONOTONIC
	lost      uint64 // packets so far
	kind      eventKind
	port      uint32
	qp        uint32 // the other end's
	pkeyIndex uint32

	length, flags, lid, sl, pathBits uint32 // of a packet received

	pid     uint32
	command [16]byte

	device  [deviceNameSize]byte
	address [umadHeaderSize]byte // the GRH received, or the header that a program wrote
	mad     [mad.Size]byte
}

const eventSize = int(unsafe.Sizeof(event{}))

// hostPort turns one port's events into records.
type hostPort struct {
	name string
	info port.Info
	read time.Time

	// The kernel answers a packet before it takes the port's next.
	lastTID  mad.TID
	lastFrom port.Addr
}

// record makes r of e, whose MAD it shares. It reports false for a packet that is left out.
func (p *hostPort) record(r *pcap.Record, e *event) bool {
	m := mad.Message(e.mad[:])
	if m.Class() == mad.ClassMaster && !m.IsMaster() {
		return false // another vendor's
	}
	*r = pcap.Record{Port: p.name, Message: m, Direction: pcap.Outbound}
	var peer port.Addr
	ownGID := p.info.GID
	switch e.kind {
	case received:
		// Receive buffers are used again, so a short packet is followed by an older one's bytes.
		clear(m[min(max(e.length, grhSize)-grhSize, mad.Size):])
		peer, ownGID = e.sender()
		p.lastTID, p.lastFrom, r.Direction = m.TID(), peer, pcap.Inbound
		if peer.QP == port.GSIQP && p.info.Owns(peer.LID) {
			return false // looped back, and recorded when it was sent
		}
	case sentByKernel:
		peer = p.kernelDestination(e)
		if !m.IsRMPP() || m.RMPP().Type == mad.RMPPData {
			r.Note.Program = "kernel"
		}
	case sentByProgram:
		peer, r.Note.Program = e.destination(), e.program()
	case sentForProgram:
		peer = e.destination()
	default:
		return false
	}
	r.Src = pcap.Endpoint{LID: p.info.LID | mad.LID(peer.PathBits)&(1<<p.info.LMC-1), QP: port.GSIQP}
	r.Dst, r.SL, r.PKey = pcap.Endpoint{LID: peer.LID, QP: peer.QP}, peer.SL, mad.DefaultPKey
	if int(e.pkeyIndex) < len(p.info.PKeys) {
		r.PKey = p.info.PKeys[e.pkeyIndex]
	}
	if grh := &peer.GRH; grh.Present {
		r.Route = pcap.Route{Global: true, TClass: grh.TClass, HopLimit: grh.HopLimit, FlowLabel: grh.FlowLabel}
		r.Src.GID, r.Dst.GID = ownGID, grh.GID
	}
	if e.kind == received {
		r.Src, r.Dst = r.Dst, r.Src
	}
	return true
}

// kernelDestination stands in for an address that only the HCA's driver can read. The
// kernel either answers the packet that it has just received, or asks the SA.
func (p *hostPort) kernelDestination(e *event) port.Addr {
	m := mad.Message(e.mad[:])
	if m.TID() == p.lastTID && (m.Method().IsResponse() || m.IsRMPP()) {
		return p.lastFrom
	}
	return p.info.SA()
}

// sender returns where a packet came from, and the GID that it was sent to.
func (e *event) sender() (from port.Addr, to mad.GID) {
	from = port.Addr{LID: mad.LID(e.lid), QP: mad.QPN(e.qp), SL: mad.SL(e.sl), PathBits: uint8(e.pathBits)}
	var grh pcap.GRH
	if e.flags&hasGRH != 0 && grh.DecodeFromBytes(e.address[:], gopacket.NilDecodeFeedback) == nil {
		from.GRH = port.GRH{Present: true, GID: grh.SGID, HopLimit: grh.HopLimit, TClass: grh.TClass, FlowLabel: grh.FlowLabel}
	}
	return from, grh.DGID
}

// destination reads the struct ib_user_mad_hdr that a program wrote.
func (e *event) destination() port.Addr {
	h := &e.address
	to := port.Addr{LID: mad.LID(binary.BigEndian.Uint16(h[28:])), QP: mad.QPN(e.qp), SL: mad.SL(h[30] & 0xf), PathBits: h[31]}
	if h[32] != 0 {
		to.GRH = port.GRH{Present: true, HopLimit: h[34], TClass: h[35], GID: mad.GID(h[36:]), FlowLabel: binary.BigEndian.Uint32(h[52:])}
	}
	return to
}

// program names the sender in one word, whatever it calls itself.
func (e *event) program() string {
	name := strings.Map(func(c rune) rune {
		if c <= ' ' || c > '~' {
			return '_'
		}
		return c
	}, unix.ByteSliceToString(e.command[:]))
	return name + "[" + strconv.Itoa(int(e.pid)) + "]"
}
