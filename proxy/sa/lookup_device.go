package sa

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

const (
	// DefaultDeviceTimeout is what srp_daemon allows a request. ib_srpt asks for 4.3 s.
	DefaultDeviceTimeout = 5 * time.Second

	// deviceWindow is how many units are read at once, each with one request in flight.
	deviceWindow = 8
	// devicePatience is how long a unit keeps its place in the window. After that it is
	// still read, but no longer holds up the next.
	devicePatience = 10 * time.Millisecond
	deviceTries    = 3
)

// DeviceClient exchanges Device Management MADs with I/O units, for a StorageLookup. It has a
// window of its own, since it does not ask the SA. It is safe for concurrent use.
type DeviceClient struct {
	agent   port.Agent
	timeout time.Duration
	window  chan struct{}

	mu      sync.Mutex
	nextTID uint32
	awaited map[uint32]awaitedReply // by the low TID bits
}

type awaitedReply struct {
	from    mad.LID
	replies chan<- mad.Message
}

// NewDeviceClient returns a client that gives a unit timeout to answer each request, and twice
// that for all of them. It holds no method, so p may be a target's port too. Closing the client
// leaves p open.
func NewDeviceClient(p port.Port, timeout time.Duration) (*DeviceClient, error) {
	classes, ok := p.(port.ClassPort)
	switch {
	case !ok:
		return nil, fmt.Errorf("port %s carries only the SA's class, so it cannot ask storage targets", p.Name())
	case timeout <= 0:
		return nil, fmt.Errorf("the timeout for storage targets must be positive, not %v", timeout)
	}
	d := &DeviceClient{timeout: timeout, window: make(chan struct{}, deviceWindow), nextTID: rand.Uint32(), awaited: map[uint32]awaitedReply{}}
	agent, err := classes.RegisterClass(port.Class{Number: mad.ClassDevice, Version: mad.DeviceClassVersion}, d.receive)
	if err != nil {
		return nil, fmt.Errorf("register for Device Management on %s: %w", p.Name(), err)
	}
	d.agent = agent
	return d, nil
}

// Close ends the client. Units that are being read then fail.
func (d *DeviceClient) Close() error { return d.agent.Close() }

// enter takes a place in the window, until leave is called or devicePatience has passed.
func (d *DeviceClient) enter(ctx context.Context) (leave func(), err error) {
	select {
	case d.window <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	free := func() { <-d.window }
	timer := time.AfterFunc(devicePatience, free)
	return func() {
		if timer.Stop() {
			free()
		}
	}, nil
}

// receive passes on a response, but only from the port that was asked: one target must not
// answer for another.
func (d *DeviceClient) receive(p port.Packet) {
	if len(p.Message) < mad.CommonSize {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	tid := uint32(p.Message.TID())
	if a, ok := d.awaited[tid]; ok && a.from == p.From.LID {
		delete(d.awaited, tid)
		a.replies <- bytes.Clone(p.Message[:min(len(p.Message), mad.Size)])
	}
}

// exchange returns the response to req, whatever its status. After silence or BUSY it asks
// again, and still takes a late answer to an earlier try.
func (d *DeviceClient) exchange(ctx context.Context, req mad.Message, to port.Addr) (mad.Message, error) {
	replies := make(chan mad.Message, deviceTries)
	var busy mad.Message
	left, wait := d.timeout, d.timeout/(1<<deviceTries-1)
	for range deviceTries {
		tid := d.await(awaitedReply{to.LID, replies})
		defer d.forget(tid)
		req.SetTID(mad.TID(tid))
		if err := d.agent.Send(req, to, left); err != nil {
			return nil, err
		}
		for next := time.After(wait); next != nil; {
			select {
			case m := <-replies:
				if m.Status() != mad.StatusBusy {
					return m, nil
				}
				busy = m
			case <-next:
				next = nil
			case <-ctx.Done():
				return nil, context.Cause(ctx)
			}
		}
		left, wait = left-wait, 2*wait
	}
	if busy != nil {
		return busy, nil
	}
	return nil, unitErrorf(UnitSilent, "no answer within %v", d.timeout)
}

func (d *DeviceClient) await(a awaitedReply) uint32 {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.nextTID++
	d.awaited[d.nextTID] = a
	return d.nextTID
}

func (d *DeviceClient) forget(tid uint32) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.awaited, tid)
}
