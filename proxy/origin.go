package proxy

import (
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/sa"
)

// origin is where a query came from, and how to answer it.
type origin interface {
	client() policy.Client
	// sender returns the address that the request was sent from. A caller of Ask has none,
	// so it neither retransmits nor can be sent Reports.
	sender() (port.Addr, bool)
	// place returns where the client is, seen from the port.
	place(*port.Info) place
	// patience returns how long the client may wait, or 0 if that is as long as the retries
	// take, and whether it relies on the proxy for those.
	patience() (wait time.Duration, retries bool)
	reply(r sa.Reply, outcome Outcome, rule string)
	// fail ends the query without a response.
	fail(error)
}

// place is how a client relates to the engine's port. The SA judges partitions by a query's
// source LID, so only a local client is sure to get from the cache what it would from the SA.
type place uint8

const (
	local    place = iota
	sibling        // another function of the same adapter: the port's LID, and a GID of its own
	stranger       // on another port
)

func placeOf(from *port.Addr, info *port.Info) place {
	switch {
	case !info.Owns(from.LID):
		return stranger
	case from.GRH.Present && from.GRH.GID.GUID() != info.GID.GUID():
		return sibling
	}
	return local
}

// portClient is a program or a kernel that sent a MAD to the port.
type portClient struct {
	front *front
	addr  port.Addr
}

func (c *portClient) client() policy.Client { return policy.MAD }

func (c *portClient) sender() (port.Addr, bool) { return c.addr, true }

func (c *portClient) place(info *port.Info) place { return placeOf(&c.addr, info) }

func (c *portClient) patience() (time.Duration, bool) { return answerWait, false }

func (c *portClient) reply(r sa.Reply, outcome Outcome, rule string) {
	c.front.reply(r.Message, &c.addr, outcome, rule)
}

// fail gives the client the SA's silence.
func (c *portClient) fail(error) {}

// caller is a goroutine that waits in Ask. It gets to keep the response.
type caller struct {
	taps *taps
	kind policy.Client
	call uint32        // see Event.Call
	wait time.Duration // until its deadline, or 0 without one
	done chan result
}

type result struct {
	resp mad.Message
	err  error
}

func (c *caller) client() policy.Client { return c.kind }

func (c *caller) sender() (port.Addr, bool) { return port.Addr{}, false }

func (c *caller) place(*port.Info) place { return local }

// patience takes a kernel's lookup with a deadline to have a fallback: it then asks the SA itself.
func (c *caller) patience() (time.Duration, bool) {
	return c.wait, c.wait == 0 || c.kind == policy.API || c.kind == policy.MAD
}

func (c *caller) reply(r sa.Reply, outcome Outcome, rule string) {
	c.taps.answeredCall(c.call, c.kind, r.Message, outcome, rule)
	res := result{resp: r.Message}
	if r.Cut {
		res.err = sa.ErrCut
	}
	c.done <- res
}

func (c *caller) fail(err error) { c.done <- result{err: err} }
