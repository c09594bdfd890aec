package shadow

import (
	"bytes"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/simmaster"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

var histories = flag.Uint64("histories", 3, "how many seeded histories to play in each setting")

const (
	nodes = 24
	steps = 30
)

// A setting is a way to run the engine. Its timers have jitter, which no seed fixes. So its
// pauses are such that a timer has either surely run, or surely not.
type setting struct {
	name   string
	engine func(*proxy.Config)
	master bool
	pauses []time.Duration
}

var settings = []setting{
	{name: "expiry and renewal", pauses: []time.Duration{3 * time.Second, 70 * time.Second, 4 * time.Minute}, engine: func(c *proxy.Config) {
		c.Replica.Mode, c.Notices.Heartbeat, c.Notices.LinkChanges, c.Cache.Entries = proxy.ReplicaOff, 1000*time.Hour, false, 30
	}},
	{name: "tables and heartbeats", pauses: []time.Duration{10 * time.Minute}, engine: func(c *proxy.Config) {
		c.Cache.TTL, c.Replica.Sweep = 1000*time.Hour, 1000*time.Hour
	}},
	// The odd milliseconds keep a step from the very instant at which the master polls.
	{name: "under a master", master: true, pauses: []time.Duration{20*time.Second + 7*time.Millisecond}, engine: func(*proxy.Config) {}},
}

// tally is what became of a history's queries.
type tally struct {
	Queries, Hits, Wrong, Denied uint64
	Differences                  uint64 // that the cache found by itself
}

func TestTheShadowCountsWhatARealEngineDoes(t *testing.T) {
	for _, s := range settings {
		t.Run(s.name, func(t *testing.T) {
			var all tally
			var saved, predicted float64
			for seed := range *histories {
				real, status, cached := play(t, s, seed, false)
				real.Hits, real.Denied, real.Differences = status.Hits, status.Denied, status.Differences

				clients, status, _ := play(t, s, seed, true)
				if clients.Wrong > 0 || status.Hits > 0 {
					t.Errorf("seed %d: in shadow mode, clients got %d wrong answers and %d hits", seed, clients.Wrong, status.Hits)
				}
				shadow := status.Shadow
				if got := (tally{shadow.Queries, shadow.WouldHit, shadow.WouldDiffer, shadow.WouldDeny, status.Differences}); got != real {
					t.Errorf("seed %d: the shadow counts %+v, and the real engine had %+v", seed, got, real)
				}
				all = tally{all.Queries + real.Queries, all.Hits + real.Hits, all.Wrong + real.Wrong, all.Denied + real.Denied, all.Differences + real.Differences}
				saved, predicted = saved+saTime(real.Queries-real.Denied, real.Queries-real.Denied)-cached, predicted+shadow.SavedSeconds
			}
			t.Logf("%+v; the SA was saved %.1f ms, and the shadow says %.1f", all, 1000*saved, 1000*predicted)
			if all.Hits == 0 || all.Wrong == 0 || all.Denied == 0 {
				t.Errorf("the histories prove too little: %+v", all)
			}
			if direct := saTime(all.Queries, all.Queries); math.Abs(saved-predicted) > max(direct, -saved)/20 {
				t.Errorf("of the SA's %.4f s the engine saved %.4f, and the shadow says %.4f", direct, saved, predicted)
			}
		})
	}
}

func TestTheMasterLearnsTheNodesCounts(t *testing.T) {
	for _, inShadow := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, setting{master: true, engine: func(*proxy.Config) {}}, 1, inShadow)
			w.burst(60)
			w.fabric.SetQoS(true, sim.QoSRule{SL: 7}) // with no edit and no sweep
			w.burst(60)
			if err := w.engine.Verify(t.Context(), proxy.Selection{}, false, func(proxy.Verified) {}); err != nil {
				t.Fatal(err)
			}
			time.Sleep(2 * time.Minute)

			s, fleet := w.engine.Status(), w.master.Status()
			got := fleet.Nodes[0].Evidence
			if got.Denied != s.Denied || fleet.Denied != s.Denied || got.Denying == inShadow || got.Comparisons != s.Comparisons || got.Differences != s.Differences || got.Differences == 0 {
				t.Errorf("the master has %+v, and the node %d denied, %d comparisons and %d differences", got, s.Denied, s.Comparisons, s.Differences)
			}
			if inShadow {
				want := *s.Shadow
				want.Since, want.Compared, want.Latest = time.Time{}, 0, nil // which stay on the node
				if diff := cmp.Diff(&want, got.Shadow, cmpopts.EquateApprox(0, 1e-6)); diff != "" || want.WouldDiffer == 0 || want.WouldDeny == 0 {
					t.Errorf("the shadow counts %+v, and the master: %s", want, diff)
				}
			}
			if time.Sleep(5 * time.Minute); w.master.Status().Nodes[0].Denying {
				t.Error("the node counts as denying for good")
			}
		})
	}
}

// saTime returns the seconds that so many queries and records take OpenSM with QoS on.
func saTime(queries, records uint64) float64 {
	cost := sim.DefaultConfig()
	return float64(queries)*cost.TransactionCost.Seconds() + float64(records)*cost.QoSRecordCost.Seconds()
}

// play returns what the clients got, the engine's status, and the SA's time for the engine's queries.
func play(t *testing.T, s setting, seed uint64, shadow bool) (got tally, status proxy.Status, saSeconds float64) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, s, seed, shadow)
		for range steps {
			w.step()
		}
		got, status = w.got, w.engine.Status()
	})
	return got, status, saTime(status.SA.Sent, status.SA.Records)
}

type world struct {
	t       *testing.T
	setting setting
	rand    *rand.Rand
	fabric  *sim.Fabric
	site    *simmaster.Site
	master  *master.Master // if the setting has one
	engine  *proxy.Engine
	edits   int
	got     tally
}

const deniedPort = 666

func qosPolicy(sl int) (string, sim.QoSRule) {
	return fmt.Sprintf("qos-ulps\ndefault : %d\nend-qos-ulps\n", sl), sim.QoSRule{SL: mad.SL(sl)}
}

func newWorld(t *testing.T, s setting, seed uint64, shadow bool) *world {
	w := &world{t: t, setting: s, rand: rand.New(rand.NewPCG(seed, 0)), fabric: sim.New(sim.Config{Nodes: nodes, Seed: seed, Switches: true})}
	t.Cleanup(func() { w.fabric.Close() })
	text, rule := qosPolicy(0)
	w.site = simmaster.New(w.fabric, text, rule)
	cfg := proxy.DefaultConfig()
	s.engine(&cfg)
	cfg.Cache.Shadow = shadow
	denied := mad.TCPService(deniedPort)
	cfg.Policy, _ = policy.NewRules(policy.Rule{Action: policy.Deny, Match: policy.Match{ServiceIDs: []policy.Range[mad.ServiceID]{{First: denied, Last: denied}}}})
	var err error
	if s.master {
		if w.master, err = w.site.Start(w.fabric.SM()); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { w.master.Close() })
		time.Sleep(time.Minute)
		cfg.Master = &proxy.MasterConfig{PublicKey: w.site.PublicKey}
	}
	if w.engine, err = proxy.New(w.fabric.Port(0), cfg); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { w.engine.Close() })
	time.Sleep(time.Minute + 7*time.Millisecond)
	return w
}

// step changes the fabric or not, has clients ask at once, and lets time pass.
func (w *world) step() {
	switch peer := 1 + w.rand.IntN(nodes-1); w.rand.IntN(8) {
	case 0:
		w.fabric.Down(peer)
	case 1:
		w.fabric.Down(peer)
		time.Sleep(time.Microsecond)
		w.fabric.UpWithNewLID(peer)
	case 2: // which no notice announces
		w.edits++
		text, rule := qosPolicy(w.edits % 16)
		w.site.EditPolicy(text, rule)
		w.fabric.Sweep()
	}
	time.Sleep(time.Microsecond)
	// Never so few that the node is idle for long enough to check in, which it does at a random time.
	w.burst(5 + w.rand.IntN(20))
	time.Sleep(w.setting.pauses[w.rand.IntN(len(w.setting.pauses))])
}

func (w *world) burst(queries int) {
	for range queries {
		w.ask()
		time.Sleep(time.Nanosecond) // for whatever the query has set off
	}
}

func (w *world) ask() {
	shapes := policy.KernelShapes()
	shape := shapes[w.rand.IntN(len(shapes))]
	path := mad.PathRecord{SGID: w.fabric.GID(0), DGID: w.fabric.GID(1 + w.rand.IntN(1+w.rand.IntN(nodes-1))), Reversible: true, NumbPath: 1, PKey: mad.DefaultPKey}
	if shape.Mask.Has(mad.PathServiceID) {
		path.ServiceID = mad.TCPService([]uint16{988, 988, 988, 988, 988, 988, 4420, deniedPort}[w.rand.IntN(8)])
	}
	req := mad.NewRequest(mad.Get, mad.AttrPathRecord, shape.Mask, path.Append(nil))
	truth := w.fabric.Answer(0, req)
	resp, err := w.engine.Ask(w.t.Context(), shape.Client, req)
	if err != nil {
		w.t.Fatal(err)
	}
	w.got.Queries++
	same := resp.Status() == truth.Status() && slices.EqualFunc(slices.Collect(resp.Records()), slices.Collect(truth.Records()), bytes.Equal)
	if denied := resp.Status() == mad.StatusDenied && w.engine.Status().Shadow == nil; !same && !denied {
		w.got.Wrong++
	}
}
