package master_test

import (
	"strings"
	"testing"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/history"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

func (w *world) limited(topic, want string) {
	w.Helper()
	if v, s := w.after(0), w.master.Status(); v.FullCoverage || len(s.Limits) != 1 || !strings.Contains(s.Limits[topic], want) || s.Fixes[topic] == "" {
		w.Errorf("want only %q for %s: %+v", want, topic, s)
	}
}

func (w *world) full() {
	w.Helper()
	if !w.after(0).FullCoverage {
		w.Errorf("the coverage is partial: %+v", w.master.Status())
	}
}

// drop has the fabric lose the packets of one attribute and method.
func (w *world) drop(attr mad.Attr, method mad.Method) {
	w.SetFilter(func(p sim.Packet) sim.Fate { return sim.Fate{Drop: p.MAD.Attr() == attr && p.MAD.Method() == method} })
}

// tenant puts four nodes into a partition.
func tenant(w *world, _ *master.Config) {
	for node := 10; node < 14; node++ {
		w.SetPKeys(node, mad.DefaultPKey, 0x8010)
	}
	time.Sleep(sweepBound)
}

func TestChangesThatOnlyWitnessesShow(t *testing.T) {
	for name, rule := range map[string]sim.QoSRule{
		"the default SL":   {SL: 2},
		"a partition's SL": {PKey: 0x10, SL: 2},
		"a rule's SL":      {FirstID: lustre, SL: 2},
		"a rule's MTU":     {FirstID: lustre, SL: 1, Limit: sim.Link{MTU: 2}},
	} {
		t.Run(name+" across a sweep", func(t *testing.T) {
			run(t, withQoS.with(tenant), func(w *world) {
				w.SetQoS(true, rule, lustreRule)
				w.Sweep()
				if v := w.after(sweepBound); !v.Everything {
					w.Errorf("%+v", v)
				}
				w.names(w.after(12*quietBound), 0)
				w.full()
			})
		})
		t.Run(name+" is contrary evidence without one", func(t *testing.T) {
			run(t, withQoS.with(tenant), func(w *world) {
				w.SetQoS(true, rule, lustreRule)
				if v := w.after(quietBound); !v.Everything || w.master.Status().Contrary != 1 {
					w.Errorf("%+v", w.master.Status())
				}
				w.limited("witnesses", "no sweep, table or edit")
			})
		})
	}
}

func TestContraryEvidenceEndsFullCoverageForAnHour(t *testing.T) {
	run(t, withQoS, func(w *world) {
		w.SetQoS(true, lustreRule, sim.QoSRule{SL: 2})
		time.Sleep(time.Hour)
		w.limited("witnesses", "SL 0")
		time.Sleep(2 * quietBound)
		w.full()
	})
}

func TestAChangeThatATableExplainsIsNoContraryEvidence(t *testing.T) {
	run(t, withQoS, func(w *world) {
		var lids []mad.LID
		for node := range 24 {
			w.SetLink(sim.Link{MTU: 3}, node)
			lids = append(lids, w.LID(node))
		}
		w.names(w.after(2*quietBound), 0, lids...)
		w.full()
	})
}

func TestAnInvalidationDoesNotHideTheNextChange(t *testing.T) {
	run(t, withQoS, func(w *world) {
		for node := range 48 {
			w.SetLink(sim.Link{MTU: 3}, node)
		}
		for len(w.after(10*time.Millisecond).LIDs) == 0 {
		}
		w.after(100 * time.Millisecond)
		w.SetQoS(true, lustreRule, sim.QoSRule{SL: 2})
		if v := w.after(quietBound); !v.Everything {
			w.Errorf("%+v", v)
		}
	})
}

func TestEveryPortIsAskedForWithinTheTTL(t *testing.T) {
	run(t, setup{nodes: 1000}, func(w *world) {
		sources, destinations := map[mad.GID]bool{}, map[mad.GID]bool{}
		w.SetFilter(func(p sim.Packet) sim.Fate {
			if p.MAD.Attr() == mad.AttrPathRecord && p.MAD.Method() == mad.Get {
				q, _ := mad.ParsePathRecord(p.MAD.Data())
				sources[q.SGID], destinations[q.DGID] = true, true
			}
			return sim.Fate{}
		})
		time.Sleep(10 * time.Minute)
		w.Fabric.Close()
		if len(sources) != 1002 || len(destinations) != 1002 {
			w.Errorf("%d sources and %d destinations", len(sources), len(destinations))
		}
	})
}

func TestRoutingEngines(t *testing.T) {
	for engine, limit := range map[string]string{"ar_updn": "", "ar_ftree,updn": "", "lash": "gives each pair", "dfp2": "not known"} {
		t.Run(engine, func(t *testing.T) {
			run(t, setup{}.configured("routing_engine "+engine), func(w *world) {
				if limit == "" {
					w.full()
				} else {
					w.limited("routing engine", limit)
				}
				if n := w.flushesIn(20 * time.Second); (n == 2) != (engine == "lash") {
					w.Errorf("%d flushes after two sweeps", n)
				}
			})
		})
	}
}

// flagged is a master away from the SM, with its engine and its key.
var flagged = setup{remote: true}.with(func(w *world, cfg *master.Config) {
	cfg.RoutingEngine, cfg.Host, cfg.OpenSMConfig = "ftree", w.site.FilesOnly(), "/etc/opensm/opensm.conf"
})

func TestFlagsGiveFullCoverageWhileQoSIsOff(t *testing.T) {
	run(t, flagged, func(w *world) {
		w.full()
		w.SetPKeys(7, mad.DefaultPKey, 0x8001)
		w.names(w.after(sweepBound), 0, w.LID(7))
		w.SetQoS(true)
		if v := w.after(quietBound); !v.Everything {
			w.Errorf("after QoS was switched on: %+v", v)
		}
		w.limited("files", "no OpenSM")
	})
}

func TestAnSAThatDrawsSLsIsFoundOutAndForgiven(t *testing.T) {
	s := flagged
	s.faults.RandomSL = true
	run(t, s, func(w *world) {
		w.names(w.after(3*quietBound), 0)
		w.limited("routing engine", "different SLs")
		w.SetFaults(sim.Faults{})
		w.RestartSM(false)
		w.Sweep()
		time.Sleep(2 * quietBound)
		w.full()
		w.SetQoS(true)
		w.after(quietBound)
		w.SetQoS(true, sim.QoSRule{SL: 2})
		if v := w.after(quietBound); !v.Everything {
			w.Errorf("a new SL is taken for a drawn one: %+v", v)
		}
	})
}

func TestAnSMThatSendsNoReports(t *testing.T) {
	run(t, setup{}, func(w *world) {
		time.Sleep(quietBound)
		w.drop(mad.AttrNotice, mad.Report)
		w.Down(7)
		time.Sleep(quietBound / 4)
		w.limited("notices", "sends no Reports")
		w.SetFilter(nil)
		w.Up(7)
		time.Sleep(sweepBound)
		w.full()
	})
}

func TestCoverageEndsWhileSurveysFail(t *testing.T) {
	for topic, request := range map[string]sim.Request{
		"ports":       {Attr: mad.AttrClassPortInfo, Method: mad.Get},
		"partitions":  {Attr: mad.AttrPKeyTableRecord, Method: mad.GetTable},
		"routes":      {Attr: mad.AttrLFTRecord, Method: mad.GetTable},
		"alias GUIDs": {Attr: mad.AttrGUIDInfoRecord, Method: mad.GetTable},
		"notices":     {Attr: mad.AttrInformInfo, Method: mad.Set},
	} {
		t.Run(topic, func(t *testing.T) {
			run(t, setup{}, func(w *world) {
				w.drop(request.Attr, request.Method)
				time.Sleep(2 * quietBound)
				w.limited(topic, request.Attr.String())
				w.SetFilter(nil)
				time.Sleep(12 * quietBound)
				w.full()
			})
		})
	}
}

// The host of an SM that has ended refuses every query.
func TestAShortOutageLeavesTheCoverageAlone(t *testing.T) {
	run(t, setup{}, func(w *world) {
		time.Sleep(24 * time.Second) // so that a survey and a subscription fall due
		w.SetFaults(sim.Faults{Status: mad.StatusUnsupportedAttr})
		for range 16 {
			time.Sleep(500 * time.Millisecond)
			w.full()
		}
	})
}

func TestOnlyTheSMsReportsCount(t *testing.T) {
	run(t, setup{}, func(w *world) {
		notice := mad.Notice{Generic: true, Trap: mad.TrapPortDown}
		notice.SetSubject(w.GID(7))
		report := sim.Packet{DLID: w.LID(w.SM()), SQP: port.GSIQP, DQP: port.GSIQP, PKey: mad.DefaultPKey, MAD: mad.NewRequest(mad.Report, mad.AttrNotice, 0, notice.Append(nil))}
		report.SLID = w.LID(3)
		w.Inject(report)
		w.names(w.after(sweepBound), 0)
		report.SLID = w.LID(w.SM())
		w.Inject(report)
		w.names(w.after(sweepBound), 0, w.LID(7))
	})
}

// OpenSM tells of both before the SA shows them.
func TestAPortIsInvalidatedAgainAfterItsNotice(t *testing.T) {
	run(t, setup{}, func(w *world) {
		notice := mad.Notice{Generic: true, Trap: mad.TrapPortDown}
		notice.SetSubject(w.GID(7))
		w.Notify(notice) // so that no table shows it
		w.names(w.after(10*time.Millisecond), 0, w.LID(7))
		w.names(w.after(sweepBound), 0, w.LID(7))

		w.NotifyPortChanged(8)
		w.names(w.after(13*time.Second), 0, w.LID(8))
		w.names(w.after(sweepBound), 0, w.LID(8))
		w.names(w.after(quietBound), 0)
	})
}

func TestANewProcessIsANewSMWhateverItsActCount(t *testing.T) {
	run(t, setup{}, func(w *world) {
		w.site.Restart()
		if v := w.after(sweepBound); !v.Everything || !v.FullCoverage {
			w.Errorf("%+v", v)
		}
	})
}

func TestALimitedMemberDoesNotVouch(t *testing.T) {
	run(t, setup{remote: true}, func(w *world) {
		w.SetPKeys(1, mad.DefaultPKey.Partition())
		time.Sleep(time.Second)
		if s := w.master.Status(); s.Watching || !strings.Contains(s.Problem, "full member") {
			w.Errorf("%+v", s)
		}
	})
}

func TestTheHistoryHasEachRebootOnceAndByName(t *testing.T) {
	for _, name := range []string{"on the SM's host", "cut tables"} {
		run(t, setups[name], func(w *world) {
			start := time.Now()
			w.Down(7)
			time.Sleep(quietBound)
			w.Up(7)
			time.Sleep(quietBound)
			var got []string
			for _, e := range w.history.Since(start).Events {
				if e.Kind != history.Sweep {
					got = append(got, string(e.Kind)+" "+e.Ports[0].Name)
				}
			}
			if want := "left node7 HCA-1, came node7 HCA-1"; strings.Join(got, ", ") != want {
				w.Errorf("%s: got %q, want %s", name, got, want)
			}
		})
	}
}
