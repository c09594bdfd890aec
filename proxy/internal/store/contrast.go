package store

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/internal/cache"
)

// Contrast is how the response that an engine made compares with the SA's own to the same request.
type Contrast struct {
	Compared  bool    // both tell of the fabric
	Rewritten bool    // a rule changes the SA's answer on purpose
	Fields    []Field // what differs beyond that
}

// Contrast compares two whole responses to req: the engine's, made under d, and the SA's.
// It changes nothing.
func (s *Store) Contrast(req mad.Message, d *policy.Decision, ours, theirs mad.Message) Contrast {
	var plan Plan
	if !s.Plan(&plan, req, d) {
		return contrastRecords(ours, theirs)
	}
	var asked Question
	asked.Key.Set(req)
	asked.Asked = asked.Key.Class()
	held, heldOK := asked.Read(ours)
	sa, saOK := asked.Read(theirs)
	if !heldOK || !saOK {
		return Contrast{}
	}
	if plan.spread && s.otherPathOfPair(&held, &sa) {
		return Contrast{Compared: true, Rewritten: true}
	}
	wanted, _ := asked.Read(plan.AppendReply(nil, req, &sa, 0))
	c := Contrast{Compared: true, Rewritten: !wanted.Same(&sa, false)}
	if mismatch := s.Differ(asked, &held, &wanted); mismatch != nil {
		c.Fields = mismatch.Fields()
	}
	return c
}

// otherPathOfPair reports whether two paths join the same ports by different LIDs.
func (s *Store) otherPathOfPair(a, b *cache.Answer) bool {
	if a.Negative() || b.Negative() {
		return false
	}
	p, q, lmc := a.Path(0), b.Path(0), s.view.Port.LMC
	return (p.DLID != q.DLID || p.SLID != q.SLID) && p.DLID>>lmc == q.DLID>>lmc && p.SLID>>lmc == q.SLID>>lmc
}

// contrastRecords compares a response from a directory with the SA's.
func contrastRecords(ours, theirs mad.Message) Contrast {
	if status := theirs.Status(); status == mad.StatusNoRecords {
		return Contrast{Compared: true, Fields: []Field{{"status", ours.Status().String(), status.String()}}}
	} else if status != mad.StatusOK {
		return Contrast{}
	}
	held, sa := slices.Collect(ours.Records()), slices.Collect(theirs.Records())
	if len(held) != len(sa) {
		return Contrast{Compared: true, Fields: []Field{{"records", fmt.Sprint(len(held)), fmt.Sprint(len(sa))}}}
	}
	for i := range held {
		size := min(ours.Attr().Size(), len(sa[i]))
		if was, is := held[i][:size], sa[i][:size]; !bytes.Equal(was, is) {
			return Contrast{Compared: true, Fields: differingRecords(ours.Attr(), was, is)}
		}
	}
	return Contrast{Compared: true}
}

func differingRecords(attr mad.Attr, held, sa []byte) []Field {
	if attr == mad.AttrNodeRecord {
		was, _ := mad.ParseNodeRecord(held)
		is, _ := mad.ParseNodeRecord(sa)
		if fields := differingFields(was, is); fields != nil {
			return fields
		}
	}
	return []Field{{"record", fmt.Sprintf("%x", held), fmt.Sprintf("%x", sa)}}
}

// Provenance is when and for whom something was fetched.
type Provenance struct {
	Fetched   Time
	Lifetime  time.Duration
	Hits      uint32
	Client    policy.Client
	FromTable bool
}

// Provenance tells of the entry, or with fromTable the table, that has just answered req.
func (s *Store) Provenance(req mad.Message, d *policy.Decision, fromTable bool) (Provenance, bool) {
	ofTable := func(t *Table) Provenance { return Provenance{t.Stamp.At, s.TableTTL(t, d.TTL), t.Hits, t.Client, true} }
	for _, classes := range []*mad.Classes{s.view.Classes, s.view.LapsedClasses} {
		var p Plan
		if !s.plan(&p, req, d, classes) {
			break
		}
		if entry := s.lru.Peek(&p.Key); entry != nil && !fromTable {
			return Provenance{entry.Fetched, s.entryTTL(entry, d.TTL), entry.Hits, entry.Client, false}, true
		}
		if t, _ := s.findRow(&p.Key); t != nil {
			return ofTable(t), true
		}
	}
	if t := s.tables[TableID{Attr: req.Attr()}]; t != nil {
		return ofTable(t), true
	}
	return Provenance{}, false
}
