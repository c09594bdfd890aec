package soak

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

// The bounds of docs/coherence.md with the default configuration, and room for the SM's
// sweep and for one query that it drops meanwhile.
const (
	portBound  = 500 * time.Millisecond
	smLIDBound = 2 * time.Second
	newSMBound = 15 * time.Second
	// recovery is how long after a fault the proxies may take to subscribe again.
	recovery = time.Minute
)

// churn changes the fabric, one thing at a time, until ctx ends.
func (s *soak) churn(ctx context.Context, r *rand.Rand) {
	f, ttl := s.Fabric, s.engine.Cache.TTL
	var asking []int
	for _, n := range s.Nodes {
		asking = append(asking, n.Number)
	}
	reboot := func(node int, bound time.Duration) {
		s.change("node down", bound, func() { f.Down(node) })
		sleep(ctx, s.pause(r))
		s.change("node up", bound, func() { []func(int){f.Up, f.UpWithNewLID}[r.IntN(2)](node) })
	}
	newSM := func(name string, bound time.Duration, start func()) {
		s.truth.disturb(func() { s.change(name, bound, start) })
	}
	fault := func(name string, faults sim.Faults) {
		s.count(name)
		s.truth.disturb(func() {
			f.SetFaults(faults)
			sleep(ctx, s.pause(r))
			f.SetFaults(sim.Faults{})
		})
	}
	portBound, smLIDBound, newSMBound := portBound, smLIDBound, newSMBound
	linkBound, silentBound, editBound := ttl, ttl, ttl
	if s.masters != nil {
		portBound, smLIDBound, newSMBound = noticeBound, sweepBound, sweepBound
		linkBound, silentBound, editBound = sweepBound, surveyBound, sweepBound
	}
	link := func() sim.Link { return sim.Link{MTU: mad.MTU(3 + r.IntN(3))} }

	for sleep(ctx, s.pause(r)) {
		switch node := r.IntN(nodes); r.IntN(26) {
		default:
			if slices.Contains(asking, node) {
				s.truth.disturb(func() { reboot(node, s.truth.worst) })
			} else {
				reboot(node, portBound)
			}
		case 0, 1:
			s.change("link flap", linkBound, func() { f.FlapLink(link(), r.Perm(nodes)[:r.IntN(nodes)]...) })
			s.letMasterLook(ctx, sweepBound)
		case 2:
			s.change("silent reroute", silentBound, func() { f.SetLink(link(), node) })
			s.letMasterLook(ctx, surveyBound)
		case 3:
			pkeys := [][]mad.PKey{{mad.DefaultPKey}, {mad.DefaultPKey, 0x8010}, {mad.DefaultPKey.Partition()}}[r.IntN(3)]
			s.change("partition edit", editBound, func() { s.editPartitions(func() { f.SetPKeys(node, pkeys...) }) })
		case 4:
			s.change("QoS edit", editBound, func() { s.editQoS(r) })
		case 5:
			newSM("failover", smLIDBound, f.Failover)
		case 6:
			newSM("SM restart", newSMBound, func() { f.RestartSM(r.IntN(2) == 0) })
		case 7:
			newSM("SM restart with new LIDs", newSMBound, func() {
				f.RestartSM(false)
				f.ReassignLIDs(asking[:r.IntN(len(asking))]...)
			})
		case 8:
			s.count("loss during a reboot")
			s.truth.disturb(func() {
				f.SetFaults(sim.Faults{Loss: 0.3})
				reboot(node, s.truth.worst)
				f.SetFaults(sim.Faults{})
			})
		case 9:
			fault("loss", sim.Faults{Loss: 0.05})
		case 10:
			fault("silent or busy SA", []sim.Faults{{Silent: true}, {Busy: true}}[r.IntN(2)])
		case 11:
			fault("no tables", sim.Faults{Tables: []sim.TableFault{sim.TablesRefused, sim.TablesIgnored, sim.TablesCut}[r.IntN(3)]})
		case 12, 13:
			if s.masters != nil {
				s.count("master away during a reboot")
				s.truth.disturb(func() {
					sm := f.SM()
					s.masters.stop(sm)
					reboot(node, s.truth.worst)
					s.masters.start(sm)
				})
			}
		}
	}
}

// letMasterLook waits, as a master cannot see a change that is undone before it has looked.
func (s *soak) letMasterLook(ctx context.Context, d time.Duration) {
	if s.masters != nil && !s.realTime {
		sleep(ctx, d)
	}
}

func (s *soak) editPartitions(apply func()) {
	if s.masters == nil {
		apply()
		return
	}
	s.masters.EditPartitions(apply)
	s.Fabric.Sweep()
}

func (s *soak) editQoS(r *rand.Rand) {
	sl, either := mad.SL(r.IntN(4)), r.IntN(2)
	if s.masters == nil {
		s.Fabric.SetQoS(either == 0, sim.QoSRule{FirstID: mad.TCPService(0), SL: sl})
		return
	}
	if s.realTime {
		s.truth.editClasses(s.truth.worst)
	}
	s.truth.editClasses(sweepBound)
	s.masters.editPolicy(uint16(1+either), sl)
	s.Fabric.Sweep()
}

// change makes a change and records its effects, at once and after the SM's sweep.
func (s *soak) change(name string, bound time.Duration, do func()) {
	s.count(name)
	if s.realTime {
		bound = s.truth.worst // no other holds on a loaded machine
		s.truth.record("a late sweep", bound)
	}
	do()
	s.truth.record(name, bound)
	time.Sleep(sweep + time.Millisecond)
	s.truth.record(name, bound)
}

// pause returns a time between events: mostly short, and now and then long.
func (s *soak) pause(r *rand.Rand) time.Duration {
	return time.Duration(r.ExpFloat64() * r.ExpFloat64() * float64(s.eventGap))
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
