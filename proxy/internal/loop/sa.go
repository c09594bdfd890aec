package loop

import (
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/sa"
)

// The SA client's lanes for the engine's own queries. Clients have the others.
const (
	LaneControl sa.Lane = iota // subscriptions, heartbeats, the QoS capability
	LaneRefresh
	LaneTables
	firstClientLane
)

// LaneOf returns the lane of a kind of client. Kinds share lanes once there are too few.
func LaneOf(client policy.Client) sa.Lane {
	return firstClientLane + sa.Lane(client)%(sa.Lanes-firstClientLane)
}

// SA sends queries whose outcomes are handled as steps of a loop.
type SA struct {
	Loop   *Loop
	Client *sa.Client
}

// Call is a place for one query at a time. As with a Timer, the outcome of a query that
// was cancelled or replaced is never handled. The zero value is idle.
type Call struct{ current *sentQuery }

type sentQuery struct{ query *sa.Query } // nil if it could not be sent

// Ask sends req, and runs handle as a later step, also if req cannot be sent.
// The reply's message is valid only during that step.
func (s SA) Ask(c *Call, req mad.Message, o sa.Options, handle func(sa.Reply, error)) {
	s.AskAndDigest(c, req, o, func(r sa.Reply, err error) func() {
		return func() { handle(r, err) }
	})
}

// AskAndDigest is Ask for a reply that may be large: digest gets it without the lock, and
// returns the step to run.
func (s SA) AskAndDigest(c *Call, req mad.Message, o sa.Options, digest func(sa.Reply, error) func()) {
	c.Cancel()
	this := new(sentQuery)
	unlessReplaced := func(step func()) func() {
		return func() {
			if c.current == this {
				c.current = nil
				step()
			}
		}
	}
	o.Alone = true
	query, err := s.Client.Start(req, o, func(r sa.Reply, err error) { s.Loop.Do(unlessReplaced(digest(r, err))) })
	this.query, c.current = query, this
	if err != nil {
		s.Loop.Soon(unlessReplaced(digest(sa.Reply{}, err)))
	}
}

// Pending reports whether the query's outcome has yet to be handled.
func (c *Call) Pending() bool { return c.current != nil }

// Repeat is sa.Query.Repeat for the query, if there is one.
func (c *Call) Repeat(since time.Time) {
	if c.current != nil && c.current.query != nil {
		c.current.query.Repeat(since)
	}
}

// Cancel gives the query up, if there is one.
func (c *Call) Cancel() {
	if c.current != nil && c.current.query != nil {
		c.current.query.Cancel()
	}
	c.current = nil
}
