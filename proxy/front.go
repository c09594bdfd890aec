package proxy

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/port"
)

// front is the engine as the SA class of its port. Its methods take the lock if they need it.
type front struct {
	e      *Engine
	agent  agentSlot
	buffer [mad.Size]byte // for the response to a hit; the port calls serve for one MAD at a time
}

// claim registers as the SA class. It is tried once: methods that come free later are
// those of an SM that is restarting, and would fail to.
func (f *front) claim(info port.Info) error {
	e := f.e
	if !e.cfg.Agent || info.IsSM {
		return nil
	}
	agent, err := e.port.Register(f.serve, mad.Get, mad.Set, mad.GetTable, mad.GetTraceTable, mad.GetMulti, mad.Delete)
	if errors.Is(err, port.ErrMethodInUse) {
		e.log.Warn(degradedAgent)
		return nil
	} else if err != nil {
		return fmt.Errorf("register as the SA class on %s: %w", e.name, err)
	}
	f.agent.Store(&agent)
	return nil
}

// serve takes the MADs of clients. A hit takes the lock once, and allocates nothing. It
// passes addresses and decisions by pointer, as copying them would show in its time.
func (f *front) serve(p port.Packet) {
	e, req := f.e, p.Message
	e.taps.fromClient(&p.From, req)
	status, ok := screen(req)
	switch {
	case !ok:
		e.count.drop(dropMalformed)
		return
	case req.Method().IsResponse():
		f.acknowledged(req.TID(), p.From)
		return
	}
	var d policy.Decision
	if status == mad.StatusOK {
		e.decide(&d, policy.MAD, req)
	}
	now := e.loop.Now()

	e.loop.Lock()
	if where := placeOf(&p.From, &e.fabric.View().Port); status == mad.StatusOK && e.shadow == nil && (where == local || where == stranger && e.cfg.Remote) {
		if resp, outcome := e.lookup(f.buffer[:0], req, &d, now); resp != nil {
			e.count.answered(policy.MAD, outcome, d.Rule)
			e.loop.Unlock()
			f.reply(resp, &p.From, outcome, d.Rule)
			return
		}
	}
	e.router.admit(&query{from: &portClient{f, p.From}, req: req, decision: d, refusal: status})
	e.loop.Unlock()
}

// acknowledged takes a subscriber's response to a Report.
func (f *front) acknowledged(tid mad.TID, from port.Addr) {
	e := f.e
	e.loop.Do(func() { e.subs.Acknowledged(tid, from, placeOf(&from, &e.fabric.View().Port) == local) })
}

// screen returns the status that a MAD has earned by its headers alone, and whether it
// is whole enough to be answered at all.
func screen(m mad.Message) (mad.Status, bool) {
	if len(m) < mad.HeaderSize || m.Class() != mad.ClassSA { // as Check, which is too long to inline
		return 0, false
	}
	if m.BaseVersion() != mad.BaseVersion || m.ClassVersion() != mad.ClassVersion {
		return mad.StatusBadVersion, !m.Method().IsResponse()
	}
	switch m.Method() {
	case mad.Get, mad.Set, mad.GetTable, mad.GetTraceTable, mad.GetMulti, mad.Delete:
		attr, size := m.Attr(), len(m.Data())
		cut := attr == mad.AttrPathRecord && size < mad.PathRecordSize || attr == mad.AttrInformInfo && size < mad.InformInfoSize
		return mad.StatusOK, !cut
	case mad.ReportResp:
		return mad.StatusOK, true
	}
	return mad.StatusUnsupportedMethod, !m.Method().IsResponse()
}

// reply sends a response back the way that its request came, with a GRH if that had one.
func (f *front) reply(resp mad.Message, to *port.Addr, outcome Outcome, rule string) {
	f.e.taps.toClient(to, resp, outcome, rule)
	if err := f.agent.send(resp, to, 0); err != nil {
		f.e.count.drop(dropSendFailed)
		f.e.log.Debug("cannot send a reply", "lid", to.LID, "error", err)
	}
}

// sendReport treats a failure as a lost packet, which the subscription manager retries.
func (f *front) sendReport(m mad.Message, to port.Addr, timeout time.Duration) {
	f.e.taps.toClient(&to, m, OutcomeSubscription, "")
	if f.agent.send(m, &to, timeout) != nil {
		f.e.count.drop(dropSendFailed)
	}
}

// agentSlot holds an agent that its handler may need before Register has returned, and
// after Close has begun.
type agentSlot struct{ atomic.Pointer[port.Agent] }

func (s *agentSlot) held() bool { return s.Load() != nil }

func (s *agentSlot) send(m mad.Message, to *port.Addr, timeout time.Duration) error {
	if a := s.Load(); a != nil {
		return (*a).Send(m, *to, timeout)
	}
	return port.ErrClosed
}

// close waits for the handler, so the caller must not hold the engine's lock.
func (s *agentSlot) close() error {
	if a := s.Swap(nil); a != nil {
		return (*a).Close()
	}
	return nil
}
