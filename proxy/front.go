package proxy

import (
	"errors"
	"fmt"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/port"
)

// claimSA registers as the SA class. It is tried once: methods that come free later are
// those of an SM that is restarting, and would fail to.
func (e *Engine) claimSA(info port.Info) error {
	if !e.cfg.Agent || info.IsSM {
		return nil
	}
	agent, err := e.port.Register(e.serve, mad.Get, mad.Set, mad.GetTable, mad.GetTraceTable, mad.GetMulti, mad.Delete)
	if errors.Is(err, port.ErrMethodInUse) {
		e.log.Warn(degradedAgent)
		return nil
	} else if err != nil {
		return fmt.Errorf("register as the SA class on %s: %w", e.name, err)
	}
	e.server.Store(&agent)
	return nil
}

// serve takes the MADs of clients. A hit takes the lock once, and allocates nothing. It
// passes addresses and decisions by pointer, as copying them would show in its time.
func (e *Engine) serve(p port.Packet) {
	req := p.Message
	e.tapClient(&p.From, req)
	status, ok := screen(req)
	switch {
	case !ok:
		e.count.drop(dropMalformed)
		return
	case req.Method().IsResponse():
		e.acknowledged(req.TID(), p.From)
		return
	}
	var d policy.Decision
	if status == mad.StatusOK {
		e.decide(&d, policy.MAD, req)
	}
	now := e.now()

	e.mu.Lock()
	if status == mad.StatusOK && (e.cfg.Remote || e.info.Owns(p.From.LID)) {
		if resp, outcome := e.lookup(e.buffer[:0], req, &d, now); resp != nil {
			e.count.answered(policy.MAD, outcome)
			e.mu.Unlock()
			e.reply(resp, &p.From, outcome, d.Rule)
			return
		}
	}
	defer e.mu.Unlock()
	e.admit(&query{req: req, client: policy.MAD, from: p.From, decision: d, refusal: status})
}

func (e *Engine) acknowledged(tid mad.TID, from port.Addr) {
	e.locked(func() { e.subs.Acknowledged(tid, from, e.info.Owns(from.LID)) })
}

// screen returns the status that a MAD has earned by its headers alone, and whether it
// is whole enough to be answered at all.
func screen(m mad.Message) (mad.Status, bool) {
	if m.Check() != nil {
		return 0, false
	}
	if m.BaseVersion() != mad.BaseVersion || m.ClassVersion() != mad.ClassVersion {
		return mad.StatusBadVersion, !m.Method().IsResponse()
	}
	switch m.Method() {
	case mad.Get, mad.Set, mad.GetTable, mad.GetTraceTable, mad.GetMulti, mad.Delete:
		attr := m.Attr()
		return mad.StatusOK, attr != mad.AttrPathRecord && attr != mad.AttrInformInfo || len(m.Data()) >= attr.Size()
	case mad.ReportResp:
		return mad.StatusOK, true
	}
	return mad.StatusUnsupportedMethod, !m.Method().IsResponse()
}

// reply sends a response back the way that its request came. It needs no lock.
func (e *Engine) reply(resp mad.Message, to *port.Addr, outcome Outcome, rule string) {
	e.tapReply(0, policy.MAD, to, resp, outcome, rule)
	if err := e.server.send(resp, to, 0); err != nil {
		e.count.drop(dropSendFailed)
		e.log.Debug("cannot send a reply", "lid", to.LID, "error", err)
	}
}

// sendReport needs no lock. A failure counts as a lost packet, which the sender retries.
func (e *Engine) sendReport(m mad.Message, to port.Addr, timeout time.Duration) {
	e.tapReply(0, policy.MAD, &to, m, OutcomeSubscription, "")
	if e.server.send(m, &to, timeout) != nil {
		e.count.drop(dropSendFailed)
	}
}
