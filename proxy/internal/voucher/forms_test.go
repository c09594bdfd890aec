package voucher_test

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/voucher"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

func TestANodeFollowsItsMasterFromOneReleaseToAnother(t *testing.T) {
	withMaster(t, func(t *testing.T, _ *sim.Fabric, m *scriptedMaster, n node) {
		for _, firstForm := range []bool{true, false, true} {
			m.set(func() { m.firstForm = firstForm })
			if n.renew() == nil {
				t.Fatalf("no voucher from a master with the first form %v: %+v", firstForm, n.Status())
			}
			time.Sleep(time.Second)
			m.set(func() { m.requests, m.ignored = nil, 0 })
			n.renew()
			m.set(func() {
				if len(m.requests) != 1 || m.ignored != 0 || m.requests[0].Report.Host != "n0" {
					t.Errorf("with the first form %v, a steady node sent %+v and %d more", firstForm, m.requests, m.ignored)
				}
			})
		}
	})
}

func TestAMasterMaySignWithAnyOfTheKeys(t *testing.T) {
	withMaster(t, func(t *testing.T, _ *sim.Fabric, m *scriptedMaster, n node) {
		m.set(func() { m.tamper = func(v mad.Voucher) mad.Message { return v.CheckInMessage(spareKey) } })
		if v := n.renew(); v == nil || n.Status().Forged != 0 {
			t.Errorf("%+v, %+v", v, n.Status())
		}
	})
}

func TestALongReportIsSentWholeButSeldom(t *testing.T) {
	withMaster(t, func(t *testing.T, _ *sim.Fabric, m *scriptedMaster, n node) {
		problems := slices.Repeat([]string{strings.Repeat("x", 200)}, 4)
		n.report.Store(&mad.NodeReport{Problems: problems})
		m.set(func() { m.requests = nil })
		for range 35 {
			n.renew()
			time.Sleep(time.Second)
		}
		m.set(func() {
			long := slices.DeleteFunc(m.requests, func(c mad.CheckIn) bool { return c.Report == nil })
			if len(long) != 3 || !slices.Equal(long[0].Report.Problems, problems) {
				t.Errorf("reports in 35 s: %+v", long)
			}
		})
	})
}

func TestFetch(t *testing.T) {
	withMaster(t, func(t *testing.T, f *sim.Fabric, m *scriptedMaster, n node) {
		body := bytes.Repeat([]byte("0123456"), 3000)
		digest := mad.DigestOf(body)
		m.set(func() { m.documents[digest], m.documents[mad.Digest{1}] = body, body })
		if _, err := n.Fetch(t.Context(), digest, len(body)-1); err == nil {
			t.Error("a document over the limit passed")
		}
		if _, err := n.Fetch(t.Context(), mad.Digest{1}, len(body)); err == nil || n.Status().Forged != 1 {
			t.Errorf("with the wrong content: %v, %+v", err, n.Status())
		}
		if _, err := n.Fetch(t.Context(), mad.Digest{2}, len(body)); !errors.Is(err, voucher.ErrGone) {
			t.Errorf("with no such document: %v", err)
		}
		f.SetFaults(sim.Faults{Loss: 0.1})
		if got, err := n.Fetch(t.Context(), digest, len(body)); err != nil || !bytes.Equal(got, body) {
			t.Errorf("under loss: %d bytes, %v", len(got), err)
		}
	})
}
