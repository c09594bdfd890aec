// Package pcap reads and writes captures of SA traffic, in the pcap and pcapng forms
// that Wireshark dissects: InfiniBand packets inside ERF records.
//
// A Writer turns whole SA messages into packets, and a Reader turns packets back into
// messages, each response paired with its request. Programs that want single packets
// give a PacketReader and LayerTypeERF to gopacket.NewPacketSource.
package pcap

import (
	"encoding/binary"
	"time"

	"github.com/saproxy/saproxy/mad"
)

var (
	be = binary.BigEndian
	le = binary.LittleEndian
)

// Record is one whole SA message, and the circumstances in which it was seen.
type Record struct {
	Time     time.Time // of its last packet; zero in a hex file
	Src, Dst Endpoint
	SL       mad.SL
	PKey     mad.PKey
	Route    Route
	Message  mad.Message

	// Upstream marks what passed between a proxy and the SA. Everything else is the
	// traffic of clients. Both formats keep it, as ERF capture interface 3.
	Upstream bool
	// Lost counts the messages that the capture dropped before this one.
	Lost uint64

	// Only pcapng keeps these.
	Port      string
	Direction Direction
	Note      Note

	// A Reader sets the rest, and a Writer ignores it.

	Packet     uint64  // the number of its last packet in the file, from 1
	Segments   int     // how many RMPP segments it came in; 0 without RMPP
	Incomplete bool    // its transfer broke off or its packet was cut, so Message is only the start
	Query      uint64  // numbers the requests from 1; a response has its request's, or 0
	Repeat     bool    // a retransmission of a request that still awaits its response
	Request    *Record // what a response answers, cut to one MAD; nil if not in the file
}

// Cut reports whether the message lacks its end: it is Incomplete, or it is a table that
// stops inside a record, as those of C programs under ibsim do.
func (r *Record) Cut() bool {
	m := r.Message
	return r.Incomplete || m.Method().IsTable() && m.IsRMPP() && m.Stride() > 0 && len(m.Data())%m.Stride() != 0
}

// Endpoint is one end of a packet.
type Endpoint struct {
	LID mad.LID
	QP  mad.QPN
	GID mad.GID // only with a global route
}

// Route is what a GRH says beside the GIDs. The zero value is no GRH.
type Route struct {
	Global    bool
	TClass    uint8
	HopLimit  uint8
	FlowLabel uint32
}

// Direction tells whether the capturing program received a message or sent it.
// It is zero where the file does not say.
type Direction uint8

// The directions, with pcapng's codes.
const (
	Inbound  Direction = 1
	Outbound Direction = 2
)

func (d Direction) String() string {
	switch d {
	case Inbound:
		return "in"
	case Outbound:
		return "out"
	}
	return ""
}
