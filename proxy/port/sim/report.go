package sim

import (
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

// OpenSM's way with a Report that is not acknowledged.
const (
	reportTries    = 4
	reportInterval = 200 * time.Millisecond
)

// reportTIDs is the top half of a Report's TID, which no agent is given.
const reportTIDs mad.TID = 0xffffffff << 32

// The kinds and the producers of the SM's notices.
const (
	urgent, subnetManagement, informational = 1, 3, 4
	byCA, bySwitch, byClassManager          = 1, 2, 4
)

// reporter holds the notices that are on their way to subscribers.
type reporter struct {
	fabric   *Fabric
	notices  fifo[mad.Notice]
	current  mad.Notice
	audience []port.Addr // who is still to get current
	pending  map[mad.TID]*report
	serial   uint32
}

type report struct {
	packet Packet
	tries  int
}

// Notify reports a notice to its subscribers, whether or not it is true. Without an
// IssuerLID, the SM is its issuer.
func (f *Fabric) Notify(n mad.Notice) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.notify(n)
}

// NotifyPortChanged reports trap 144 from a node's port, as when a program there changes
// its capabilities. No path changes.
func (f *Fabric) NotifyPortChanged(node int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	from := &f.subnet.nodes[node]
	n := mad.Notice{
		Generic: true, Type: informational, Producer: byCA, Trap: mad.TrapPortChanged, IssuerLID: from.lid, IssuerGID: from.gid(),
	}
	n.SetCapabilities(from.lid, 0)
	f.notify(n)
}

func (f *Fabric) notify(n mad.Notice) {
	if n.IssuerLID == 0 {
		n.IssuerLID, n.IssuerGID = f.subnet.master.lid, f.subnet.master.gid()
	}
	f.reporter.notices.push(n)
	f.server.wake()
}

func (f *Fabric) notifyPort(trap mad.Trap, about *node) {
	n := mad.Notice{Generic: true, Type: subnetManagement, Producer: byClassManager, Trap: trap}
	for i := range n.Details {
		n.Details[i] = byte(f.rand.Uint32()) // OpenSM leaves garbage around the GID
	}
	n.SetSubject(about.gid())
	f.notify(n)
}

func (f *Fabric) notifyLink() {
	lid := mad.LID(switchBlock) << f.cfg.LMC
	f.notify(mad.Notice{
		Generic: true, Type: urgent, Producer: bySwitch, Trap: mad.TrapLinkChanged,
		IssuerLID: lid, IssuerGID: mad.NewGID(mad.DefaultPrefix, switchGUID), Details: [54]byte{byte(lid >> 8), byte(lid)},
	})
}

// sendNext returns the subscriber's LID, or 0 if there was no Report to send.
func (r *reporter) sendNext() mad.LID {
	f := r.fabric
	for len(r.audience) == 0 {
		var ok bool
		if r.current, ok = r.notices.pop(); !ok {
			return 0
		}
		r.audience = f.subnet.audience(r.current)
	}
	to := r.audience[0]
	r.audience = r.audience[1:]
	r.serial++
	m := mad.NewRequest(mad.Report, mad.AttrNotice, 0, r.current.Append(make([]byte, 0, mad.NoticeSize)))
	m.SetTID(reportTIDs | mad.TID(r.serial))
	r.pending[m.TID()] = &report{packet: f.fromSA(m, to)}
	f.stats.Reports++
	r.try(m.TID())
	return to.LID
}

func (r *reporter) try(tid mad.TID) {
	f, report := r.fabric, r.pending[tid]
	if report == nil {
		return
	}
	if report.tries == reportTries {
		delete(r.pending, tid)
		return
	}
	report.tries++
	if report.tries > 1 {
		f.stats.ReportRetries++
	}
	if !f.faults.Silent {
		f.post(report.packet)
	}
	f.after(reportInterval, func() { r.try(tid) })
}

// acknowledges reports whether m answers a Report of the SA's, and if so ends its retries.
func (r *reporter) acknowledges(m mad.Message) bool {
	if m.Check() != nil || m.Method() != mad.ReportResp || m.TID()&reportTIDs != reportTIDs {
		return false
	}
	delete(r.pending, m.TID())
	return true
}
