package trust_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/internal/store"
	"github.com/saproxy/saproxy/proxy/internal/trust"
	"github.com/saproxy/saproxy/proxy/internal/voucher"
	"github.com/saproxy/saproxy/proxy/port"
)

const ms = time.Millisecond

type event func(*trust.Trust, trust.Moment) trust.Outcome

// step is an event, what it must lead to, and the state that it must leave, as describe has them.
type step struct {
	at             time.Duration
	event          event
	outcome, state string
}

func nothing(*trust.Trust, trust.Moment) (o trust.Outcome) { return o }

func wake(descriptions bool) event {
	return func(t *trust.Trust, _ trust.Moment) (o trust.Outcome) { t.Wake(descriptions); return o }
}

func sleep(t *trust.Trust, _ trust.Moment) trust.Outcome { return t.Sleep() }

func restart(t *trust.Trust, _ trust.Moment) trust.Outcome { return t.StartOver(store.CauseSMRestart) }

var lapse event = (*trust.Trust).Lapse

func subscribe(ports, descriptions bool) event {
	return func(t *trust.Trust, at trust.Moment) trust.Outcome {
		return t.Subscribe(trust.Subscription{Ports: ports, Descriptions: descriptions}, at)
	}
}

func audit(hidden bool) event {
	return func(t *trust.Trust, at trust.Moment) trust.Outcome { return t.Audit(hidden, at) }
}

func setMaster(configured bool) event {
	return func(t *trust.Trust, at trust.Moment) trust.Outcome { return t.SetMaster(configured, at) }
}

// differ is a difference in the path to the port whose GUID and LID are both n.
func differ(n int) event {
	path := mad.PathRecord{DGID: mad.NewGID(mad.DefaultPrefix, mad.GUID(n)), DLID: mad.LID(n)}
	req := mad.NewRequest(mad.Get, mad.AttrPathRecord, mad.PathDLID, path.Append(nil))
	var key cache.Key
	key.Set(req)
	held, _ := cache.NewAnswer(&key, req.AppendReply(nil, mad.PathRecordSize, path.Append(nil)))
	return func(t *trust.Trust, at trust.Moment) trust.Outcome {
		return t.Differ(&store.Mismatch{Held: held}, at.Now)
	}
}

type edit func(*voucher.Voucher)

// vouchAfter is a voucher that took so long to come. Without edits, it says that nothing has changed.
func vouchAfter(took time.Duration, edits ...edit) event {
	v := &voucher.Voucher{SM: 1, FullCoverage: true, QoSKnown: true, Reading: mad.Digest{1}}
	for _, edit := range edits {
		edit(v)
	}
	return func(t *trust.Trust, at trust.Moment) trust.Outcome { return t.Vouch(v, at.Now-took, at) }
}

func vouch(edits ...edit) event { return vouchAfter(0, edits...) }

func names(lid mad.LID) edit {
	return func(v *voucher.Voucher) { v.Changed, v.LIDs = true, []mad.LIDRange{{First: lid, Last: lid}} }
}

func restarted(first byte) edit {
	return func(v *voucher.Voucher) { v.Restarted, v.Changed, v.FirstReading = true, true, mad.Digest{first} }
}

func reading(now byte) edit { return func(v *voucher.Voucher) { v.Reading = mad.Digest{now} } }

func describeOutcome(o trust.Outcome) string {
	var parts []string
	for _, c := range append(o.Leases, o.Drops...) {
		parts = append(parts, map[store.Kind]string{
			store.Everything: fmt.Sprint("all for ", c.Cause), store.Descriptions: "descriptions",
			store.LIDs: fmt.Sprint("LIDs ", c.LIDs), store.PortArrived: fmt.Sprint("GUID ", uint64(c.GUID)),
			store.Lapsed: fmt.Sprintf("lapsed at %v until %v", c.Since, c.Until), store.Subscribed: fmt.Sprint("subscribed until ", c.Until),
			store.Resumed: "resumed", store.Doubted: fmt.Sprint("doubted until ", c.Until),
		}[c.Kind])
	}
	return strings.Join(append(parts, words(word{"handover", o.Handover}, word{"recheck", o.Recheck}, word{"renew", o.Renew},
		word{fmt.Sprint(len(o.Unannounced), " unannounced"), len(o.Unannounced) > 0})...), ", ")
}

func describeState(t *trust.Trust, now trust.Time) string {
	v := t.View(port.Info{})
	cover := map[store.Cover]string{store.NoCover: "uncovered", store.Notices: "notices", store.FullCover: "covered"}[v.Cover]
	return strings.Join(words(word{cover, true}, word{"subscribes", t.Wanted().Ports}, word{"to descriptions", t.Wanted().Descriptions},
		word{"classes", v.Classes != nil}, word{"lapsed classes", v.LapsedClasses != nil},
		word{"asks", t.RenewalDue(now)}, word{"waits", !t.MayServe(now)}), ", ")
}

type word struct {
	text string
	when bool
}

func words(all ...word) (texts []string) {
	for _, w := range all {
		if w.when {
			texts = append(texts, w.text)
		}
	}
	return texts
}

func play(t *testing.T, steps ...step) {
	t.Helper()
	state := trust.New(1)
	for i, s := range steps {
		o := s.event(state, trust.Moment{Now: s.at, TTL: 10 * time.Minute, ShortTTL: time.Minute, Heartbeat: 10 * time.Second})
		if outcome, after := describeOutcome(o), describeState(state, s.at); outcome != s.outcome || after != s.state {
			t.Fatalf("step %d, at %v:\n got %q, then %q\nwant %q, then %q", i, s.at, outcome, after, s.outcome, s.state)
		}
	}
}

func TestAlone(t *testing.T) {
	play(t,
		step{0, wake(false), "", "uncovered, subscribes"},
		step{0, subscribe(true, false), "all for subscribed", "notices, subscribes"},
		step{0, subscribe(true, false), "", "notices, subscribes"},
		step{0, wake(true), "", "notices, subscribes, to descriptions"},
		step{0, subscribe(true, true), "descriptions", "notices, subscribes, to descriptions"},
		step{0, differ(5), "all for difference, 1 unannounced", "notices, subscribes, to descriptions"},
		step{0, audit(true), "", "uncovered, subscribes, to descriptions"},
		step{time.Minute, audit(false), "doubted until 2m0s", "notices, subscribes, to descriptions"},
		step{time.Minute, restart, "all for sm_restart", "uncovered, subscribes, to descriptions"},
		step{time.Minute, vouch(), "", "uncovered, subscribes, to descriptions"},
		step{time.Minute, sleep, "all for idle", "uncovered"},
	)
}

func TestUnderAMaster(t *testing.T) {
	classes := new(mad.Classes)
	withClasses := func(v *voucher.Voucher) { v.Classes = classes }
	const s, alone = time.Second, "uncovered, subscribes, asks"
	for name, steps := range map[string][]step{
		"a voucher lives for a second from when it was asked for": {
			{2 * s, vouchAfter(300 * ms), "", "covered"},
			{2300*ms - 1, nothing, "", "covered"},
			{2300 * ms, nothing, "", "covered, asks"},
			{2700*ms - 1, nothing, "", "covered, asks"},
			{2700 * ms, nothing, "", "covered, asks, waits"},
		},
		"what it names goes": {
			{2 * s, vouch(names(5)), "LIDs [{5 5}]", "covered"},
			{2 * s, vouch(func(v *voucher.Voucher) { v.Changed, v.GUIDs = true, []mad.GUID{7} }), "LIDs [], GUID 7", "covered"},
			{2 * s, vouch(func(v *voucher.Voucher) { v.Recheck = true }), "recheck", "covered"},
			{2 * s, vouch(func(v *voucher.Voucher) { v.Everything = true }), "all for master", "covered"},
			{2 * s, vouch(func(v *voucher.Voucher) { v.QoS = true }), "all for qos", "covered"},
		},
		"another SM":                        {{2 * s, vouch(func(v *voucher.Voucher) { v.SM = 2 }), "all for master", "covered"}},
		"the SM's restart ends the voucher": {{s, restart, "all for sm_restart", "covered, asks, waits"}},
		"a change of coverage leaves what is held no more than the TTL of a node alone": {
			{2 * s, vouch(func(v *voucher.Voucher) { v.FullCoverage = false }), "lapsed at 1s until 11s, doubted until 10m2s, handover", "notices"},
			{3 * s, vouch(), "lapsed at 2s until 12s, doubted until 10m3s, handover", "covered"},
		},

		"it goes from a busy node, and returns": {
			{s, vouch(withClasses), "handover", "covered, classes"},
			{2 * s, lapse, "lapsed at 1s until 11s, handover", "uncovered, subscribes, lapsed classes, asks"},
			{2 * s, lapse, "", "uncovered, subscribes, lapsed classes, asks"},
			{3 * s, subscribe(true, false), "subscribed until 11s", "notices, subscribes, lapsed classes, asks"},
			{time.Hour, vouch(names(5), withClasses), "resumed, LIDs [{5 5}], handover", "covered, classes"},
		},
		"it goes from an idle node": {{4 * s, lapse, "lapsed at 1s until 1s, handover", alone}},
		"it goes with the SM": {
			{2 * s, lapse, "lapsed at 1s until 11s, handover", alone},
			{4 * s, subscribe(true, false), "subscribed until 1s", "notices, subscribes, asks"},
		},
		"it is taken out of the configuration": {{2 * s, setMaster(false), "lapsed at 1s until 11s, handover", "uncovered, subscribes"}},

		"a new one found the fabric as it was": {
			{time.Minute, vouch(restarted(1), reading(2), names(5)), "lapsed at 1s until 1s, doubted until 11m0s, LIDs [{5 5}], recheck", "covered"},
			{time.Minute, vouch(restarted(2)), "lapsed at 1m0s until 1m10s, doubted until 11m0s, LIDs [], recheck", "covered"},
		},
		"a new one found it changed": {{2 * s, vouch(restarted(2)), "all for master", "covered"}},
		"neither it nor a new one says what they found": {
			{2 * s, vouch(reading(0)), "", "covered"},
			{2 * s, vouch(restarted(0)), "all for master", "covered"},
		},

		"it has announced a difference": {
			{s, differ(5), "renew", "covered, asks, waits"},
			{s, differ(7), "renew", "covered, asks, waits"},
			{s, vouch(names(5), func(v *voucher.Voucher) { v.GUIDs = []mad.GUID{7} }), "LIDs [{5 5}], GUID 7", "covered"},
		},
		"it has not": {
			{2 * s, differ(5), "renew", "covered, asks, waits"},
			{2 * s, differ(7), "renew", "covered, asks, waits"},
			{2 * s, vouchAfter(ms, names(7)), "LIDs [{7 7}], renew", "covered, asks, waits"},
			{2 * s, vouch(), "all for difference, 1 unannounced", "covered"},
		},
		"it cannot say": {
			{s, differ(5), "renew", "covered, asks, waits"},
			{2 * s, lapse, "lapsed at 1s until 11s, all for difference, handover, 1 unannounced", alone},
		},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, append([]step{
				{0, setMaster(true), "handover", "uncovered, asks, waits"},
				{s, vouch(restarted(1)), "all for qos, all for master, handover", "covered"},
				{s, wake(false), "", "covered"},
			}, steps...)...)
		})
	}
}

func TestANodeGoesOnAloneUntilItsFirstMasterAnswers(t *testing.T) {
	play(t,
		step{0, wake(false), "", "uncovered, subscribes"},
		step{0, subscribe(true, false), "all for subscribed", "notices, subscribes"},
		step{0, setMaster(true), "handover", "notices, subscribes, asks"},
		step{0, vouch(restarted(1)), "all for qos, all for master, handover", "covered"},
	)
}

func TestSuspectsAreBounded(t *testing.T) {
	state, at := trust.New(0), trust.Moment{}
	setMaster(true)(state, at)
	vouch()(state, at)
	for i := 1; len(differ(i)(state, at).Drops) == 0; i++ {
		if i > 2000 {
			t.Fatal("they pile up")
		}
	}
}
