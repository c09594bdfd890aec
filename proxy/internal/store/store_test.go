package store

import (
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/internal/replica"
	"github.com/saproxy/saproxy/proxy/port"
)

var testTTLs = TTLs{
	Covered: 6 * time.Hour, Long: 10 * time.Minute, Short: time.Minute, Negative: 5 * time.Second,
	ServeStale: 10 * time.Minute, LongTable: 8 * time.Minute, ShortTable: 30 * time.Second,
}

// Port n has LID n. Port 1 is the local one.
func gid(n mad.LID) mad.GID { return mad.NewGID(mad.DefaultPrefix, 0x0002c903_00000000+mad.GUID(n)) }

const (
	entryMask = mad.PathSGID | mad.PathDGID
	rowMask   = entryMask | mad.PathNumbPath
)

type fixture struct {
	*Store
	t *testing.T
}

func newFixture(t *testing.T, cover Cover) fixture {
	f := fixture{New(Limits{Entries: 100, Bytes: 1 << 20}, testTTLs), t}
	f.setCover(cover)
	return f
}

func (f fixture) setCover(cover Cover) {
	f.SetView(View{Port: port.Info{LID: 1, GID: gid(1)}, Cover: cover, Descriptions: true, QoS: QoSOff})
}

func pathTo(n mad.LID) mad.PathRecord {
	return mad.PathRecord{SGID: gid(1), SLID: 1, DGID: gid(n), DLID: n}
}

func request(mask mad.Mask, to mad.LID) mad.Message {
	return mad.NewRequest(mad.Get, mad.AttrPathRecord, mask, pathTo(to).Append(nil))
}

func (f fixture) question(mask mad.Mask, to mad.LID) *Question {
	var p Plan
	f.Plan(&p, request(mask, to), &policy.Decision{})
	return new(p.Question(policy.MAD, 0))
}

// answer has the store judge a path, or with none "no records", and keep it if it is sound.
func (f fixture) answer(to mad.LID, stamp cache.Stamp, path ...mad.PathRecord) Verdict {
	q := f.question(entryMask, to)
	resp := q.Request().AppendError(nil, mad.StatusNoRecords)
	if len(path) > 0 {
		resp = q.Request().AppendReply(nil, mad.PathRecordSize, path[0].Append(nil))
	}
	v := f.Judge(q, stamp, resp, false)
	if v.Sound {
		f.Keep(q, stamp.At, &v)
	}
	return v
}

func (f fixture) table(at Time, paths ...mad.PathRecord) *Table {
	shape, _ := f.question(rowMask, 2).Key.Shape()
	var a cache.Answer
	for _, p := range paths {
		a.Data = p.Append(a.Data)
	}
	rows, err := replica.NewPaths(&shape, &a)
	if err != nil {
		f.t.Fatal(err)
	}
	return &Table{ID: TableID{mad.AttrPathRecord, shape}, Paths: rows, Stamp: f.Stamp(at)}
}

// fill holds the paths to ports 2 and 3 in the LRU and in a table.
func (f fixture) fill(at Time) {
	f.answer(2, f.Stamp(at), pathTo(2))
	f.answer(3, f.Stamp(at), pathTo(3))
	f.Install(f.table(at, pathTo(2), pathTo(3)))
}

func (f fixture) serves(mask mad.Mask, to mad.LID, at Time) bool {
	resp, _ := f.Lookup(nil, request(mask, to), &policy.Decision{}, at)
	return resp != nil
}

func (f fixture) wantExpiry(entry, row Time) {
	f.t.Helper()
	for mask, at := range map[mad.Mask]Time{entryMask: entry, rowMask: row} {
		if !f.serves(mask, 2, at-1) || f.serves(mask, 2, at) {
			f.t.Errorf("mask %v does not expire at %v", mask, at)
		}
	}
}

func TestEachCoverHasItsTTLs(t *testing.T) {
	for cover, want := range map[Cover][2]Time{
		NoCover: {time.Minute, 30 * time.Second}, Notices: {10 * time.Minute, 8 * time.Minute}, FullCover: {6 * time.Hour, 6 * time.Hour},
	} {
		f := newFixture(t, cover)
		f.fill(0)
		f.answer(9, f.Stamp(0))
		if !f.serves(entryMask, 9, 4*time.Second) || f.serves(entryMask, 9, 5*time.Second) {
			t.Errorf("cover %d: \"no records\" does not last for 5 s", cover)
		}
		f.wantExpiry(want[0], want[1])
	}
}

func TestAChangeDropsWhatItNamesAndVoidsAnswersUnderWay(t *testing.T) {
	for name, c := range map[string]struct {
		change           Change
		keeps3, keepsNot bool // the paths to port 3, and the "no records"
	}{
		"left":       {Change{Kind: PortLeft, GUID: gid(2).GUID()}, true, true},
		"arrived":    {Change{Kind: PortArrived, GUID: gid(2).GUID()}, true, false},
		"LID":        {Change{Kind: LIDs, LIDs: []mad.LIDRange{{First: 2, Last: 2}}}, true, false},
		"own LID":    {Change{Kind: LIDs, LIDs: []mad.LIDRange{{First: 1, Last: 1}}}, false, false},
		"own GUID":   {Change{Kind: PortLeft, GUID: gid(1).GUID()}, false, false},
		"everything": {Change{}, false, false},
	} {
		f := newFixture(t, Notices)
		f.fill(0)
		f.answer(9, f.Stamp(0))
		underWay := f.Stamp(0)
		if effect := f.Apply(c.change, 1); effect.Everything == c.keeps3 {
			t.Errorf("%s: %+v", name, effect)
		}
		if f.answer(2, underWay, pathTo(2)).Sound {
			t.Errorf("%s: an answer from before it is sound", name)
		}
		for _, mask := range []mad.Mask{entryMask, rowMask} {
			if f.serves(mask, 2, 2) || f.serves(mask, 3, 2) != c.keeps3 || f.serves(entryMask, 9, 2) != c.keepsNot {
				t.Errorf("%s: mask %v serves the wrong ports", name, mask)
			}
		}
	}
}

func TestNoPathFromBeforeAPortArrivedIsNotKept(t *testing.T) {
	f := newFixture(t, Notices)
	sent := f.Stamp(0)
	f.Apply(Change{Kind: PortArrived, GUID: gid(7).GUID()}, 1) // under another name, for all that is known
	if f.answer(2, sent).Sound {
		t.Error("it is sound")
	}
}

func TestAPortsLIDSettlesWhenItReturns(t *testing.T) {
	f := newFixture(t, Notices)
	f.answer(2, f.Stamp(0), pathTo(2))
	for _, step := range []struct {
		kind  Kind
		sound bool
	}{{PortLeft, false}, {PortArrived, true}} {
		f.Apply(Change{Kind: step.kind, GUID: gid(2).GUID()}, 1)
		if f.answer(2, f.Stamp(2), pathTo(2)).Sound != step.sound {
			t.Errorf("after change %d, a path is sound: %v", step.kind, !step.sound)
		}
	}
}

func TestNoPathIsNeverServedStale(t *testing.T) {
	f := newFixture(t, Notices)
	f.answer(9, f.Stamp(0))
	var p Plan
	f.Plan(&p, request(entryMask, 9), &policy.Decision{})
	if f.Stale(&p, request(entryMask, 9), &policy.Decision{}, time.Minute) != nil {
		t.Error("it is")
	}
}

func TestANodeRecordNeedsWordOfChangedDescriptions(t *testing.T) {
	f := newFixture(t, Notices)
	record := mad.NodeRecord{LID: 2, PortGUID: gid(2).GUID()}.Append(nil)
	req := mad.NewRequest(mad.Get, mad.AttrNodeRecord, mad.NodeLID, record)
	var q Question
	q.Key.Set(req)
	judge := func(sent cache.Stamp) Verdict {
		return f.Judge(&q, sent, req.AppendReply(nil, mad.NodeRecordSize, record), false)
	}
	early := f.Stamp(0)
	f.Apply(Change{Kind: Descriptions}, 0)
	if judge(early).Sound {
		t.Error("one from before the subscription is sound")
	}
	f.Keep(&q, 0, new(judge(f.Stamp(0))))
	for _, told := range []bool{true, false} {
		f.view.Descriptions = told
		if resp, _ := f.Lookup(nil, req, &policy.Decision{}, time.Minute); (resp != nil) != told {
			t.Errorf("told of changes: %v; served after a minute: %v", told, !told)
		}
	}
}

func TestALateAnswerYieldsToANewerTable(t *testing.T) {
	f := newFixture(t, Notices)
	q, sent, old := f.question(rowMask, 2), f.Stamp(0), pathTo(2)
	old.SL = 3
	f.Install(f.table(time.Second, pathTo(2)))
	if v := f.Judge(q, sent, q.Request().AppendReply(nil, mad.PathRecordSize, old.Append(nil)), false); v.Sound || v.Mismatch != nil {
		t.Errorf("sound: %v, mismatch: %v", v.Sound, v.Mismatch)
	}
}

func TestAMismatchNamesItsFields(t *testing.T) {
	f := newFixture(t, Notices)
	f.fill(0)
	moved := pathTo(2)
	moved.SL, moved.DLID = 5, 50
	for _, m := range []*Mismatch{f.CompareTable(f.table(1, moved, pathTo(3))), f.answer(2, f.Stamp(1), moved).Mismatch} {
		if m == nil || m.String() != "dlid 2 to 50, sl 0 to 5" || m.OnlySL() {
			t.Errorf("got %v", m)
		}
	}
	if m := f.CompareTable(f.table(1, pathTo(2))); m == nil || m.String() != "status ok to no-records" {
		t.Errorf("for a lost path: %v", m)
	}
}

func TestLeasesFollowTheMaster(t *testing.T) {
	const lastVoucher = 5 * time.Hour
	lapsed := func() fixture {
		f := newFixture(t, FullCover)
		f.fill(1)
		f.Apply(Change{Kind: Lapsed, Since: lastVoucher, Until: lastVoucher + time.Minute}, lastVoucher+time.Second)
		f.setCover(NoCover)
		return f
	}
	t.Run("away", func(t *testing.T) {
		f := lapsed()
		f.answer(4, f.Stamp(lastVoucher+2*time.Second), pathTo(4))
		f.Apply(Change{Kind: Subscribed, Until: lastVoucher + time.Hour}, lastVoucher+3*time.Second)
		f.setCover(Notices)
		f.wantExpiry(lastVoucher+time.Minute, lastVoucher+30*time.Second)
		if f.serves(entryMask, 4, lastVoucher+4*time.Second) {
			t.Error("what was fetched before the subscription is kept")
		}
		var p Plan
		f.Plan(&p, request(entryMask, 2), &policy.Decision{})
		if f.Stale(&p, request(entryMask, 2), &policy.Decision{}, lastVoucher+10*time.Minute) == nil {
			t.Error("it does not serve through an outage")
		}
	})
	t.Run("an answer under way", func(t *testing.T) {
		f := newFixture(t, FullCover)
		sent := f.Stamp(0)
		f.Apply(Change{Kind: Doubted, Until: time.Minute}, 1)
		if f.answer(2, sent, pathTo(2)).Sound {
			t.Error("it would be kept without a lease")
		}
	})
	t.Run("no path", func(t *testing.T) {
		f := newFixture(t, FullCover)
		f.answer(9, f.Stamp(0))
		f.Apply(Change{Kind: Lapsed, Since: 4 * time.Second, Until: 4*time.Second + time.Minute}, 4*time.Second)
		f.SetTTLs(TTLs{Covered: time.Hour, Long: time.Hour, Short: time.Hour, Negative: 2 * time.Second})
		if f.serves(entryMask, 9, 4*time.Second) {
			t.Error("its age counts from the last voucher")
		}
	})
	t.Run("back", func(t *testing.T) {
		f := lapsed()
		f.Apply(Change{Kind: Resumed}, lastVoucher+time.Minute)
		f.setCover(FullCover)
		f.wantExpiry(6*time.Hour+1, 6*time.Hour+1)
	})
	t.Run("fetched while it was away", func(t *testing.T) {
		f := newFixture(t, Notices)
		f.fill(1)
		f.Apply(Change{Kind: Resumed}, time.Minute)
		f.setCover(FullCover)
		f.wantExpiry(10*time.Minute+1, 8*time.Minute+1)
	})
	t.Run("a short grace", func(t *testing.T) {
		f := lapsed()
		f.Apply(Change{Kind: Subscribed, Until: lastVoucher + 10*time.Second}, lastVoucher+2*time.Second)
		f.wantExpiry(lastVoucher+10*time.Second, lastVoucher+10*time.Second)
	})
	t.Run("restarted after long", func(t *testing.T) {
		f := lapsed()
		f.Apply(Change{Kind: Doubted, Until: lastVoucher + 15*time.Minute}, lastVoucher+5*time.Minute)
		f.setCover(FullCover)
		f.wantExpiry(lastVoucher+10*time.Minute, lastVoucher+10*time.Minute)
	})
	for name, cover := range map[string]Cover{"restarted": FullCover, "restarted with less coverage": Notices} {
		t.Run(name, func(t *testing.T) {
			f := lapsed()
			f.Apply(Change{Kind: Doubted, Until: lastVoucher + 7*time.Minute}, lastVoucher+5*time.Second)
			f.setCover(cover)
			f.wantExpiry(lastVoucher+7*time.Minute, lastVoucher+7*time.Minute)
		})
	}
	t.Run("new", func(t *testing.T) {
		f := newFixture(t, NoCover)
		f.fill(1)
		f.Apply(Change{Kind: Doubted, Until: 7 * time.Minute}, 2)
		f.setCover(FullCover)
		f.wantExpiry(time.Minute+1, 30*time.Second+1)
	})
}

func TestAnAbsentMastersClassesFindOnlyWhatWasHeld(t *testing.T) {
	classes, err := mad.NewClasses([]mad.ClassRange{{First: 0, StandIn: 1}}, []mad.ClassRange{{}})
	if err != nil {
		t.Fatal(err)
	}
	f, d := newFixture(t, FullCover), &policy.Decision{}
	f.view.QoS, f.view.Classes = QoSOn, classes
	lookup := func(id mad.ServiceID, to mad.LID) (req mad.Message, p Plan) {
		path := pathTo(to)
		path.ServiceID = id
		req = mad.NewRequest(mad.Get, mad.AttrPathRecord, entryMask|mad.PathServiceID, path.Append(nil))
		f.Plan(&p, req, d)
		return req, p
	}
	fetch := func(to mad.LID, at Time) {
		_, p := lookup(1, to)
		q := p.Question(policy.MAD, 0)
		f.Keep(&q, at, new(f.Judge(&q, f.Stamp(at), q.Request().AppendReply(nil, mad.PathRecordSize, pathTo(to).Append(nil)), false)))
	}
	fetch(2, 0)
	f.Apply(Change{Kind: Lapsed, Since: time.Hour, Until: time.Hour + time.Minute}, time.Hour)
	f.view.Cover, f.view.Classes, f.view.LapsedClasses = NoCover, nil, classes
	fetch(3, time.Hour)
	for to, want := range map[mad.LID]bool{2: true, 3: false} {
		req, p := lookup(7, to)
		fresh, _ := f.Lookup(nil, req, d, time.Hour+time.Second)
		if stale := f.Stale(&p, req, d, time.Hour+5*time.Minute); (fresh != nil) != want || (stale != nil) != want {
			t.Errorf("port %d: served %v, and in an outage %v", to, fresh != nil, stale != nil)
		}
	}
}

func TestTidyDropsTheDeadAndRenewsTheUsed(t *testing.T) {
	f := newFixture(t, Notices)
	f.answer(2, f.Stamp(0), pathTo(2))
	f.answer(3, f.Stamp(0), pathTo(3))
	f.serves(entryMask, 3, 0)
	if renew := f.Tidy(7 * time.Minute); len(renew) != 0 {
		t.Errorf("%d are renewed early", len(renew))
	}
	if renew := f.Tidy(8 * time.Minute); len(renew) != 1 || renew[0].Key.DGID() != gid(3) {
		t.Errorf("renewed: %+v", renew)
	}
	if f.Tidy(20*time.Minute - 1); f.Empty() {
		t.Error("what may serve in an outage is dropped")
	}
	if f.Tidy(20 * time.Minute); !f.Empty() {
		t.Error("what can serve no more is kept")
	}
}
