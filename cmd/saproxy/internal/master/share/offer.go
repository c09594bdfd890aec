package share

import (
	"context"
	"time"

	"github.com/saproxy/saproxy/mad"
)

const (
	maxWanted = 8   // shapes in one check-in
	maxWishes = 256 // that wait for their tables to be made
)

// wish is a table that a host wants, and its edition lacks.
type wish struct {
	edition  *edition
	question question
	host     int
}

// Fill adds to a voucher what is shared with the port that checked in from a LID. It does not wait.
func (s *Sharer) Fill(v *mad.Voucher, from mad.LID, c mad.CheckIn) {
	e := s.current.Load()
	if e == nil || !v.FullCoverage || !s.ledger.Reaches(e.reading.Position) {
		return
	}
	// A virtual function has the LID of its port, but a GUID and partitions of its own.
	h, ok := e.hostAt(from)
	if !ok || !e.isSource(h) || e.hosts[h].PortGUID != c.GUID {
		return
	}
	v.Edition, v.PortList = e.number, e.ports.Digest
	if len(c.Wanted) == 0 {
		return
	}
	since := s.ledger.Since(e.reading.Position)
	current := e.current(since)(h)
	for _, shape := range c.Wanted[:min(len(c.Wanted), maxWanted)] {
		offer := mad.Offer{Shape: shape, Later: true} // with the next edition
		if current {
			offer = s.offer(e, h, shape)
		}
		if v.Offers = append(v.Offers, offer); offer.Layout != (mad.Digest{}) {
			v.Outdated = e.outdated(since)
		}
	}
}

func (s *Sharer) offer(e *edition, h int, shape mad.TableShape) mad.Offer {
	q, t, layout, ok := e.find(shape, h)
	switch {
	case !ok:
		return mad.Offer{Shape: shape}
	case t != nil && (shape.Attr == mad.AttrPathRecord || !s.ledger.Since(t.position).NamesPorts()):
		return mad.Offer{Shape: shape, Layout: layout, Records: t.records}
	case s.budget.Tokens() <= 0:
		return mad.Offer{Shape: shape}
	case e.moved.Load() || s.sweeping():
		return mad.Offer{Shape: shape, Later: true}
	}
	coming, first := e.wish(q, h)
	if first {
		select {
		case s.wishes <- wish{e, q, h}:
		default:
			e.granted(q)
		}
	}
	return mad.Offer{Shape: shape, Later: coming}
}

// Document returns a shared document for the port at a LID, or nil. That of the edition before
// is kept for the nodes that were fetching it.
func (s *Sharer) Document(digest mad.Digest, from mad.LID) []byte {
	e := s.current.Load()
	if e == nil {
		return nil
	}
	if h, ok := e.hostAt(from); !ok || !e.isSource(h) {
		return nil
	}
	if body := e.shelf.get(digest); body != nil {
		return body
	}
	if former := s.former.Load(); former != nil {
		return former.get(digest)
	}
	return nil
}

// grantWishes makes the tables that nodes want, one at a time, until ctx ends.
func (s *Sharer) grantWishes(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case w := <-s.wishes:
			if w.edition == s.current.Load() && s.budget.Tokens() > 0 {
				cost, _ := s.inquire(w.edition, func(q *inquiry) error { return q.grant(ctx, w) })
				s.budget.ReserveN(time.Now(), int(min(cost, wishBurst).Microseconds()))
			}
			w.edition.granted(w.question)
		}
	}
}

func (q *inquiry) grant(ctx context.Context, w wish) error {
	shape, build := w.question.shape, q.makeNodes
	if shape.Attr == mad.AttrPathRecord {
		q.edition.layoutsOf(partitionOf(shape))
		build = q.makePaths
	}
	wanted, held, _, ok := q.edition.find(shape, w.host)
	if !ok || held != nil && shape.Attr == mad.AttrPathRecord {
		return nil
	}
	t, err := build(ctx, wanted)
	if err == nil {
		q.edition.add(t)
	}
	return err
}
