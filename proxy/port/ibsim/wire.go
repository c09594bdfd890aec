package ibsim

import (
	"encoding/binary"
	"fmt"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

var (
	be   = binary.BigEndian
	host = binary.NativeEndian
)

// A packet on the data socket: a big-endian envelope, then always a whole MAD.
const (
	envelopeSize = 32
	packetSize   = envelopeSize + mad.Size
)

type envelope struct {
	dlid, slid mad.LID // SLID 0 stands for the sender's base LID
	dqp, sqp   mad.QPN
	status     uint32 // not 0 in a packet that came back undelivered
}

func (e envelope) encode(dst *[packetSize]byte, m []byte) {
	clear(dst[:])
	be.PutUint16(dst[0:], uint16(e.dlid))
	be.PutUint16(dst[4:], uint16(e.slid))
	be.PutUint32(dst[8:], uint32(e.dqp))
	be.PutUint32(dst[12:], uint32(e.sqp))
	be.PutUint32(dst[16:], e.status)
	be.PutUint64(dst[24:], uint64(copy(dst[envelopeSize:], m)))
}

// parsePacket returns the MAD in b without copying it. ibsim passes the sender's length on
// unchecked.
func parsePacket(b []byte) (envelope, mad.Message, error) {
	if len(b) != packetSize {
		return envelope{}, nil, fmt.Errorf("a packet of %d bytes, not %d", len(b), packetSize)
	}
	e := envelope{
		dlid: mad.LID(be.Uint16(b[0:])), slid: mad.LID(be.Uint16(b[4:])),
		dqp: mad.QPN(be.Uint32(b[8:])), sqp: mad.QPN(be.Uint32(b[12:])),
		status: be.Uint32(b[16:]),
	}
	return e, b[envelopeSize:][:min(be.Uint64(b[24:]), mad.Size)], nil
}

// A message on the control socket, in host byte order.
const (
	controlMagic = 0xdeadbeef
	controlSize  = 80
	maxNodeName  = 31
	maxClients   = 10
)

type controlType uint32

const (
	controlError      controlType = 0
	controlConnect    controlType = 1
	controlDisconnect controlType = 2
	controlNodeInfo   controlType = 7
	controlPortInfo   controlType = 8
	controlPKeys      controlType = 10
)

type control struct {
	client uint32
	kind   controlType
	data   [64]byte
}

func (c control) encode() []byte {
	b := make([]byte, 0, controlSize)
	for _, word := range [...]uint32{controlMagic, c.client, uint32(c.kind), uint32(len(c.data))} {
		b = host.AppendUint32(b, word)
	}
	return append(b, c.data[:]...)
}

func parseControl(b []byte) (control, error) {
	if len(b) != controlSize || host.Uint32(b) != controlMagic {
		return control{}, fmt.Errorf("a reply of %d bytes is not in ibsim's protocol", len(b))
	}
	return control{client: host.Uint32(b[4:]), kind: controlType(host.Uint32(b[8:])), data: [64]byte(b[16:])}, nil
}

// connectData asks for a place on node. Requests reach only the client that is serving,
// which ibsim calls issm, though it does not make the port an SM's.
func connectData(id uint32, node string, serving bool) (data [64]byte) {
	host.PutUint32(data[0:], id)
	if serving {
		host.PutUint32(data[8:], 1)
	}
	copy(data[12:], node)
	return data
}

// parseInfo reads the attributes NodeInfo and PortInfo, and the P_Key table's first block.
func parseInfo(node, pi, pkeys *[64]byte) port.Info {
	const isSM = 1 << 1 // in CapabilityMask
	// ibsim leaves NodeInfo's port GUID out. It is the node's plus the port number.
	guid := mad.GUID(be.Uint64(node[12:]) + uint64(pi[28]))
	info := port.Info{
		GID:   mad.NewGID(be.Uint64(pi[8:]), guid),
		LID:   mad.LID(be.Uint16(pi[16:])),
		SMLID: mad.LID(be.Uint16(pi[18:])),
		IsSM:  be.Uint32(pi[20:])&isSM != 0,
		State: port.State(pi[32] & 0xf),
		LMC:   pi[34] & 7,
		SMSL:  mad.SL(pi[36] & 0xf),
	}
	used := len(pkeys)
	for used > 0 && be.Uint16(pkeys[used-2:]) == 0 {
		used -= 2
	}
	for i := 0; i < used; i += 2 {
		info.PKeys = append(info.PKeys, mad.PKey(be.Uint16(pkeys[i:])))
	}
	return info
}
