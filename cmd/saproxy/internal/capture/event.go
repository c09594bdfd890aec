package capture

import (
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/pcap"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port"
)

// clientMark is "SAP" in the top of the TID of a query that came as no MAD. The byte after
// it is the policy.Client, so that even a .pcap file tells IPoIB from rdma_cm.
const clientMark = 0x534150

const lowTID mad.TID = 1<<32 - 1

// ClientOf returns the kind of client that a captured message belongs to. Unless a daemon
// has said so, a kernel client is known by the mask of its query, which a response echoes.
func ClientOf(r *pcap.Record) policy.Client {
	if tid := r.Message.TID(); tid>>40 == clientMark && policy.Client(tid>>32) <= policy.API {
		return policy.Client(tid >> 32)
	}
	if m := r.Message; r.Note.Client == "" && !r.Upstream && m.Attr() == mad.AttrPathRecord && m.Method().Response() == mad.GetResp {
		for _, k := range policy.KernelShapes() {
			if k.Mask == m.Mask() {
				return k.Client
			}
		}
	}
	return policy.MAD
}

// infoAge is how old the P_Key table and the GID that go into packets may be.
const infoAge = 5 * time.Second

// source is a port that is being captured. Only the Recorder's own goroutine changes it.
type source struct {
	port port.Port
	name string
	info port.Info
	read time.Time
}

// record makes r of an event, whose message it changes and shares.
func (s *source) record(r *pcap.Record, e *proxy.Event) {
	if e.Time.Sub(s.read) > infoAge {
		if info, err := s.port.Info(); err == nil {
			s.info = info
		}
		s.read = e.Time
	}
	*r = pcap.Record{
		Time: e.Time, Port: s.name, Upstream: e.Upstream, Direction: pcap.Inbound, Message: e.Message,
		Src: pcap.Endpoint{LID: e.Peer.LID, QP: e.Peer.QP}, Dst: pcap.Endpoint{LID: e.Local, QP: port.GSIQP},
		SL: e.Peer.SL, PKey: mad.DefaultPKey, Note: pcap.Note{Rule: e.Rule},
	}
	if int(e.Peer.PKeyIndex) < len(s.info.PKeys) {
		r.PKey = s.info.PKeys[e.Peer.PKeyIndex]
	}
	if grh := &e.Peer.GRH; grh.Present {
		r.Route = pcap.Route{Global: true, TClass: grh.TClass, HopLimit: grh.HopLimit, FlowLabel: grh.FlowLabel}
		r.Src.GID, r.Dst.GID = grh.GID, s.info.GID
	}
	m := e.Message
	response := m.Method().IsResponse()
	switch {
	case e.Sent != response:
		// The port fills in the top of our own TIDs later. Without it, a response has its request's.
		m.SetTID(m.TID() & lowTID)
	case e.Call != 0 || e.Client != policy.MAD:
		m.SetTID(clientMark<<40 | mad.TID(e.Client)<<32 | mad.TID(e.Call))
	}
	if !e.Upstream {
		if r.Note.Client = e.Client.String(); e.Sent && response {
			r.Note.Outcome = e.Outcome.String()
		}
	}
	if e.Sent {
		r.Src, r.Dst, r.Direction = r.Dst, r.Src, pcap.Outbound
	}
}
