package sim

import (
	"encoding/binary"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

// Faults are the ways in which the fabric and the SA misbehave. The zero value is none.
type Faults struct {
	Loss   float64 // the share of packets that vanish, looped-back ones too
	Silent bool    // the SA answers nothing and reports nothing
	Busy   bool    // the SA answers BUSY
	Tables TableFault

	// Status, if not 0, is the SA's answer to requests, such as mad.StatusNoResources.
	Status mad.Status
	// Share is the share of requests that Busy or Status hits; 0 means all.
	Share float64

	// Latency holds every answer back, and TableLatency that to a GetTable for longer still.
	// The SA works on meanwhile, and an answer shows the fabric as it was before the wait.
	Latency, TableLatency time.Duration

	// Redirect makes the SA answer with StatusRedirect and a ClassPortInfo, which names a
	// queue pair on the standby SM's port. It serves there.
	Redirect bool

	Trust Trust
	// HideSubscriptions leaves InformInfoRecord tables empty. Subscriptions still work.
	HideSubscriptions bool
	// RandomSL draws each path's SL anew for every query, as OpenSM does under DFSSSP.
	RandomSL bool
}

// TableFault is what the SA does with a table of the whole fabric: paths with an open
// end, or any other attribute with an empty mask.
type TableFault uint8

// The fates of a table.
const (
	TablesWhole   TableFault = iota
	TablesRefused            // with StatusNoResources
	TablesIgnored
	TablesCut     // after the first MAD, as by OpenSM under ibsim
	TablesAborted // with an RMPP ABORT, after the first segment of several
	TablesStalled // by silence, after the first segment of several
)

// Trust is what the SA does with a request that NVIDIA's enhanced trust model allows only
// with the SA's key. Without the key it allows ClassPortInfo, paths between two ports,
// ServiceRecords, MCMemberRecords one by one, changes of alias GUIDs, and 32 subscriptions a port.
type Trust uint8

// The trust models.
const (
	TrustAll      Trust = iota // as OpenSM
	TrustOrDrop                // as NVIDIA's SM with sa_enhanced_trust_model
	TrustOrRefuse              // with StatusDenied
)

// maxUntrustedSubscriptions is what the enhanced trust model allows one port.
const maxUntrustedSubscriptions = 32

// SetFaults replaces the faults.
func (f *Fabric) SetFaults(faults Faults) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.faults = faults
}

// needsTrust reports whether the enhanced trust model allows q only with the key.
func (s *subnet) needsTrust(q query) bool {
	switch q.Attr() {
	case mad.AttrClassPortInfo, mad.AttrServiceRecord:
		return false
	case mad.AttrPathRecord:
		return isOpenEnded(q.Mask())
	case mad.AttrMCMemberRecord:
		return q.Method() == mad.GetTable
	case mad.AttrGUIDInfoRecord:
		return q.isRead()
	case mad.AttrInformInfo:
		info, _ := mad.ParseInformInfo(q.Data()) // a MAD is long enough
		n := s.byLID(q.from.LID)
		return n != nil && info.Subscribe && len(n.subscriptions) >= maxUntrustedSubscriptions
	}
	return true
}

// isBulk reports whether req asks for a table of the whole fabric.
func isBulk(req mad.Message) bool {
	if req.Attr() == mad.AttrPathRecord {
		return req.Method() == mad.GetTable && isOpenEnded(req.Mask())
	}
	return req.Method() == mad.GetTable && req.Mask() == 0
}

func isOpenEnded(path mad.Mask) bool {
	return path&(mad.PathSGID|mad.PathSLID) == 0 || path&(mad.PathDGID|mad.PathDLID) == 0
}

// redirectQP is where a redirecting SA serves.
const redirectQP mad.QPN = 0x51

// redirection returns the response that sends the requester to the standby's port.
func (f *Fabric) redirection(q query) mad.Message {
	resp := q.AppendError(nil, mad.StatusRedirect)
	resp.SetMethod(mad.GetResp)
	resp.SetAttr(mad.AttrClassPortInfo)
	info := resp.Data()
	clear(info)
	f.subnet.classPortInfo().Append(info[:0])
	binary.BigEndian.PutUint16(info[28:], uint16(f.standby().lid))
	binary.BigEndian.PutUint16(info[30:], uint16(mad.DefaultPKey))
	binary.BigEndian.PutUint32(info[32:], uint32(redirectQP))
	binary.BigEndian.PutUint32(info[36:], port.GSIQKey)
	return resp
}

// drawSLs gives each path of a response one of eight SLs.
func (f *Fabric) drawSLs(resp mad.Message) {
	for record := range resp.Records() {
		p, _ := mad.ParsePathRecord(record)
		p.SL = mad.SL(f.rand.IntN(8))
		p.Append(record[:0])
	}
}
