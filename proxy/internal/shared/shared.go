// Package shared is a node's side of shared tables. It asks the master for a table with a
// check-in, fetches the documents that the voucher then names, and builds from them the table
// that the SA would have sent, less the rows that only the SA knows. All of it runs under the
// lock of a loop.Loop.
package shared

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/internal/loop"
	"github.com/saproxy/saproxy/proxy/internal/store"
	"github.com/saproxy/saproxy/proxy/internal/voucher"
)

const (
	maxWanted = 4 // tables in one check-in

	// While the master prepares a table, it is asked again after a pause that doubles.
	firstPause = 20 * time.Millisecond
	patience   = 5 * time.Second

	// All nodes together fetch a new list of ports at about this rate, in bytes a second.
	listRate     = 10 << 20
	bytesPerPort = 4
)

var (
	errRefused   = errors.New("the master does not share this table")
	errLate      = errors.New("the master did not have the table in time")
	errOvertaken = errors.New("the cache was flushed meanwhile")
)

// Master is the part of a voucher.Client that tables come through. It needs no lock.
type Master interface {
	Renew()
	Fetch(ctx context.Context, digest mad.Digest, limit int) ([]byte, error)
}

// Client gets the tables of one store from a master.
type Client struct {
	loop      *loop.Loop
	store     *store.Store
	documents *documents

	master     Master // that gave the last voucher
	edition    uint64 // in that voucher; 0 while nothing is shared
	distrusted uint64 // an edition
	portList   mad.Digest
	prefetch   loop.Timer
	waiting    []*attempt // for an offer
}

// New returns a client that has seen no voucher. Its downloads end with ctx.
func New(ctx context.Context, l *loop.Loop, s *store.Store) *Client {
	return &Client{loop: l, store: s, documents: newDocuments(ctx)}
}

// Request is a place for one table at a time to be on its way. The zero value is idle.
type Request struct{ current *attempt }

// Pending reports whether the outcome has yet to be handled.
func (r *Request) Pending() bool { return r.current != nil }

// Cancel gives the table up, if there is one.
func (r *Request) Cancel() {
	if a := r.current; a != nil {
		r.current = nil
		a.stopWaiting()
	}
}

// attempt is one use of a Request.
type attempt struct {
	order
	client  *Client
	request *Request
	wanted  mad.TableShape
	done    func(*store.Table, error)

	began loop.Time
	pause time.Duration
	timer loop.Timer
}

// Edition returns what the master may have a table from, or 0 if it is of no use to ask.
// Asking again is of use only once that has changed.
func (c *Client) Edition(id store.TableID) uint64 {
	if c.edition == c.distrusted || c.edition == 0 || c.store.Cover() != store.FullCover || c.store.TTL(0) < mad.SharedAge {
		return 0
	}
	o := c.order(id, cache.Class{})
	view := c.store.View()
	// Without classes, each ServiceID would want a table of its own.
	if _, ok := o.shape(); !ok || view.QoS == store.QoSUnknown || view.QoS == store.QoSOn && view.Classes == nil {
		return 0
	}
	return c.edition
}

func (c *Client) order(id store.TableID, asked cache.Class) order {
	view := c.store.View()
	if view.QoS == store.QoSOff { // the SA ignores both, so all nodes can want the same
		asked = cache.Class{ServiceID: 1, QoSClass: 1}
	}
	return order{id, asked, view.Port}
}

// Distrust stops the use of the present edition, as the SA has contradicted something that the
// master vouches for, or a user wants the SA's own word.
func (c *Client) Distrust() {
	if c.edition != 0 {
		c.distrusted = c.edition
	}
}

// Fetch gets a table for which Edition is not 0, and hands it to done as a later step.
func (c *Client) Fetch(r *Request, id store.TableID, asked cache.Class, done func(*store.Table, error)) {
	r.Cancel()
	a := &attempt{order: c.order(id, asked), client: c, request: r, done: done, began: c.loop.Now()}
	a.wanted, _ = a.shape()
	r.current, c.waiting = a, append(c.waiting, a)
	c.master.Renew()
}

// Wanted returns the shapes for the next check-in.
func (c *Client) Wanted() (shapes []mad.TableShape) {
	for _, a := range c.waiting[:min(len(c.waiting), maxWanted)] {
		shapes = append(shapes, a.wanted)
	}
	return shapes
}

// Take takes a voucher once the store has applied its changes, or nil if there is none.
func (c *Client) Take(m Master, v *voucher.Voucher) {
	c.master, c.edition = m, 0
	if v != nil {
		c.edition = v.Edition
		c.prefetchPorts(v)
	}
	for _, a := range slices.Clone(c.waiting) {
		if a.request.current == a {
			a.take(v)
		}
	}
}

// prefetchPorts gets a new list of ports before a job needs it, at a moment of this node's own.
func (c *Client) prefetchPorts(v *voucher.Voucher) {
	if v.Edition == 0 || v.PortList == c.portList {
		return
	}
	c.portList = v.PortList
	period := time.Second + time.Duration(float64(v.Ports)*float64(v.Ports)*bytesPerPort/listRate*float64(time.Second))
	master := c.master
	c.loop.After(&c.prefetch, rand.N(period), func() {
		go func() {
			if _, err := c.documents.get(master, v.PortList); err != nil {
				c.loop.Do(func() { c.portList = mad.Digest{} }) // so that the next voucher tries again
			}
		}()
	})
}

func (a *attempt) take(v *voucher.Voucher) {
	c := a.client
	if c.Edition(a.id) == 0 {
		a.end(nil, errRefused)
		return
	}
	i := slices.IndexFunc(v.Offers, func(o mad.Offer) bool { return o.Shape == a.wanted })
	switch now := c.loop.Now(); {
	case i >= 0 && v.Offers[i].Records != mad.Digest{}:
		a.stopWaiting()
		// The table holds as of this voucher. What later ones name, the store's journal keeps from being served.
		t := &store.Table{ID: a.id, Asked: a.asked, Stamp: c.store.Stamp(now), Edition: v.Edition}
		go a.build(c.master, t, v, v.Offers[i])
	case i >= 0 && !v.Offers[i].Later:
		a.end(nil, errRefused)
	case now-a.began > patience:
		a.end(nil, errLate)
	case i < 0 && a.pause == 0: // that check-in had left already
		a.pause = firstPause / 2
		c.master.Renew()
	default:
		a.pause = min(max(2*a.pause, firstPause), voucher.RenewAfter)
		c.loop.After(&a.timer, a.pause/2+rand.N(a.pause), c.master.Renew)
	}
}

// build fills t in and ends the attempt. It takes the lock itself.
func (a *attempt) build(m Master, t *store.Table, v *voucher.Voucher, offer mad.Offer) {
	c, digests := a.client, []mad.Digest{offer.Records}
	if a.id.Attr == mad.AttrPathRecord {
		digests = append(digests, offer.Layout, v.PortList)
	}
	bodies, err := c.documents.get(m, digests...)
	if err == nil && a.id.Attr == mad.AttrPathRecord {
		t.Paths, err = a.paths(bodies[2], bodies[1], bodies[0], v.Outdated)
	} else if err == nil {
		t.Directory, err = nodes(bodies[0])
	}
	c.loop.Do(func() {
		if err == nil && c.store.Overtaken(t.Stamp) {
			err = errOvertaken
		}
		if a.request.current == a {
			a.end(t, err)
		}
	})
}

func (a *attempt) stopWaiting() {
	a.timer.Stop()
	a.client.waiting = slices.DeleteFunc(a.client.waiting, func(other *attempt) bool { return other == a })
}

func (a *attempt) end(t *store.Table, err error) {
	a.request.Cancel()
	a.done(t, err)
}
