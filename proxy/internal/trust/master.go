package trust

import (
	"math"
	"slices"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/store"
	"github.com/saproxy/saproxy/proxy/internal/voucher"
)

const (
	never = Time(math.MaxInt64)

	// briefGap is the longest that a busy node takes from its last voucher to its own subscription.
	briefGap = 2 * time.Second
	// maxSuspects is how many differences may wait for a voucher to explain them.
	maxSuspects = 1024
)

// masterState says whether a master stands in for the subscription and the heartbeat.
type masterState uint8

const (
	noMaster masterState = iota
	expected             // configured, and not yet heard from
	vouching
	away
)

// master is what an engine knows of its master.
type master struct {
	state masterState
	last  voucher.Voucher // zero before the first
	asked Time            // when the last voucher was asked for

	renewAt     Time // from when a query asks for the next voucher
	servesUntil Time // until when what is held may be served
	lapsed      bool // what is held may date from before the master went away

	suspects  []*store.Mismatch // differences that the master may have announced
	suspected Time              // when the last of those was found
}

func (m *master) enter(state masterState) {
	m.state = state
	switch state {
	case noMaster:
		m.renewAt, m.servesUntil = never, never
	case expected:
		m.renewAt, m.servesUntil = 0, 0
	case away:
		m.renewAt, m.servesUntil = 0, never
	case vouching:
		m.renewAt, m.servesUntil = m.asked+voucher.RenewAfter, m.asked+voucher.Life
	}
}

// void ends the last voucher's life.
func (m *master) void() {
	if m.state == vouching {
		m.renewAt, m.servesUntil = 0, 0
	}
}

// graceEnd returns until when what the last voucher covered may be served without another.
//
// Nobody tells of the changes between that voucher and the node's own subscription. After a
// brief gap a heartbeat's time remains, in which a node alone may miss an SM's restart too, so
// that a master's restart does not send all nodes to the SA. A longer gap leaves no time.
func (m *master) graceEnd(at Moment) Time {
	if at.Now-m.asked > briefGap {
		return m.asked
	}
	return m.asked + min(at.Heartbeat, at.ShortTTL)
}

// MayServe reports whether what is held may be served.
func (t *Trust) MayServe(now Time) bool { return now < t.master.servesUntil }

// RenewalDue reports whether a query should ask for a voucher.
func (t *Trust) RenewalDue(now Time) bool { return now >= t.master.renewAt }

// HasMaster reports whether there is a master to ask.
func (t *Trust) HasMaster() bool { return t.master.state != noMaster }

// ReliesOnMaster reports whether a master stands in for the subscription and the heartbeat.
func (t *Trust) ReliesOnMaster() bool { return t.Vouching() || t.master.state == expected }

// Vouching reports whether the last request for a voucher gave one.
func (t *Trust) Vouching() bool { return t.master.state == vouching }

// MasterAway reports whether there is a master, which gives no voucher.
func (t *Trust) MasterAway() bool { return t.master.state == away }

// ToldQoS reports whether the master says what the QoS mode is.
func (t *Trust) ToldQoS() bool { return t.Vouching() && t.master.last.QoSKnown }

// NamesNewSM reports whether v names another SM than the last voucher did.
func (t *Trust) NamesNewSM(v *voucher.Voucher) bool {
	return t.master.last.SM != 0 && t.master.last.SM != v.SM
}

// LastVouched returns when the last voucher was asked for.
func (t *Trust) LastVouched() Time { return t.master.asked }

// SetMaster tells whether there is a master to ask from now on.
func (t *Trust) SetMaster(configured bool, at Moment) Outcome {
	o := t.Lapse(at)
	switch {
	case !configured:
		t.master.enter(noMaster)
	case t.awake: // it goes on alone until the master answers
		t.master.enter(away)
	default:
		t.master.enter(expected)
	}
	o.Handover = true
	return o
}

// Lapse tells that the master has given no voucher in time.
func (t *Trust) Lapse(at Moment) (o Outcome) {
	m := &t.master
	if !t.ReliesOnMaster() {
		return o
	}
	if m.state == vouching {
		o.Leases, m.lapsed = append(o.Leases, m.lapse(at)), true
	}
	m.enter(away)
	t.convict(&o)
	t.handOver(&o)
	return o
}

func (m *master) lapse(at Moment) store.Change {
	return store.Change{Kind: store.Lapsed, Cause: store.CauseMaster, Since: m.asked, Until: m.graceEnd(at)}
}

// handOver forgets a QoS mode that nobody keeps up to date any longer.
func (t *Trust) handOver(o *Outcome) {
	o.Handover = true
	if !t.awake && !t.ToldQoS() {
		t.setQoS(o, store.QoSUnknown)
	}
}

// Vouch takes a voucher that was asked for at the given time.
func (t *Trust) Vouch(v *voucher.Voucher, asked Time, at Moment) (o Outcome) {
	m := &t.master
	if m.state == noMaster {
		return o
	}
	before, last := m.state, m.last
	continues := follows(v, &last)
	if continues {
		o.Leases = t.leasesFor(v, at)
	}
	m.last, m.asked, m.lapsed = *v, asked, false
	m.enter(vouching)
	if before != vouching || v.FullCoverage != last.FullCoverage || v.QoSKnown != last.QoSKnown || v.Classes != last.Classes {
		t.handOver(&o)
	}
	if v.QoSKnown {
		t.setQoS(&o, store.QoSModeFor(v.QoS))
	}
	if !continues {
		t.dropAll(&o, store.CauseMaster)
		return o
	}
	if v.Changed {
		o.Drops = append(o.Drops, store.Change{Kind: store.LIDs, Cause: store.CauseMaster, LIDs: v.LIDs})
	}
	for _, guid := range v.GUIDs {
		o.Drops = append(o.Drops, store.Change{Kind: store.PortArrived, Cause: store.CauseMaster, GUID: guid})
	}
	o.Recheck = t.awake && (v.Recheck || v.Restarted)
	t.judgeSuspects(&o, v)
	return o
}

// follows reports whether v names all that has changed since the last voucher. A master that
// has started since can tell that only if it found the fabric as the former master left it.
func follows(v, last *voucher.Voucher) bool {
	sameFabric := last.Reading != mad.Digest{} && last.Reading == v.FirstReading
	return !v.Everything && v.SM == last.SM && (!v.Restarted || sameFabric)
}

// leasesFor returns how v, which follows on from the last voucher, changes the life of what is held.
func (t *Trust) leasesFor(v *voucher.Voucher, at Moment) (leases []store.Change) {
	m := &t.master
	if !v.Restarted && v.FullCoverage == m.last.FullCoverage {
		if m.state == away {
			leases = append(leases, store.Change{Kind: store.Resumed, Cause: store.CauseMaster})
		}
		return leases
	}
	// A reading does not show all changes, such as that of a partition's SL. So nothing outlives
	// the TTL of a node alone, and each node picks a moment of its own within it.
	if m.state == vouching {
		leases = append(leases, m.lapse(at))
	}
	until := at.Now + time.Duration((0.1+0.9*t.turn)*float64(at.TTL))
	return append(leases, store.Change{Kind: store.Doubted, Cause: store.CauseMaster, Until: until})
}

// Differ tells that the SA no longer gives an answer that is held. That drops everything, unless
// the master has announced the change: the last voucher may be a minute old, so the next decides.
func (t *Trust) Differ(mismatch *store.Mismatch, now Time) (o Outcome) {
	m := &t.master
	m.suspects, m.suspected = append(m.suspects, mismatch), now
	if m.state != vouching || len(m.suspects) > maxSuspects {
		t.convict(&o)
		return o
	}
	m.void()
	o.Renew = true
	return o
}

// judgeSuspects clears those that v explains. Only a voucher asked for after them can convict the rest.
func (t *Trust) judgeSuspects(o *Outcome, v *voucher.Voucher) {
	m := &t.master
	m.suspects = slices.DeleteFunc(m.suspects, func(s *store.Mismatch) bool { return explains(v, s) })
	if len(m.suspects) > 0 && m.asked < m.suspected {
		m.void()
		o.Renew = true
		return
	}
	t.convict(o)
}

func explains(v *voucher.Voucher, mismatch *store.Mismatch) bool {
	if mismatch.Held.Negative() {
		return v.Changed
	}
	held := mismatch.Held.Path(0)
	return slices.Contains(v.GUIDs, held.DGID.GUID()) ||
		slices.ContainsFunc(v.LIDs, func(r mad.LIDRange) bool { return r.Contains(held.DLID) })
}

// convict drops everything if any suspect is left: whatever changed one path may have changed any other.
func (t *Trust) convict(o *Outcome) {
	if m := &t.master; len(m.suspects) > 0 {
		o.Unannounced, m.suspects = m.suspects, nil
		o.drop(store.Everything, store.CauseDifference)
	}
}
