package proxy

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

const (
	withdrawPatience = time.Second // for the SA to confirm that subscriptions have ended
	reclaimPeriod    = time.Minute // the kernel logs each failed attempt
)

// reportsClaim is the port's Report method, which only one program can hold. Under a master
// it is left to other programs, unless a subscriber needs it. Its methods take the locks
// themselves unless they say otherwise.
type reportsClaim struct {
	e     *Engine
	agent agentSlot

	needed   atomic.Bool  // by the engine itself
	arriving atomic.Int32 // subscribers that are about to subscribe
	yields   atomic.Int32 // programs that it is given up for
	refused  atomic.Bool  // the last attempt to take it failed
	syncing  atomic.Bool  // a goroutine is about to call sync

	// turn keeps the taking and the giving up apart, and is taken before the engine's lock.
	// It is held across a timer, where a mutex would stop a test's fake clock.
	turn    *semaphore.Weighted
	lastTry time.Time
}

// wanted needs no lock, and may have the engine's.
func (c *reportsClaim) wanted() bool {
	_, subscribers, _ := c.e.subs.Counts()
	return c.e.cfg.Notices.Reports && (c.needed.Load() || c.arriving.Load() > 0 || subscribers > 0)
}

// denied reports whether another program keeps the engine from Reports. It may have the engine's lock.
func (c *reportsClaim) denied() bool {
	return c.wanted() && !c.agent.held() && (c.refused.Load() || c.yields.Load() > 0)
}

// sync takes the method or gives it up, as is wanted.
func (c *reportsClaim) sync() {
	_ = c.turn.Acquire(context.Background(), 1) // fails only with its context
	defer c.turn.Release(1)
	c.syncing.Store(false)
	switch wanted := c.wanted() && c.yields.Load() == 0 && c.e.ctx.Err() == nil; {
	case wanted && !c.agent.held():
		c.take()
	case !wanted && c.agent.held():
		if err := c.giveUp(); err != nil {
			c.e.log.Warn("cannot give the Report method up", "error", err)
		}
	case !wanted:
		c.refused.Store(false)
	}
}

// syncSoon has sync run if there is anything to do. It must have the engine's lock.
func (c *reportsClaim) syncSoon() {
	wanted := c.wanted() && c.yields.Load() == 0
	settled := wanted == c.agent.held() && (wanted || !c.refused.Load()) || wanted && c.refused.Load()
	if !settled && !c.syncing.Swap(true) {
		c.e.tasks.Go(c.sync)
	}
}

func (c *reportsClaim) take() {
	e := c.e
	agent, err := e.port.Register(c.receive, mad.Report)
	c.lastTry = time.Now()
	refusedBefore := c.refused.Swap(err != nil)
	if err == nil {
		c.agent.Store(&agent)
		e.subs.Enable(true)
	} else if !refusedBefore {
		e.log.Warn(degradedReports, "error", err)
	}
}

// giveUp first withdraws the subscriptions, whose Reports would go to the method's next owner.
func (c *reportsClaim) giveUp() error {
	e := c.e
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

// release gives the method up for good.
func (c *reportsClaim) release() error {
	_ = c.turn.Acquire(context.Background(), 1) // fails only with its context
	defer c.turn.Release(1)
	return c.giveUp()
}

// reclaim tries again, now and then, for a method that another program held.
func (c *reportsClaim) reclaim() {
	if !c.refused.Load() || !c.turn.TryAcquire(1) {
		return // it may be being given up, which takes a while
	}
	due := time.Since(c.lastTry) >= reclaimPeriod
	c.turn.Release(1)
	if due {
		c.sync()
	}
}

// expect takes the method for a subscriber, which must call done once it has subscribed.
func (c *reportsClaim) expect() (done func()) {
	c.arriving.Add(1)
	if !c.agent.held() && !c.needed.Load() {
		c.sync()
	}
	return func() { c.arriving.Add(-1) }
}

// YieldReports gives the port's Report method up for a program that wants it, until
// restore is called. Meanwhile the engine is not subscribed, and relays InformInfo untouched.
func (e *Engine) YieldReports() (restore func()) {
	e.reports.yields.Add(1)
	e.reports.sync()
	return sync.OnceFunc(func() {
		e.reports.yields.Add(-1)
		e.reports.sync()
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
		e.storage.Notice(notice)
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
