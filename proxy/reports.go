package proxy

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

const (
	withdrawPatience = time.Second // for the SA to confirm that subscriptions have ended
	reclaimPeriod    = time.Minute // the kernel logs each failed attempt
)

// reportsClaim is the port's Report method, which only one program can hold.
// Its methods take the locks themselves.
type reportsClaim struct {
	e     *Engine
	agent agentSlot

	mu      sync.Mutex // taken before the engine's lock
	yields  int
	err     error // of the last attempt to take the method
	lastTry time.Time
}

func (c *reportsClaim) claim() {
	e := c.e
	c.mu.Lock()
	defer c.mu.Unlock()
	if !e.cfg.Notices.Reports || c.yields > 0 || c.agent.held() || e.ctx.Err() != nil {
		return
	}
	agent, err := e.port.Register(c.receive, mad.Report)
	if err != nil && c.err == nil {
		e.log.Warn(degradedReports, "error", err)
	}
	c.err, c.lastTry = err, time.Now()
	if err == nil {
		c.agent.Store(&agent)
		e.subs.Enable(true)
	}
}

// reclaim tries again, now and then, for a method that another program held.
func (c *reportsClaim) reclaim() {
	if !c.mu.TryLock() {
		return // it is being given up, which may take a while
	}
	due := c.err != nil && time.Since(c.lastTry) >= reclaimPeriod
	c.mu.Unlock()
	if due {
		c.claim()
	}
}

// release withdraws the subscriptions, whose Reports would go to the method's next
// owner, and gives the method up.
func (c *reportsClaim) release() error {
	e := c.e
	c.mu.Lock()
	defer c.mu.Unlock()
	withdrawn := e.subs.Enable(false)
	e.loop.Do(e.fabric.FollowSubscriptions)
	patience := time.NewTimer(withdrawPatience)
	defer patience.Stop()
	select {
	case <-withdrawn:
	case <-patience.C:
	}
	return c.agent.close()
}

// YieldReports gives the port's Report method up for a program that wants it, until
// restore is called. Meanwhile the engine is not subscribed, and relays InformInfo untouched.
func (e *Engine) YieldReports() (restore func()) {
	add := func(n int) {
		e.reports.mu.Lock()
		defer e.reports.mu.Unlock()
		e.reports.yields += n
	}
	add(1)
	if err := e.reports.release(); err != nil {
		e.log.Warn("cannot give the Report method up", "error", err)
	}
	return sync.OnceFunc(func() {
		add(-1)
		e.reports.claim()
	})
}

func (c *reportsClaim) receive(p port.Packet) {
	e, m := c.e, p.Message
	e.taps.upstream(false, p.From, m)
	if m.Check() != nil || m.Method() != mad.Report || m.Attr() != mad.AttrNotice || len(m.Data()) < mad.NoticeSize {
		e.count.drop(dropMalformed)
		return
	}
	notice, _ := mad.ParseNotice(m.Data())
	e.loop.Do(func() {
		if p.From.LID != e.fabric.View().Port.SMLID {
			e.count.drop(dropForgedReport)
			return
		}
		// A subscriber that asks again on hearing the news must not get the old path.
		e.fabric.Notice(notice)
		if e.subs.Report(m.TID(), notice) {
			e.count.notices++
		}
		ack := m.AppendError(nil, mad.StatusOK)
		e.taps.upstream(true, p.From, ack)
		if c.agent.send(ack, &p.From, 0) != nil {
			e.count.drop(dropSendFailed)
		}
	})
}

// Watch returns the fabric's generic notices, without the security traps. The channel is
// closed when ctx ends, when the engine closes, and if the reader falls 256 notices behind.
func (e *Engine) Watch(ctx context.Context) (<-chan mad.Notice, error) {
	if _, err := e.awaitPort(ctx); err != nil {
		return nil, err
	}
	notices, ready, stop, err := e.subs.Watch()
	if err != nil {
		return nil, fmt.Errorf("watch %s: %w", e.name, err)
	}
	e.loop.Do(e.fabric.Subscribed)
	context.AfterFunc(ctx, stop)
	select {
	case status := <-ready:
		if status != mad.StatusOK {
			stop()
			return nil, fmt.Errorf("watch %s: the SA refuses the subscription: %v", e.name, status)
		}
	case <-ctx.Done():
	case <-e.ctx.Done():
		stop()
	}
	return notices, nil
}
