package master_test

import (
	"strings"
	"testing"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

const lustre, other = 0x10603dc, 0x1060400

func policyFor(id string) string {
	return "qos-ulps\ndefault : 0\nany, service-id " + id + " : 1\nend-qos-ulps\n"
}

var (
	lustreRule, otherRule = sim.QoSRule{FirstID: lustre, SL: 1}, sim.QoSRule{FirstID: other, SL: 1}
	withQoS               = setup{policy: policyFor("0x10603dc"), rules: []sim.QoSRule{lustreRule}}
)

// with returns s with something done before the master starts.
func (s setup) with(prepare func(*world, *master.Config)) setup {
	s.prepare = prepare
	return s
}

// configured has OpenSM start with these lines in its configuration.
func (s setup) configured(lines string) setup {
	return s.with(func(w *world, _ *master.Config) { w.site.EditConfig(lines); w.site.Restart() })
}

// flushesIn returns how often nodes drop everything while the SM sweeps every 10 s.
func (w *world) flushesIn(d time.Duration) uint64 {
	before := w.master.Status().Changes.Everything
	for range d / (10 * time.Second) {
		w.Sweep()
		time.Sleep(10 * time.Second)
	}
	return w.master.Status().Changes.Everything - before
}

// apart reports for each ServiceID whether the voucher's classes tell it from an ordinary one.
func (w *world) apart(v mad.Voucher, ids ...mad.ServiceID) (apart [2]bool) {
	w.Helper()
	if v.Classes == (mad.Digest{}) {
		w.Fatalf("no classes: %+v", w.master.Status())
	}
	for i, c := 0, w.client.classes(v); i < len(ids); i++ {
		apart[i] = c.ServiceID(ids[i]) != c.ServiceID(5)
	}
	return apart
}

func TestAnEditIsPendingUntilTheSAShowsIt(t *testing.T) {
	for name, pause := range map[string]time.Duration{"a later sweep": 3 * quietBound, "a SIGHUP at once": 0} {
		t.Run(name, func(t *testing.T) {
			run(t, withQoS, func(w *world) {
				w.site.SetDumps(false)
				w.site.EditPolicy(policyFor("0x1060400"), otherRule)
				if v := w.after(pause); pause > 0 && (v.Everything || !v.FullCoverage || w.apart(v, lustre, other) != [2]bool{true, true}) {
					w.Errorf("before the sweep: %+v", v)
				}
				w.Down(7)
				v, s := w.after(sweepBound), w.master.Status()
				if s.Changes.Everything != 1 || !v.FullCoverage || w.apart(v, lustre, other) != [2]bool{false, true} || s.EditPending != "" {
					w.Errorf("after the sweep: %+v", s)
				}
				if n := w.flushesIn(quietBound); n > 0 {
					w.Errorf("%d more flushes", n)
				}
			})
		})
	}
}

func TestAnEditThatASweepDoesNotLoadStaysPending(t *testing.T) {
	run(t, withQoS, func(w *world) {
		w.site.SetDumps(false)
		w.site.EditPolicy(policyFor("0x1060400"), lustreRule)
		if n := w.flushesIn(3 * quietBound); n != 1 || !w.after(0).FullCoverage || w.master.Status().EditPending == "" {
			w.Errorf("%d flushes: %+v", n, w.master.Status())
		}
		w.SetQoS(true, otherRule) // as by a reroute on the console
		if v, s := w.after(quietBound), w.master.Status(); !v.Everything || s.EditPending != "" || s.Contrary != 0 {
			w.Errorf("%+v", s)
		}
	})
}

func TestEditsThatNoWitnessCanTellStopFlushingWhileEachSweepFails(t *testing.T) {
	for name, c := range map[string]struct {
		setup
		edit    func(*world)
		partial bool
	}{
		"the configuration":     {withQoS, func(w *world) { w.site.EditConfig("enable_quirks TRUE") }, false},
		"a rule for no port":    {withQoS, func(w *world) { w.site.EditPolicy(policyFor("0x10603dc : 1\nany, target-port-guid 5"), lustreRule) }, true},
		"partitions, if unseen": {setups["cut tables"], func(w *world) { w.site.EditPartitions(func() {}) }, true},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, c.setup, func(w *world) {
				w.site.SetDumps(false)
				c.edit(w)
				if n := w.flushesIn(3 * quietBound); n != 3 || w.after(0).FullCoverage == c.partial {
					w.Errorf("%d flushes: %+v", n, w.master.Status())
				}
			})
		})
	}
}

func TestAConsoleCanLoadWhatNoWitnessTells(t *testing.T) {
	run(t, withQoS.configured("console local"), func(w *world) {
		w.site.EditPolicy(policyFor("0x10603dc : 1\nany, target-port-guid 5"), lustreRule)
		if v := w.after(sweepBound); v.FullCoverage {
			w.Errorf("before the sweep: %+v", v)
		}
		if n := w.flushesIn(quietBound); n != 1 || !w.after(0).FullCoverage {
			w.Errorf("%d flushes: %+v", n, w.master.Status())
		}
	})
}

func TestAnEditOfThePartitionsDropsOnlyThePortsThatItMoves(t *testing.T) {
	run(t, setup{}, func(w *world) {
		w.site.EditPartitions(func() { w.SetPKeys(7, mad.DefaultPKey, 0x8001) })
		w.Sweep()
		w.names(w.after(sweepBound), 0, w.LID(7))
	})
	run(t, setups["cut tables"], func(w *world) {
		w.site.EditPartitions(func() { w.SetPKeys(7, mad.DefaultPKey, 0x8001) })
		w.Sweep()
		if v, s := w.after(sweepBound), w.master.Status(); !v.Everything || !strings.Contains(s.Changes.Reason, "partitions.conf") {
			w.Errorf("with cut tables: %+v, %+v", v, s.Changes)
		}
	})
}

// No witness tells a rejected policy from another, so the order of the edit and the sweep must.
func TestOneSIGHUPSettlesAMendedPolicy(t *testing.T) {
	run(t, setup{policy: "oops\n"}, func(w *world) {
		w.site.EditPolicy(policyFor("0x10603dc"), lustreRule)
		for w.master.Status().EditPending == "" {
			time.Sleep(time.Millisecond)
		}
		w.Sweep()
		w.apart(w.after(sweepBound), lustre)
	})
}

func TestKeysStayExactWhileTheLoadedPolicyWasNeverSeen(t *testing.T) {
	run(t, withQoS.with(func(w *world, _ *master.Config) { w.site.EditPolicy(policyFor("0x1060400"), otherRule) }), func(w *world) {
		if v, s := w.after(0), w.master.Status(); !v.FullCoverage || v.Classes != (mad.Digest{}) || !strings.Contains(s.NoClasses, "SIGHUP") {
			w.Errorf("%+v", s)
		}
		if n := w.flushesIn(quietBound); n != 2 || w.apart(w.after(0), lustre, other) != [2]bool{false, true} {
			w.Errorf("%d flushes: %+v", n, w.master.Status())
		}
	})
}

func TestClassesThatAProbeDisprovedStayWithdrawn(t *testing.T) {
	run(t, withQoS, func(w *world) {
		// The file lacks this range, and most samples miss it.
		w.SetQoS(true, lustreRule, sim.QoSRule{FirstID: mad.TCPService(30000), LastID: mad.TCPService(33000), SL: 2})
		for w.after(quietBound).Classes != (mad.Digest{}) {
		}
		if s := w.master.Status(); s.Changes.Everything != 1 || !strings.Contains(s.NoClasses, "otherwise than ServiceID") {
			w.Errorf("%+v", s)
		}
		for range 10 {
			if v := w.after(quietBound); v.Classes != (mad.Digest{}) {
				w.Fatalf("they are back: %+v", v)
			}
		}
		w.SetQoS(true, lustreRule)
		w.apart(w.after(quietBound), lustre)
	})
}

func TestTheDigestOfAReading(t *testing.T) {
	for name, c := range map[string]struct {
		before, meanwhile func(*world)
		same              bool
	}{
		"nothing":       {meanwhile: func(w *world) { w.Sweep() }, same: true},
		"a past reboot": {before: func(w *world) { w.Down(7); time.Sleep(sweepBound); w.UpWithNewLID(7) }, same: true},
		"a LID":         {meanwhile: func(w *world) { w.SetLID(7, 999) }},
		"a partition":   {meanwhile: func(w *world) { w.SetPKeys(7, mad.DefaultPKey, 0x8001) }},
		"an alias":      {meanwhile: func(w *world) { w.SetAlias(7, 1, 0xabc) }},
		"a rate":        {meanwhile: func(w *world) { w.SetLink(sim.Link{MTU: 3}, 7) }},
		"the policy":    {meanwhile: func(w *world) { w.site.EditPolicy(policyFor("5")) }},
		"a pending edit is loaded": {
			before: func(w *world) { w.site.EditPolicy(policyFor("0x1060400"), otherRule) }, meanwhile: func(w *world) { w.Sweep() },
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, withQoS, func(w *world) {
				if c.before != nil {
					c.before(w)
				}
				last := w.reading(quietBound).Reading
				w.master.Close()
				if c.meanwhile != nil {
					c.meanwhile(w)
				}
				time.Sleep(sweepBound)
				w.master, _ = w.site.Start(w.SM())
				if v := w.reading(sweepBound); v.FirstReading == (mad.Digest{}) || (v.FirstReading == last) != c.same || v.Everything || len(v.LIDs) > 0 {
					w.Errorf("the last reading was %x: %+v", last, v)
				}
			})
		})
	}
}
