package sim

import (
	"slices"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

// Packet is one MAD on the wire. A message that goes by RMPP is several, and their ACKs.
type Packet struct {
	SLID, DLID mad.LID
	SQP, DQP   mad.QPN
	SL         mad.SL
	PKey       mad.PKey
	MAD        mad.Message // 256 bytes
}

// Fate is what a filter does with a packet. The zero value delivers it.
type Fate struct {
	Drop   bool
	Delay  time.Duration
	Copies int // delivered besides the packet itself
}

// SetFilter has every packet judged before Faults.Loss applies; nil removes the filter.
// It is called for one packet at a time, and may call the fabric's methods except Close.
// It may keep the packet, for instance to Inject it later, but must not change it.
func (f *Fabric) SetFilter(filter func(Packet) Fate) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.filter = filter
}

// Inject delivers a packet as it is, whatever its length and its source, past the filter
// and Faults.Loss.
func (f *Fabric) Inject(p Packet) {
	p.MAD = slices.Clone(p.MAD)
	f.loop.at(time.Now(), func() { f.deliver(p) })
}

// transmit is a port's way onto the wire. Like hardware, it does not tell of a loss.
func (f *Fabric) transmit(from *node, qp mad.QPN, packet []byte, to port.Addr) error {
	p := Packet{SQP: qp, DLID: to.LID, DQP: to.QP, SL: to.SL, MAD: make(mad.Message, mad.Size)}
	copy(p.MAD, packet)
	f.mu.Lock()
	defer f.mu.Unlock()
	if from.state != port.Active {
		f.stats.Lost++
		return nil
	}
	p.SLID = from.lid | mad.LID(to.PathBits)&f.subnet.pathBits()
	if int(to.PKeyIndex) < len(from.pkeys) {
		p.PKey = from.pkeys[to.PKeyIndex]
	}
	f.post(p)
	return nil
}

func (f *Fabric) post(p Packet) {
	if p.SLID>>f.cfg.LMC != p.DLID>>f.cfg.LMC {
		f.stats.Packets++
	}
	if !f.loop.post(p) {
		f.stats.Lost++
	}
}

// carry takes a packet across the fabric. It runs on the loop.
func (f *Fabric) carry(p Packet) {
	f.mu.Lock()
	filter, lost := f.filter, f.faults.Loss > 0 && f.rand.Float64() < f.faults.Loss
	f.mu.Unlock()
	var fate Fate
	if filter != nil {
		fate = filter(p)
	}
	if fate.Drop || lost {
		f.mu.Lock()
		f.stats.Lost++
		f.mu.Unlock()
		return
	}
	for range 1 + fate.Copies {
		p := p
		if filter != nil {
			p.MAD = slices.Clone(p.MAD) // a handler may write to its message
		}
		if fate.Delay > 0 {
			f.loop.at(time.Now().Add(fate.Delay), func() { f.deliver(p) })
		} else {
			f.deliver(p)
		}
	}
}

func (f *Fabric) deliver(p Packet) {
	f.mu.Lock()
	n := f.subnet.owner(p.DLID)
	if n == nil || n.state != port.Active {
		f.stats.Lost++
		f.mu.Unlock()
		return
	}
	if n.index >= f.cfg.Nodes && f.reporter.acknowledges(p.MAD) {
		f.mu.Unlock()
		return
	}
	to := f.links[endpoint{n.index, p.DQP}]
	if to == nil && p.DQP == port.GSIQP && len(p.MAD) >= mad.CommonSize && p.MAD.Class() != mad.ClassSA {
		to = f.open(endpoint{n.index, p.DQP}) // even an unused port says that nobody listens
	}
	from := port.Addr{
		LID: p.SLID, QP: p.SQP, SL: p.SL, PathBits: uint8(p.DLID & f.subnet.pathBits()),
		PKeyIndex: uint16(max(0, slices.Index(n.pkeys, n.membership(p.PKey)))),
	}
	f.mu.Unlock()
	if to != nil {
		to.Receive(p.MAD, from)
	}
}
