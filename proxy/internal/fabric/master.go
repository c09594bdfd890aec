package fabric

import (
	"github.com/saproxy/saproxy/proxy/internal/loop"
	"github.com/saproxy/saproxy/proxy/internal/store"
	"github.com/saproxy/saproxy/proxy/internal/voucher"
)

// masterState says whether a master stands in for the subscription and the heartbeat.
type masterState uint8

const (
	noMaster masterState = iota
	expected             // configured, and not yet heard from
	vouching
	away
)

// Vouchers follows the master's word. While the master vouches, what is held is served only
// under a voucher that was asked for less than voucher.Life ago.
type Vouchers struct {
	m     *Monitor
	state masterState
	renew func() // asks for a voucher, and does not wait

	asked      loop.Time // when the last voucher was asked for
	validUntil loop.Time
	full       bool // its coverage
	knowsQoS   bool
	lapsed     bool // what is held may date from before the master went away
	gate       loop.Gate
}

// guards reports whether the node relies on the master instead of a subscription.
func (v *Vouchers) guards() bool { return v.state == expected || v.state == vouching }

// Configured reports whether there is a master to ask.
func (v *Vouchers) Configured() bool { return v.state != noMaster }

// Configure names the function that asks for a voucher, or nil for no master.
func (v *Vouchers) Configure(renew func()) {
	v.Take(nil)
	v.renew = renew
	switch {
	case renew == nil:
		v.state = noMaster
	case v.m.awake: // it goes on alone until the master answers
		v.state = away
	default:
		v.state = expected
	}
	v.m.followMaster()
}

// Use is called for each query. It renews the voucher ahead, and reports whether what is
// held may be served.
func (v *Vouchers) Use(now loop.Time) bool {
	if v.state == noMaster {
		return true
	}
	if now >= v.validUntil-(voucher.Life-voucher.RenewAfter) {
		v.renew()
	}
	return v.state == away || now < v.validUntil
}

// Away reports whether a master is configured, but gives no voucher.
func (v *Vouchers) Away() bool { return v.state == away }

// Wait has f run once Use may have a different result.
func (v *Vouchers) Wait(f func()) { v.gate.Wait(f) }

// Take applies a voucher, or with nil, the news that the master gives none.
func (v *Vouchers) Take(word *voucher.Voucher) {
	switch {
	case word != nil && v.state != noMaster:
		v.accept(word)
	case word == nil && v.guards():
		v.lose()
	}
	v.m.loop.Open(&v.gate)
}

func (v *Vouchers) lose() {
	m := v.m
	if v.state == vouching {
		m.log.Warn("the master gives no voucher, so this port follows the fabric alone")
		m.engine.Invalidate(store.Change{Kind: store.Lapsed, Cause: store.CauseMaster, At: v.asked})
		v.lapsed = true
		m.view.Classes, m.view.LapsedClasses = nil, m.view.Classes
	}
	v.state, v.validUntil = away, 0
	m.followMaster()
	m.Port.WhenRead(func() {}) // the master may have gone with its SM
}

func (v *Vouchers) accept(word *voucher.Voucher) {
	m, now := v.m, v.m.loop.Now()
	m.Budget.told = word.Ports
	doubt := word.Restarted || word.FullCoverage != v.full
	switch {
	case doubt: // all nodes hear of it together, so each picks a moment of its own
		m.engine.Invalidate(store.Change{Kind: store.Doubted, Cause: store.CauseMaster, At: now + Between(0.1, 1, m.engine.TTLs().Long)})
	case v.state == away:
		m.engine.Invalidate(store.Change{Kind: store.Resumed, Cause: store.CauseMaster})
	}
	if v.state == away {
		m.log.Info("the master vouches for this port")
	}
	changed := v.state != vouching || v.full != word.FullCoverage || v.knowsQoS != word.QoSKnown || m.view.Classes != word.Classes
	v.state, v.full, v.knowsQoS, v.lapsed = vouching, word.FullCoverage, word.QoSKnown, false
	v.asked = m.loop.Reading(word.Asked)
	v.validUntil = v.asked + voucher.Life
	if changed {
		m.view.Classes, m.view.LapsedClasses = word.Classes, nil
		m.followMaster()
	}
	if word.QoSKnown {
		m.setQoS(map[bool]store.QoSMode{false: store.QoSOff, true: store.QoSOn}[word.QoS])
	}
	for _, change := range changesOf(word) {
		m.engine.Invalidate(change)
	}
	if m.awake && (word.Recheck || word.Restarted) {
		m.links.recheckOnce()
	}
}

func changesOf(word *voucher.Voucher) (changes []store.Change) {
	if word.Everything {
		return []store.Change{{Cause: store.CauseMaster}}
	}
	if word.Changed || len(word.LIDs) > 0 {
		changes = append(changes, store.Change{Kind: store.LIDs, Cause: store.CauseMaster, LIDs: word.LIDs})
	}
	for _, guid := range word.GUIDs {
		changes = append(changes, store.Change{Kind: store.PortArrived, Cause: store.CauseMaster, GUID: guid})
	}
	return changes
}
