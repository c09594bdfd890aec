package proxy

import (
	"slices"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/internal/fabric"
	"github.com/saproxy/saproxy/proxy/internal/store"
	"github.com/saproxy/saproxy/proxy/sa"
)

const maxShadowDifferences = 16

// ShadowStatus is what the cache would have done, since shadow mode was switched on.
type ShadowStatus struct {
	Since        time.Time `json:"since"`
	Queries      uint64    `json:"queries"`       // of clients
	WouldHit     uint64    `json:"would_hit"`     // as Status.Hits
	Compared     uint64    `json:"compared"`      // answers of the cache, with the SA's to the same query
	WouldDiffer  uint64    `json:"would_differ"`  // of those, other than as a rule asks
	WouldRewrite uint64    `json:"would_rewrite"` // answers that a rule would have changed on purpose
	WouldDeny    uint64    `json:"would_deny"`
	// SavedSeconds is the SA's time that the cache would have saved, at OpenSM's costs. The
	// cache's own queries are taken off, so it may be negative.
	SavedSeconds float64            `json:"saved_seconds"`
	Latest       []ShadowDifference `json:"latest"` // one for each query, oldest first
}

// ShadowDifference is an answer that a client would have got, and the SA did not give.
type ShadowDifference struct {
	Time        time.Time     `json:"time"`
	Client      policy.Client `json:"client"`
	Entry       Entry         `json:"entry"` // with the client's query; its source is "sa" for a miss
	Differences []Difference  `json:"differences"`
}

// shadow is an engine's state in shadow mode, in which each query is split in two: see trial.
type shadow struct {
	status ShadowStatus
	count  counters // of the rehearsals

	before  sa.Stats    // when the mode began
	clients fabric.Load // all that clients have cost the SA since
	spared  fabric.Load // the part of that which the cache would have kept from it

	// dropsQoSClass means that the SA is known not to echo a query's QoSClass.
	dropsQoSClass bool
}

// setShadow switches the mode. What is held stays, and queries under way end as they began.
func (e *Engine) setShadow(on bool) {
	switch {
	case !on:
		e.shadow = nil
	case e.shadow == nil:
		e.shadow = &shadow{status: ShadowStatus{Since: time.Now()}, before: e.sa.Stats()}
		e.shadow.count.rules = e.count.rules
	}
}

// shadowStatus returns nil outside shadow mode.
func (e *Engine) shadowStatus() *ShadowStatus {
	s := e.shadow
	if s == nil {
		return nil
	}
	now, qos := e.sa.Stats(), e.fabric.View().QoS == store.QoSOn
	all := fabric.Load{
		Queries: int64(now.Sent-s.before.Sent) - int64(now.Retries-s.before.Retries),
		Records: int64(now.Records - s.before.Records),
	}
	own := all.Time(qos) - s.clients.Time(qos)
	status := s.status
	status.WouldHit, status.SavedSeconds = s.count.hits(), (s.spared.Time(qos) - own).Seconds()
	status.Latest = append([]ShadowDifference{}, status.Latest...)
	return &status
}

// report returns the counts for a master. It may be called on nil.
func (s *ShadowStatus) report() mad.ShadowReport {
	if s == nil {
		return mad.ShadowReport{}
	}
	return mad.ShadowReport{
		On: true, Queries: s.Queries, WouldHit: s.WouldHit, WouldDiffer: s.WouldDiffer, WouldRewrite: s.WouldRewrite, WouldDeny: s.WouldDeny,
		SavedMicroseconds: int64(s.SavedSeconds * 1e6),
	}
}

// sawAnswer learns from a sound answer whether the SA echoes the QoSClass. It may be called on nil.
func (s *shadow) sawAnswer(question *store.Question, v *store.Verdict) {
	if s != nil && question.Key.Mask().Has(mad.PathQoSClass) && question.Asked.QoSClass != 0 && !v.Answer.Negative() {
		s.dropsQoSClass = !v.Answer.Form.EchoesQoSClass()
	}
}

// differs counts a difference, and keeps it in place of any earlier one about the same query.
func (s *shadow) differs(d ShadowDifference) {
	s.status.WouldDiffer++
	latest := slices.DeleteFunc(s.status.Latest, func(old ShadowDifference) bool {
		a, b := &old.Entry, &d.Entry
		return old.Client == d.Client && a.Attr == b.Attr && a.Mask == b.Mask && (a.Query == nil || b.Query == nil || *a.Query == *b.Query)
	})
	s.status.Latest = append(latest[max(0, len(latest)+1-maxShadowDifferences):], d)
}
