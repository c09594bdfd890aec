package fabric

import (
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/loop"
	"github.com/saproxy/saproxy/proxy/internal/store"
	"github.com/saproxy/saproxy/proxy/internal/subs"
	"github.com/saproxy/saproxy/proxy/internal/voucher"
	"github.com/saproxy/saproxy/proxy/port/sim"
	"github.com/saproxy/saproxy/proxy/sa"
)

// recorder is an engine that always holds something, and notes what it is told.
type recorder struct {
	view     store.View
	changes  []store.Kind
	rechecks int
}

func (r *recorder) SetView(v store.View)       { r.view = v }
func (r *recorder) Invalidate(c store.Change)  { r.changes = append(r.changes, c.Kind) }
func (r *recorder) Recheck(int)                { r.rechecks++ }
func (r *recorder) Tidy() (holding, busy bool) { return true, false }
func (r *recorder) TTL() time.Duration         { return 10 * time.Minute }
func (r *recorder) Woke()                      {}
func (r *recorder) NeedReports(bool)           {}
func (r *recorder) IsAgent() bool              { return true }
func (r *recorder) TTLs() store.TTLs {
	return store.TTLs{Long: 10 * time.Minute, Short: time.Minute, ServeStale: 10 * time.Minute}
}

type fixture struct {
	*Monitor
	*sim.Fabric
	told *recorder
	t    *testing.T
}

func withMonitor(t *testing.T, fabric sim.Config, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{Fabric: sim.New(fabric), told: &recorder{}, t: t}
		defer f.Fabric.Close()
		p, l := f.Fabric.Port(0), loop.New()
		client, err := sa.New(p, sa.DefaultConfig())
		if err != nil {
			t.Fatal(err)
		}
		defer client.Close()
		manager := subs.New(subs.Config{SA: client, Changed: func() { l.Do(f.FollowSubscriptions) }})
		f.Monitor = New(Config{Heartbeat: 10 * time.Second}, f.told, p, loop.SA{Loop: l, Client: client}, manager, loop.NewLog(slog.New(slog.DiscardHandler)))
		manager.Enable(true)
		defer manager.Enable(false)
		defer l.Do(l.Close)
		f.Monitor.Port.Read()
		test(t, f)
	})
}

// step runs do under the lock, lets time pass, and checks the changes and the cover since.
func (f *fixture) step(do func(), wait time.Duration, cover store.Cover, changes ...store.Kind) {
	f.t.Helper()
	f.loop.Do(do)
	time.Sleep(wait)
	synctest.Wait()
	f.loop.Do(func() {
		if f.told.view.Cover != cover || !slices.Equal(f.told.changes, changes) {
			f.t.Errorf("cover %d after changes %v, want %d after %v", f.told.view.Cover, f.told.changes, cover, changes)
		}
		f.told.changes = nil
	})
}

func nothing() {}

func TestAloneItSubscribesAndNoticesARestart(t *testing.T) {
	withMonitor(t, sim.Config{}, func(t *testing.T, f *fixture) {
		f.step(nothing, time.Hour, store.NoCover)
		f.step(func() { f.Wake(false) }, time.Minute, store.Notices, store.Everything, store.Everything) // subscribed, and QoS is off
		f.RestartSM(false)
		f.step(nothing, 13*time.Second, store.Notices, store.Everything, store.Everything, store.Everything)
		f.step(f.Sleep, 0, store.NoCover, store.Everything)
		if n := f.Stats().Subscriptions; n != 0 {
			t.Errorf("asleep, it has %d subscriptions", n)
		}
	})
}

func TestAMasterStandsInForTheSubscriptionAndTheHeartbeat(t *testing.T) {
	withMonitor(t, sim.Config{}, func(t *testing.T, f *fixture) {
		renewals := 0
		classes, err := mad.NewClasses([]mad.ClassRange{{}}, []mad.ClassRange{{}})
		if err != nil {
			t.Fatal(err)
		}
		vouch := func(word voucher.Voucher) func() {
			return func() {
				word.Asked, word.QoSKnown, word.QoS, word.FullCoverage, word.Classes = time.Now(), true, true, true, classes
				f.TakeVoucher(&word)
			}
		}
		wantUse := func(want bool, wantRenewals int) func() {
			return func() {
				if got := f.Vouched(f.loop.Now()); got != want || renewals != wantRenewals {
					t.Errorf("may serve: %v, after %d renewals", got, renewals)
				}
			}
		}
		f.step(func() { f.SetMaster(func() { renewals++ }) }, 0, store.NoCover)
		f.step(wantUse(false, 1), 0, store.NoCover)
		f.step(vouch(voucher.Voucher{Restarted: true}), 0, store.FullCover, store.Everything, store.Everything)
		f.step(func() { f.Wake(true) }, voucher.RenewAfter-1, store.FullCover)
		f.step(wantUse(true, 1), 1, store.FullCover)
		f.step(wantUse(true, 2), voucher.Life-voucher.RenewAfter, store.FullCover)
		f.step(wantUse(false, 3), time.Hour, store.FullCover)
		if n := f.Stats().Transactions(); n != 0 || f.told.rechecks != 0 {
			t.Errorf("%d queries and %d rechecks under a master", n, f.told.rechecks)
		}
		f.step(vouch(voucher.Voucher{Changed: true, GUIDs: []mad.GUID{7}}), 0, store.FullCover, store.LIDs, store.PortArrived)

		f.step(func() {
			f.TakeVoucher(&voucher.Voucher{Asked: time.Now().Add(-voucher.Life), QoSKnown: true, QoS: true, FullCoverage: true, Classes: classes})
			if !f.AwaitsVoucher(f.loop.Now()) {
				t.Error("a voucher that took its whole life to come lets the node serve")
			}
		}, 0, store.FullCover)
		f.step(vouch(voucher.Voucher{}), 0, store.FullCover)

		f.step(func() { f.startOver(store.CausePortState) }, 0, store.FullCover, store.Everything)
		f.step(wantUse(false, 4), 0, store.FullCover) // the voucher was for the former SM
		f.step(vouch(voucher.Voucher{}), 0, store.FullCover, store.Everything)

		f.SetQoS(true)
		f.step(func() { f.TakeVoucher(nil) }, time.Second, store.Notices, store.Lapsed, store.Subscribed)
		f.step(wantUse(true, 5), time.Minute, store.Notices)
		if f.told.view.Classes != nil || f.told.view.LapsedClasses != classes {
			t.Error("the classes outlive the master")
		}
		f.step(func() { f.told.rechecks = 0 }, 0, store.Notices)
		f.step(vouch(voucher.Voucher{Recheck: true}), time.Second, store.FullCover, store.Resumed)
		if f.told.rechecks != 1 {
			t.Errorf("%d rechecks at the master's word", f.told.rechecks)
		}
		if n := f.Stats().Subscriptions; n != 0 {
			t.Errorf("%d subscriptions once the master is back", n)
		}
	})
}

func TestTheFabricIsSizedToWithinHalf(t *testing.T) {
	for _, nodes := range []int{20, 600, 5000} {
		withMonitor(t, sim.Config{Nodes: nodes}, func(t *testing.T, f *fixture) {
			f.SetLID(1, 40000)
			f.step(func() {
				f.Budget = Budget{}
				f.Budget.Saw(40000, 0)
				f.Budget.Saw(12, 0)
				f.Size.Measure(firstRung, nothing)
			}, time.Second, store.NoCover)
			if ports, cost := f.Budget.Ports(), f.Stats().Transactions(); ports < nodes/2 || ports > nodes || cost > 6 {
				t.Errorf("%d nodes are taken for %d, by %d queries", nodes, ports, cost)
			}
		})
	}
}
