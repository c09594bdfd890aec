package share

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/history"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/ledger"
	"github.com/saproxy/saproxy/mad"
)

func (s *site) flushes() uint64 { return s.ledger.Totals().Everything }

func (s *site) name(c ledger.Change) { s.ledger.Record(history.Changed, "a test", c) }

func TestATableIsMadeOnceForAllWhoWantIt(t *testing.T) {
	run(t, 32, nil, func(s *site) {
		if v := s.checkIn(1, shape(1), shape(2)); !given(v.Offers[0]) || !v.Offers[1].Later {
			s.Fatalf("rdma_cm's table should be ready, and another under way: %+v", v.Offers)
		}
		first := s.await(1, shape(2))
		s.do(func() { s.queries = 0 })
		for lid := mad.LID(1); lid <= 32; lid++ {
			v := s.checkIn(lid, shape(2))
			if v.Offers[0] != first || s.sharer.Document(first.Records, lid) == nil || s.sharer.Document(v.PortList, lid) == nil {
				s.Errorf("LID %d is offered %+v, and the first %+v", lid, v.Offers[0], first)
			}
		}
		if status := s.sharer.Status(); s.queries > 0 || status.Kinds != 2 || status.Covered != 1 || status.Audited < 2*31 {
			s.Errorf("%d more queries; %+v", s.queries, status)
		}
	})
}

func TestWhoIsGivenNothing(t *testing.T) {
	run(t, 32, func(s *site) { s.edit(func(t tree) { t.host(2).PKeys[0] = 0x7fff }) }, func(s *site) {
		list := s.checkIn(1).PortList
		for _, lid := range []mad.LID{2, firstLeaf, 500} {
			if v := s.checkIn(lid, shape(1)); v.Edition != 0 || v.Offers != nil || s.sharer.Document(list, lid) != nil {
				s.Errorf("LID %d is given %+v, or the list of ports", lid, v)
			}
		}
		function, partial := mad.Voucher{FullCoverage: true}, mad.Voucher{}
		s.sharer.Fill(&function, 1, mad.CheckIn{GUID: 77})
		s.sharer.Fill(&partial, 1, mad.CheckIn{GUID: 0x101})
		if function.Edition != 0 || partial.Edition != 0 {
			s.Errorf("a virtual function is given %+v, and a voucher of partial coverage has %+v", function, partial)
		}
		foreign, noPartition, selector := shape(1), shape(1), shape(1)
		foreign.PKey, noPartition.PKey, selector.Mask = 0x8010, 0x8000, selector.Mask|mad.PathRate
		for _, offer := range s.checkIn(1, foreign, noPartition, selector, mad.TableShape{Attr: mad.AttrServiceRecord}).Offers {
			if offer.Later || given(offer) {
				s.Errorf("%+v was not refused", offer)
			}
		}
	})
}

func TestPortsNamedSinceTheReadingAreLeftOut(t *testing.T) {
	run(t, 32, nil, func(s *site) {
		nodes, before := mad.TableShape{Attr: mad.AttrNodeRecord}, s.checkIn(1)
		s.await(1, nodes)
		s.do(func() { s.frozen = true })
		s.name(ledger.Change{LIDs: []mad.LIDRange{{First: 5, Last: 6}}, GUIDs: []mad.GUID{0x901}})
		v := s.checkIn(1, shape(1), nodes)
		if !given(v.Offers[0]) || !slices.Equal(v.Outdated, []mad.LIDRange{{First: 5, Last: 6}, {First: 9, Last: 9}}) || !v.Offers[1].Later {
			s.Errorf("offers %+v without %v", v.Offers, v.Outdated)
		}
		if offer := s.await(9, shape(1)); !offer.Later {
			s.Errorf("a port that was named is offered %+v", offer)
		}
		s.do(func() { s.frozen = false })
		offer := s.await(9, shape(1))
		if v := s.checkIn(1, shape(1)); !given(offer) || v.Outdated != nil || v.Edition == before.Edition || v.PortList != before.PortList {
			s.Errorf("after a new reading: %+v", v)
		}
	})
}

func TestNothingIsSharedFromBeforeAFlush(t *testing.T) {
	run(t, 32, nil, func(s *site) {
		s.do(func() { s.frozen = true })
		s.name(ledger.Change{Everything: true})
		for range 2 {
			if v := s.checkIn(1, shape(1)); v.Edition != 0 {
				s.Errorf("%+v", v)
			}
			time.Sleep(time.Minute)
		}
		s.do(func() { s.frozen = false })
		if time.Sleep(time.Second); !given(s.await(1, shape(1))) {
			s.Errorf("nor from after it: %+v", s.sharer.Status())
		}
	})
}

func TestWhyNothingIsShared(t *testing.T) {
	for want, prepare := range map[string]func(*site){
		"coverage is partial (routes)": func(s *site) { s.ledger.SetLimit("routes", ledger.Limit{Why: "a test"}) },
		`routing engine "lash"`:        func(s *site) { s.edit(func(t tree) { t.Engine, t.UpstreamEngine = "lash", false }) },
		"is pending":                   func(s *site) { s.ledger.Update(func(state *ledger.State) { state.EditPending = "a file" }) },
		"are being read":               func(s *site) { s.edit(func(t tree) { t.Overlapped = true }) },
		"classes of the QoS policy": func(s *site) {
			s.edit(func(t tree) { t.QoS = true })
			s.ledger.Update(func(state *ledger.State) { state.QoS = true })
		},
		"may have been renamed": func(s *site) {
			s.edit(func(t tree) { t.QoS, t.Policy = true, groupPolicy("port-name: node9/P1", "") })
			s.ledger.Update(func(state *ledger.State) { state.QoS, state.ClassCount = true, 1 })
		},
	} {
		run(t, 16, prepare, func(s *site) {
			if off := s.sharer.Status().Off; !strings.Contains(off, want) || s.checkIn(1).Edition != 0 {
				s.Errorf("sharing is off because of %q, want %q", off, want)
			}
		})
	}
}

// The pair that is asked for has left its kind, and the watcher has yet to see it.
func TestAnAnswerIsNotKeptIfItsPairHasChanged(t *testing.T) {
	for name, change := range map[string]func(tree, mad.LID){
		"its link":      func(t tree, lid mad.LID) { t.editPort(jack{lid, 1}, narrow) },
		"its leaf port": func(t tree, lid mad.LID) { t.editPort(jack{leafOf(lid), uint8(1 + (lid-1)%perLeaf)}, narrow) },
		"its route":     func(t tree, lid mad.LID) { *t.route(leafOf(lid), lid) ^= 0x80 },
		"its P_Keys":    func(t tree, lid mad.LID) { t.host(lid).PKeys = []mad.PKey{0xffff, 0x8010} },
		"its name":      func(t tree, lid mad.LID) { t.host(lid).Description = "new" },
	} {
		run(t, 16, nil, func(s *site) {
			s.do(func() { s.frozen = true })
			for lid := mad.LID(1); lid <= 16; lid++ {
				s.edit(func(t tree) { change(t, lid) })
			}
			if offer := s.await(1, shape(2)); given(offer) || s.sharer.Status().Ended {
				s.Errorf("after a change of %s: %+v, %+v", name, offer, s.sharer.Status())
			}
		})
	}
}

func TestNoAnswerIsTakenInASweep(t *testing.T) {
	run(t, 16, nil, func(s *site) {
		s.do(func() { s.sl = func(mad.PathRecord, mad.LID, mad.LID) mad.SL { s.sweeping = true; return 9 } })
		if offer := s.await(1, shape(2)); given(offer) {
			s.Errorf("%+v", offer)
		}
		s.do(func() { s.sweeping, s.sl = false, func(mad.PathRecord, mad.LID, mad.LID) mad.SL { return 0 } })
		if offer := s.await(1, shape(2)); !given(offer) {
			s.Errorf("nor after it: %+v", offer)
		}
	})
}

func TestOneMismatchEndsSharing(t *testing.T) {
	odd := func(test func(q mad.PathRecord, from, to mad.LID) bool) func(mad.PathRecord, mad.LID, mad.LID) mad.SL {
		return func(q mad.PathRecord, from, to mad.LID) mad.SL {
			return map[bool]mad.SL{true: 5}[test(q, from, to)]
		}
	}
	expectEnd := func(s *site, flushes uint64) {
		s.Helper()
		time.Sleep(2 * mad.SharedAge)
		if status := s.sharer.Status(); !status.Ended || !strings.Contains(status.Off, "SL 5") || s.checkIn(1).Edition != 0 || s.flushes() != flushes {
			s.Errorf("%+v after %d flushes", status, s.flushes())
		}
	}
	// Whichever host is audited, its row or its column has a pair of LID 7 or 8.
	t.Run("in a row, before the first edition", func(t *testing.T) {
		run(t, 64, func(s *site) { s.sl = odd(func(_ mad.PathRecord, _, to mad.LID) bool { return to == 7 || to == 8 }) }, func(s *site) { expectEnd(s, 0) })
	})
	t.Run("in a column", func(t *testing.T) {
		run(t, 64, func(s *site) {
			s.sl = odd(func(_ mad.PathRecord, from, _ mad.LID) bool { return from == 7 || from == 8 })
		}, func(s *site) { expectEnd(s, 0) })
	})
	t.Run("among the samples of a table that is wanted", func(t *testing.T) {
		run(t, 2, nil, func(s *site) {
			s.do(func() {
				s.sl = odd(func(q mad.PathRecord, from, _ mad.LID) bool { return q.ServiceID == 2 && from == 1 })
			})
			if offer := s.await(1, shape(2)); given(offer) {
				s.Errorf("%+v", offer)
			}
			expectEnd(s, 1)
		})
	})
	t.Run("later", func(t *testing.T) {
		run(t, 64, nil, func(s *site) {
			sample := s.sharer.current.Load().pathTables()[0].samples[1][0]
			other := mad.LID(1 + (sample.to+1)%64)
			s.do(func() { s.sl = odd(func(_ mad.PathRecord, _, to mad.LID) bool { return to == other }) })
			if time.Sleep(10 * auditPeriod); !s.sharer.Status().Ended {
				s.Error("the steady audit has not found it")
			}
			expectEnd(s, 1)
		})
	})
}

func TestAChangeOfAllPathsIsNoMismatch(t *testing.T) {
	run(t, 16, nil, func(s *site) {
		before := s.await(1, shape(1))
		s.do(func() { s.sl = func(mad.PathRecord, mad.LID, mad.LID) mad.SL { return 3 } })
		time.Sleep(2 * auditPeriod)
		if after := s.await(1, shape(1)); !given(after) || after.Records == before.Records || after.Layout != before.Layout || s.flushes() != 1 {
			s.Errorf("after %d flushes, %+v became %+v", s.flushes(), before, after)
		}
	})
}

func TestNoAnswerIsSharedPastItsAge(t *testing.T) {
	run(t, 16, nil, func(s *site) {
		first := s.checkIn(1).Edition
		if time.Sleep(mad.SharedAge - time.Minute); s.checkIn(1).Edition == first || s.checkIn(1).Edition == 0 {
			s.Error("the edition was not renewed in time")
		}
		s.do(func() { s.frozen = true })
		if time.Sleep(2 * mad.SharedAge); s.checkIn(1).Edition != 0 {
			s.Error("one that cannot be renewed stays")
		}
	})
}

// The few pairs that are picked for a kind are all alike here, in a third of all tries.
func TestAWantedTableIsAuditedBeforeItIsOffered(t *testing.T) {
	for range 30 {
		run(t, 64, nil, func(s *site) {
			s.do(func() {
				s.sl = func(q mad.PathRecord, _, to mad.LID) mad.SL { return mad.SL(q.ServiceID-1) * mad.SL(to%3/2) }
			})
			if offer := s.await(1, shape(2)); given(offer) {
				s.Fatalf("%+v", offer)
			}
		})
	}
}

func TestAFullEditionTakesNoWishes(t *testing.T) {
	run(t, 16, nil, func(s *site) {
		s.sharer.current.Load().shelf.bytes.Store(maxEditionBytes)
		if offers := s.checkIn(1, shape(1), shape(2)).Offers; !given(offers[0]) || offers[1].Later {
			s.Errorf("%+v", offers)
		}
	})
}

func TestWishesAreBounded(t *testing.T) {
	run(t, 200, nil, func(s *site) {
		id := mad.ServiceID(1)
		wish := func(from mad.LID) bool { id++; return given(s.await(from, shape(id))) }
		granted := 0
		for range 2 * maxTablesOfHost {
			granted += map[bool]int{true: 1}[wish(1)]
		}
		if granted != maxTablesOfHost || !wish(2) {
			s.Errorf("one host had %d tables made, or another none", granted)
		}
		if v := s.checkIn(3, slices.Repeat([]mad.TableShape{shape(1)}, 100)...); len(v.Offers) != maxWanted {
			s.Errorf("%d offers in one voucher", len(v.Offers))
		}
		s.sharer.budget.ReserveN(time.Now(), s.sharer.budget.Burst())
		s.sharer.budget.ReserveN(time.Now(), s.sharer.budget.Burst())
		if wish(4) || !given(s.await(4, shape(1))) {
			s.Error("once the SA's budget is spent, only tables that exist should be offered")
		}
	})
}
