package inspect

import (
	"fmt"
	"strings"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/capture"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/pcap"
	"github.com/saproxy/saproxy/policy"
)

type requester struct {
	port    string
	lid     mad.LID
	client  policy.Client
	program string
}

// requesterOf takes a request, or a response with its Request. Another node is one
// requester, while the capturing one's programs and kinds of client are told apart.
func requesterOf(r *pcap.Record) requester {
	who, asked := requester{lid: r.Src.LID}, r
	if r.Request != nil {
		who.lid, asked = r.Dst.LID, r.Request
	}
	who.port = asked.Port
	if asked.Note.Program != "" {
		who.program, _, _ = strings.Cut(asked.Note.Program, "[") // without the PID
	}
	if who.program != "" || r.Src.LID == r.Dst.LID {
		who.client = capture.ClientOf(r)
	}
	return who
}

func (r requester) String() string {
	name := appendWord(appendWord(fmt.Appendf(nil, "LID %d", r.lid), r.port), r.program)
	if r.client != policy.MAD {
		name = appendWord(name, r.client.String())
	}
	return string(name)
}

type destination struct {
	gid mad.GID
	lid mad.LID
}

func (d destination) String() string {
	if d.lid != 0 {
		return fmt.Sprintf("LID %d", d.lid)
	}
	return d.gid.String()
}

// destinationOf returns the port or the group that a request is about, if it names one.
func destinationOf(m mad.Message) (destination, bool) {
	const mcMemberMGID mad.Mask = 1
	switch m.Attr() {
	case mad.AttrPathRecord:
		if p, err := mad.ParsePathRecord(m.Data()); err == nil && m.Mask().Has(mad.PathDGID) {
			return destination{gid: p.DGID}, true
		} else if err == nil && m.Mask().Has(mad.PathDLID) {
			return destination{lid: p.DLID}, true
		}
	case mad.AttrMCMemberRecord:
		if m.Mask().Has(mcMemberMGID) && len(m.Data()) >= len(mad.GID{}) {
			return destination{gid: mad.GID(m.Data())}, true
		}
	}
	return destination{}, false
}

type kind struct {
	method mad.Method
	attr   mad.Attr
}

func (k kind) String() string { return k.method.String() + " " + k.attr.String() }

const (
	clientSide = iota
	saSide
)

func sideOf(r *pcap.Record) int {
	if r.Upstream {
		return saSide
	}
	return clientSide
}

type sideCounts struct {
	Traffic
	latency      Histogram
	requesters   tally[requester]
	records      tally[requester]
	destinations tally[destination]
	kinds        tally[kind]
	statuses     tally[mad.Status]
	outcomes     tally[string]
}

// add counts a query or a response.
func (c *sideCounts) add(r *pcap.Record) {
	switch m := r.Message; {
	case r.Repeat:
		c.Repeats++
	case !m.Method().IsResponse():
		c.Queries++
		c.requesters.add(requesterOf(r))
		c.kinds.add(kind{m.Method(), m.Attr()})
		if to, ok := destinationOf(m); ok {
			c.destinations.add(to)
		}
	case r.Request == nil:
		c.Stray++
	default:
		c.Answered++
		c.statuses.add(m.Status())
		if n := recordsIn(r); n > 0 {
			c.records.addMany(requesterOf(r), n)
		}
		if r.Note.Outcome != "" {
			c.outcomes.add(r.Note.Outcome)
		}
		if latency, ok := latencyOf(r); ok {
			c.latency.Add(latency)
		}
	}
}

// recordsIn returns how many records a response had, even if the capture lacks some of them.
func recordsIn(r *pcap.Record) uint64 {
	const saHeader = 20 // which PayloadLength counts in every segment
	m := r.Message
	switch {
	case m.Status() != mad.StatusOK:
		return 0
	case !m.Method().IsTable():
		return 1
	case m.Stride() == 0:
		return 0
	}
	size := uint64(len(m.Data()))
	if claimed := uint64(m.RMPP().Length); r.Incomplete && m.IsRMPP() && claimed >= saHeader {
		segments := (claimed + saHeader + mad.DataSize - 1) / (saHeader + mad.DataSize)
		size = max(size, claimed-segments*saHeader)
	}
	return size / uint64(m.Stride())
}

// isNews reports whether r is the first try of a Report from the SA. A proxy's Reports to
// its subscribers are copies, which go from its LID to itself.
func isNews(r *pcap.Record) bool {
	return r.Message.Method() == mad.Report && !r.Repeat && (r.Upstream || r.Src.LID != r.Dst.LID || r.Time.IsZero() || r.Note.Program != "")
}
