package fetch

import (
	"errors"
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/internal/store"
	"github.com/saproxy/saproxy/proxy/port"
)

func keyTo(lid mad.LID, mask mad.Mask, pkey mad.PKey) (*cache.Key, *cache.Shape) {
	var key cache.Key
	key.Set(mad.NewRequest(mad.Get, mad.AttrPathRecord, mad.PathSLID|mad.PathDLID|mask, mad.PathRecord{SLID: 1, DLID: lid, PKey: pkey}.Append(nil)))
	shape, _ := key.Shape()
	return &key, &shape
}

func TestDemandCountsDistinctRecentDestinationsThatHavePaths(t *testing.T) {
	d := newDemand()
	for i, step := range []struct {
		to     mad.LID
		at     time.Duration
		found  bool
		others int
	}{{2, 0, true, 0}, {3, 0, true, 1}, {3, 0, true, 0}, {4, 0, false, 2}, {5, 0, true, 2}, {6, 2 * time.Minute, true, 0}} {
		key, shape := keyTo(step.to, 0, 0)
		if others := d.Miss(shape, key, step.at, time.Minute); others != step.others {
			t.Errorf("miss %d comes after %d others, want %d", i, others, step.others)
		}
		d.Answered(shape, key, step.found)
	}
}

func TestBackoffsDoubleForTheFailingTableAlone(t *testing.T) {
	b, refused := newBackoffs(), errors.New("refused")
	failing, other := store.TableID{Attr: mad.AttrPathRecord}, store.TableID{Attr: mad.AttrPathRecord, Shape: cache.Shape{1}}
	for i, minutes := range []time.Duration{1, 2, 4, 8, 16, 30, 30} {
		first := b.failed(failing, refused, 0)
		if wait, least := b.until(failing), minutes*time.Minute; wait < least || wait > least*5/4 || first != (i == 0) || b.until(other) != 0 {
			t.Errorf("failure %d: %v, and first: %v", i, wait, first)
		}
	}
	if now, later := b.degraded(0), b.degraded(2*time.Hour); len(now) != 1 || len(later) != 0 {
		t.Errorf("degraded: %q, and later %q", now, later)
	}
	b.started(failing, time.Hour)
	b.succeeded(failing)
	if lines := b.degraded(time.Hour); len(lines) != 0 || b.until(failing) != time.Hour+minGap {
		t.Errorf("after a success: %q, until %v", lines, b.until(failing))
	}
}

func TestWhichTablesLeavePortsOut(t *testing.T) {
	for i, c := range []struct {
		mask      mad.Mask
		pkey, own mad.PKey
		limited   bool
	}{
		{0, 0x8010, mad.DefaultPKey, false},
		{mad.PathPKey, mad.DefaultPKey, mad.DefaultPKey, false},
		{mad.PathPKey, 0x8010, mad.DefaultPKey, true},
		{mad.PathPKey, mad.DefaultPKey, 0x7fff, true}, // a limited member reaches only the full ones
	} {
		_, shape := keyTo(2, c.mask, c.pkey)
		if _, limited := partitionOf(store.TableID{Shape: *shape}, &port.Info{PKeys: []mad.PKey{c.own}}); limited != c.limited {
			t.Errorf("case %d: limited is %v", i, limited)
		}
	}
}
