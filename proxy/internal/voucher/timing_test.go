package voucher_test

import (
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/voucher"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

func delayAnswers(f *sim.Fabric, d time.Duration) {
	f.SetFilter(func(p sim.Packet) (fate sim.Fate) {
		if p.MAD.IsMaster() && p.MAD.Method().IsResponse() {
			fate.Delay = d
		}
		return fate
	})
}

func TestAVoucherIsDatedFromItsRequest(t *testing.T) {
	withMaster(t, func(t *testing.T, f *sim.Fabric, _ *scriptedMaster, n node) {
		delayAnswers(f, 200*time.Millisecond)
		start := time.Now()
		if v := n.renew(); v == nil || !v.Asked.Equal(start) {
			t.Errorf("asked at %v: %+v", start, v)
		}
	})
}

// The answer to a repeated request names an older position, and would take the node back to it.
func TestTheAnswerToAnAbandonedRequestIsNotAVoucher(t *testing.T) {
	withMaster(t, func(t *testing.T, f *sim.Fabric, m *scriptedMaster, n node) {
		delayAnswers(f, 100*time.Millisecond)
		n.renew() // its second request is answered 65 ms from now
		m.set(func() { m.voucher.Now.Number = 1 })
		start := time.Now()
		if v := n.renew(); v == nil || v.Asked.Before(start) || !v.Changed || n.Status().Replayed != 0 {
			t.Errorf("%+v, %+v", v, n.Status())
		}
	})
}

func TestARequestFromBeforeTheNodeMovedIsAbandoned(t *testing.T) {
	withMaster(t, func(t *testing.T, f *sim.Fabric, _ *scriptedMaster, n node) {
		delayAnswers(f, 100*time.Millisecond)
		n.Renew()
		time.Sleep(10 * time.Millisecond)
		moved := time.Now()
		info, _ := n.port.Info()
		info.GID[0]++
		n.SetPort(info)
		if v := <-n.delivered; v == nil || v.Asked.Before(moved) {
			t.Errorf("moved at %v: %+v", moved, v)
		}
	})
}

// If it did, an idle node would take all that it holds for expired.
func TestANodeOnAStarvedCPUDoesNotGiveItsMasterUp(t *testing.T) {
	withMaster(t, func(t *testing.T, f *sim.Fabric, _ *scriptedMaster, n node) {
		time.Sleep(voucher.Life)
		delayAnswers(f, 10*time.Millisecond)
		n.stall <- 2 * voucher.Patience
		if n.renew() == nil {
			t.Errorf("%+v", n.Status())
		}
	})
}

func TestAFirstVoucherFollowsOnFromNothing(t *testing.T) {
	withMaster(t, func(t *testing.T, _ *sim.Fabric, m *scriptedMaster, n node) {
		m.set(func() { m.voucher.Now.Incarnation, m.voucher.FirstReading = 2, mad.Digest{1} })
		if v := n.renew(); v.FirstReading != (mad.Digest{1}) {
			t.Errorf("after a restart: %+v", v)
		}
		m.set(func() { m.tamper = func(v mad.Voucher) mad.Message { return v.CheckInMessage(otherKey) } })
		if err := n.SetMaster(voucher.Master{Keys: public(otherKey)}); err != nil {
			t.Fatal(err)
		}
		if v := <-n.delivered; v == nil || !v.Restarted || v.FirstReading != (mad.Digest{}) {
			t.Errorf("once the former key is withdrawn: %+v", v)
		}
	})
}
