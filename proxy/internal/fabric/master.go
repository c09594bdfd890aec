package fabric

import (
	"github.com/saproxy/saproxy/proxy/internal/loop"
	"github.com/saproxy/saproxy/proxy/internal/voucher"
)

// SetMaster names the function that asks for a voucher and does not wait, or nil for no master.
func (m *Monitor) SetMaster(renew func()) {
	m.renew = renew
	m.follow(m.trust.SetMaster(renew != nil, m.moment()))
	m.loop.Open(&m.vouchers)
}

// Vouched is called for each query. It renews the voucher ahead, if there is a master, and
// reports whether what is held may be served.
func (m *Monitor) Vouched(now loop.Time) bool {
	if m.trust.RenewalDue(now) {
		m.renew()
	}
	return m.trust.MayServe(now)
}

// AwaitsVoucher reports whether nothing may be served until the master has had its say. Unlike
// Vouched, it asks for nothing.
func (m *Monitor) AwaitsVoucher(now loop.Time) bool { return !m.trust.MayServe(now) }

// AwaitVoucher has f run once Vouched may have a different result.
func (m *Monitor) AwaitVoucher(f func()) { m.vouchers.Wait(f) }

// MasterAway reports whether there is a master, which gives no voucher.
func (m *Monitor) MasterAway() bool { return m.trust.MasterAway() }

// TakeVoucher applies a voucher, or with nil, the news that the master gives none.
func (m *Monitor) TakeVoucher(v *voucher.Voucher) {
	switch {
	case v != nil && m.trust.HasMaster():
		if m.trust.MasterAway() {
			m.log.Info("the master vouches for this port")
		}
		if m.trust.NamesNewSM(v) {
			m.Port.WhenRead(func() {}) // an idle node would go on reporting to the former SM's master
		}
		m.Budget.told = v.Ports
		m.follow(m.trust.Vouch(v, m.loop.Reading(v.Asked), m.moment()))
	case v == nil && m.trust.ReliesOnMaster():
		if m.trust.Vouching() {
			m.log.Warn("the master gives no voucher, so this port follows the fabric alone")
		}
		m.follow(m.trust.Lapse(m.moment()))
		m.Port.WhenRead(func() {}) // the master may have gone with its SM
	}
	m.loop.Open(&m.vouchers)
}

// handOver starts or stops the work that a master does in the engine's place.
func (m *Monitor) handOver() {
	switch {
	case m.trust.ToldQoS():
		m.qos.stop()
	case m.trust.Awake() && m.qos.idle():
		m.confirmQoS(m.trust.LastVouched())
		m.qos.read()
	}
	m.restartHeartbeat()
	m.FollowSubscriptions()
}
