package subs

import (
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/sim"
	"github.com/saproxy/saproxy/proxy/sa"
)

type fixture struct {
	*Manager
	fabric *sim.Fabric
	client *sa.Client
	t      *testing.T

	mu       sync.Mutex
	statuses []mad.Status // of the responses to Inform
	reports  []port.Addr
}

func withManager(t *testing.T, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{fabric: sim.New(sim.Config{}), t: t}
		defer f.fabric.Close()
		var err error
		if f.client, err = sa.New(f.fabric.Port(0), sa.DefaultConfig()); err != nil {
			t.Fatal(err)
		}
		defer f.client.Close()
		f.Manager = New(Config{SA: f.client, Changed: func() {}, Send: func(_ mad.Message, to port.Addr, _ time.Duration) {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.reports = append(f.reports, to)
		}})
		f.Enable(true)
		test(t, f)
		<-f.Enable(false)
		f.Close()
		f.wantAtSA(0)
	})
}

func (f *fixture) inform(from port.Addr, local, subscribe bool) {
	info := trapFilter(true, mad.TrapPortDown)
	info.Subscribe, info.QPN = subscribe, from.QP
	respond := func(resp mad.Message) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.statuses = append(f.statuses, resp.Status())
	}
	if resp, _ := f.Inform(mad.NewRequest(mad.Set, mad.AttrInformInfo, 0, info.Append(nil)), from, local, respond); resp != nil {
		respond(resp)
	}
}

func (f *fixture) wantAtSA(want int) {
	f.t.Helper()
	synctest.Wait()
	if got := f.fabric.Stats().Subscriptions; got != want {
		f.t.Errorf("the SA holds %d subscriptions, want %d", got, want)
	}
}

func TestASubscriptionLastsWhileAnyoneWantsIt(t *testing.T) {
	withManager(t, func(t *testing.T, f *fixture) {
		client := port.Addr{QP: 9}
		f.Want(mad.TrapPortDown, true)
		f.inform(client, true, true)
		f.wantAtSA(1)
		f.Want(mad.TrapPortDown, false)
		f.wantAtSA(1)
		f.inform(client, true, false)
		f.wantAtSA(0)
	})
}

func TestEveryRequestIsAnsweredInAnyOrder(t *testing.T) {
	for pattern := range 1 << 5 {
		withManager(t, func(t *testing.T, f *fixture) {
			client := port.Addr{QP: 9}
			f.inform(client, true, true)
			f.wantAtSA(1)
			f.fabric.SetFaults(sim.Faults{Latency: 100 * time.Millisecond})
			for i := range 5 {
				f.inform(client, true, pattern>>i&1 == 1)
			}
			time.Sleep(time.Second)
			f.wantAtSA(pattern >> 4)
			f.mu.Lock()
			defer f.mu.Unlock()
			if len(f.statuses) != 6 {
				t.Errorf("pattern %05b: %d of 6 requests were answered", pattern, len(f.statuses))
			}
		})
	}
}

func TestAFailedSubscriptionIsTriedAgain(t *testing.T) {
	withManager(t, func(t *testing.T, f *fixture) {
		f.fabric.SetFaults(sim.Faults{Silent: true})
		f.Want(mad.TrapPortUp, true)
		time.Sleep(time.Hour)
		if held, pending := f.Holds(mad.TrapPortUp); held || pending || f.fabric.Stats().Transactions() > 3*70 {
			t.Errorf("held %v, pending %v, after %d queries", held, pending, f.fabric.Stats().Transactions())
		}
		f.fabric.SetFaults(sim.Faults{})
		time.Sleep(2 * lastRetry)
		f.wantAtSA(1)
	})
}

func TestFunctionsOfOneAdapterAreSubscribersOfTheirOwn(t *testing.T) {
	withManager(t, func(t *testing.T, f *fixture) {
		for guid := range mad.GUID(2) {
			f.inform(port.Addr{LID: 5, QP: 1, GRH: port.GRH{Present: true, GID: mad.NewGID(mad.DefaultPrefix, 1+guid)}}, false, true)
		}
		f.wantAtSA(1)
		notice := mad.Notice{Generic: true, Trap: mad.TrapPortDown}
		if !f.Report(1, notice) || f.Report(1, notice) {
			t.Error("a Report and its retry are not told apart")
		}
		f.mu.Lock()
		defer f.mu.Unlock()
		if len(f.reports) != 2 || f.reports[0].GRH == f.reports[1].GRH {
			t.Errorf("Reports went to %+v", f.reports)
		}
	})
}

func TestAnAuditTellsALossFromARefusalAndRenewalsMendIt(t *testing.T) {
	withManager(t, func(t *testing.T, f *fixture) {
		var findings []Finding
		ask := func(req mad.Message) sa.Reply {
			resp, err := f.client.Do(t.Context(), req)
			if err != nil {
				t.Fatal(err)
			}
			return sa.Reply{Message: resp}
		}
		audit := func() {
			req, judge := f.Audit(f.fabric.GID(0))
			findings = append(findings, judge(ask(req)))
		}
		f.Want(mad.TrapPortUp, true)
		f.wantAtSA(1)
		audit()
		f.fabric.RestartSM(false)
		audit()
		for _, req := range f.Renewals() {
			ask(req)
		}
		audit()
		f.fabric.SetFaults(sim.Faults{Trust: sim.TrustOrRefuse})
		audit()
		if want := []Finding{Intact, Missing, Intact, Refused}; !slices.Equal(findings, want) {
			t.Errorf("found %v, want %v", findings, want)
		}
	})
}

func TestAnSAThatStaysBusyGetsOneTryForEachBackoff(t *testing.T) {
	withManager(t, func(t *testing.T, f *fixture) {
		f.fabric.SetFaults(sim.Faults{Busy: true})
		f.Want(mad.TrapPortDown, true)
		time.Sleep(30 * time.Second)
		// The first request has its retries. The backoffs last at least 0.5, 1, 2, 4 and 8 s.
		if tries := f.fabric.Stats().Transactions(); tries > 3+5 {
			t.Errorf("%d tries", tries)
		}
		f.fabric.SetFaults(sim.Faults{})
		time.Sleep(2 * lastRetry)
		f.wantAtSA(1)
	})
}
