package master_test

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

// A node takes up to a second to fetch a voucher, so the master has these for its part.
const (
	noticeBound = 500 * time.Millisecond
	sweepBound  = 4 * time.Second
	quietBound  = time.Minute
)

// setups are the ways in which a master may be placed.
var setups = map[string]setup{
	"on the SM's host": {},
	"with an LMC":      {lmc: 2},
	"on another host":  {remote: true},
	"cut tables":       {faults: sim.Faults{Tables: sim.TablesCut}},
	"hardened SA":      {faults: sim.Faults{Trust: sim.TrustOrDrop}, remote: true},
}

// names checks that a voucher names the LIDs of these ports, and nothing more.
func (w *world) names(v mad.Voucher, lmc uint8, lids ...mad.LID) {
	w.Helper()
	var got, want []mad.LID
	for _, r := range v.LIDs {
		for lid := r.First; lid <= r.Last; lid++ {
			got = append(got, lid)
		}
	}
	for _, lid := range lids {
		for i := range mad.LID(1) << lmc {
			want = append(want, lid+i)
		}
	}
	slices.Sort(want)
	if !slices.Equal(got, want) || v.Everything || v.Recheck && v.FullCoverage || len(v.GUIDs) > 0 {
		w.Errorf("want LIDs %v named, got %+v\nthe master: %+v", want, v, w.master.Status())
	}
}

func TestCoverage(t *testing.T) {
	for name, s := range setups {
		t.Run(name, func(t *testing.T) {
			run(t, s, func(w *world) {
				v := w.after(3 * quietBound)
				if status := w.master.Status(); len(status.Fixes) != len(status.Limits) || slices.Contains(slices.Collect(maps.Values(status.Fixes)), "") {
					w.Errorf("a limit has no fix: %+v", status)
				}
				if full := !s.remote && s.faults == (sim.Faults{}); v.FullCoverage != full || v.Now != v.Since || v.Ports < 50 || v.SM != w.GID(w.SM()).GUID() {
					w.Errorf("after quiet minutes: %+v\nthe master: %+v", v, w.master.Status())
				}
			})
		})
	}
}

func TestARebootNamesOnlyThatPort(t *testing.T) {
	for name, s := range setups {
		t.Run(name, func(t *testing.T) {
			run(t, s, func(w *world) {
				old := w.LID(7)
				w.Down(7)
				w.names(w.after(100*time.Millisecond), s.lmc, old)
				w.names(w.after(2*quietBound), s.lmc, old) // again, when the sweep has ended
				w.UpWithNewLID(7)
				w.names(w.after(noticeBound), s.lmc, old, w.LID(7))
				w.after(2 * quietBound)
				w.Down(7)
				w.names(w.after(2*quietBound), s.lmc, w.LID(7))
			})
		})
	}
}

// A node may have fetched the LID that the port had in between, which no reading shows.
func TestALIDChangeWithoutANoticeDropsEverything(t *testing.T) {
	for name, s := range setups {
		t.Run(name, func(t *testing.T) {
			run(t, s, func(w *world) {
				bound := sweepBound
				if s.faults.Trust != 0 { // it shows no sweep
					bound = quietBound
				}
				w.SetLID(7, 20000)
				w.SetLID(7, 20008)
				w.Sweep()
				if v := w.after(bound); !v.Everything {
					w.Errorf("only %v were named", v.LIDs)
				}
				if n := w.flushesIn(quietBound); n != 0 {
					w.Errorf("nodes dropped everything %d more times", n)
				}
			})
		})
	}
}

// The master may start when a sweep has too few SMPs left to show. An alias stands for its last changes.
func TestTheFirstReadingIsRepeated(t *testing.T) {
	run(t, setup{remote: true}, func(w *world) {
		w.master.Close()
		w.master, _ = w.site.Start(1)
		w.after(200 * time.Millisecond)
		if w.master.Status().Ports == 0 {
			w.Fatal("the first reading has not ended")
		}
		w.SetAlias(7, 1, 0xabc)
		w.names(w.after(sweepBound), 0, w.LID(7))
	})
}

func TestChangesOfOnePort(t *testing.T) {
	for name, c := range map[string]struct {
		setup
		change func(*world)
		bound  time.Duration
	}{
		"alias":                    {setup{}, func(w *world) { w.SetAlias(7, 1, 0xabc) }, quietBound},
		"alias, cut tables":        {setups["cut tables"], func(w *world) { w.SetAlias(7, 1, 0xabc) }, quietBound},
		"rate":                     {setup{}, func(w *world) { w.FlapLink(sim.Link{MTU: 3}, 7) }, sweepBound},
		"partitions, with no edit": {setup{}, func(w *world) { w.SetPKeys(7, mad.DefaultPKey, 0x8001) }, sweepBound},
		"description":              {setup{}, func(w *world) { w.NotifyPortChanged(7) }, noticeBound},
		"lost notices": {setup{}, func(w *world) {
			w.SetFilter(func(p sim.Packet) sim.Fate { return sim.Fate{Drop: p.MAD.Method() == mad.Report} })
			w.Down(7)
		}, sweepBound},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, c.setup, func(w *world) {
				c.change(w)
				w.names(w.after(c.bound), 0, w.LID(7))
			})
		})
	}
}

func TestASweepAloneChangesNothing(t *testing.T) {
	for name, s := range setups {
		t.Run(name, func(t *testing.T) {
			run(t, s, func(w *world) {
				w.Sweep()
				v := w.after(quietBound)
				w.names(v, 0)
				if seen := s.faults.Trust == 0; v.Recheck != (seen && !v.FullCoverage) {
					w.Errorf("%+v", v)
				}
			})
		})
	}
}

func TestAStandbysMasterComparesPartitionsAndTakesOver(t *testing.T) {
	run(t, setup{}, func(w *world) {
		standby := w.SM() + 1
		m, err := w.site.Start(standby)
		if err != nil {
			w.Fatal(err)
		}
		defer m.Close()
		first := w.client
		w.client = newClient(w, w.Port(2), w.LID(standby), w.site.PublicKey)
		if v := w.after(sweepBound); v.FullCoverage || !m.Status().Standby || w.master.Status().Standby {
			w.Fatalf("%+v", m.Status())
		}
		w.SetPKeys(7, mad.DefaultPKey, 0x8001)
		w.names(w.after(sweepBound), 0, w.LID(7))

		w.Failover()
		if v := w.after(sweepBound); !v.Everything || !v.FullCoverage || v.SM != w.GID(standby).GUID() || m.Status().Standby || m.Status().SMHost == "" {
			w.Errorf("the new SM's master: %+v, %+v", v, m.Status())
		}
		if v := first.voucher(); !v.Everything || v.FullCoverage {
			w.Errorf("the old SM's master: %+v", v)
		}
	})
}

func TestAnSMRestart(t *testing.T) {
	run(t, setup{}, func(w *world) {
		w.Sweep()
		w.after(time.Minute)
		w.RestartSM(false)
		if v := w.after(sweepBound); !v.Everything || !v.FullCoverage {
			w.Errorf("%+v", v)
		}
		w.Down(7)
		w.names(w.after(100*time.Millisecond), 0, w.LID(7)) // so it has subscribed again
	})
}

func TestNoVoucherWithoutTheSA(t *testing.T) {
	run(t, setup{}, func(w *world) {
		w.SetFaults(sim.Faults{Silent: true})
		w.after(5 * time.Second) // OpenSM may be routing
		time.Sleep(6 * time.Second)
		if reply := w.client.exchange(mad.VoucherRequest{}.Message()); reply.Status() != mad.StatusBusy || w.master.Status().Watching {
			w.Errorf("status %v", reply.Status())
		}
		w.SetLink(sim.Link{MTU: 3}, 7)
		w.SetFaults(sim.Faults{})
		w.names(w.after(sweepBound), 0, w.LID(7))
	})
}

func TestASlowSAIsStillWatched(t *testing.T) {
	run(t, setup{}, func(w *world) {
		w.SetFaults(sim.Faults{Latency: 3 * time.Second})
		for range 60 {
			if v := w.after(time.Second); !v.FullCoverage || v.Now != v.Since {
				w.Fatalf("%+v, %+v", v, w.master.Status())
			}
		}
	})
}

func TestFlush(t *testing.T) {
	run(t, setup{lmc: 1}, func(w *world) {
		w.master.Flush(master.Flush{LID: new(w.LID(7) + 1)})
		w.names(w.after(0), 1, w.LID(7))
		w.master.Flush(master.Flush{GID: new(w.GID(8))})
		if v := w.after(0); !slices.Equal(v.GUIDs, []mad.GUID{w.GID(8).GUID()}) || len(v.LIDs) != 1 || v.LIDs[0].First != w.LID(8) {
			w.Errorf("%+v", v)
		}
		w.master.Flush(master.Flush{})
		if v := w.after(0); !v.Everything {
			w.Errorf("%+v", v)
		}
	})
}
