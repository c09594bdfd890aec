package sim_test

import (
	"encoding/binary"
	"slices"
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

func subscriptionsOf(gid mad.GID) mad.Message {
	return mad.NewRequest(mad.GetTable, mad.AttrInformInfoRecord, mad.InformSubscriberGID, gid[:])
}

func TestASlowSAAnswersManyAtOnce(t *testing.T) {
	onFabric(t, sim.Config{}, func(t *testing.T, f *sim.Fabric) {
		f.SetFaults(sim.Faults{Latency: 400 * time.Millisecond, TableLatency: 4 * time.Second})
		c, start := newClient(t, f.Port(0)), time.Now()
		c.send(pathTable(f, 0))
		for i := range 10 {
			c.send(getPath(f, 0, i))
		}
		for _, want := range append(slices.Repeat([]time.Duration{400}, 10), 4400) {
			<-c.replies
			if took := time.Since(start); took != want*time.Millisecond {
				t.Fatalf("an answer after %v, want %d ms", took, want)
			}
		}
	})
}

func TestARedirectLeadsToAnSA(t *testing.T) {
	onFabric(t, sim.Config{}, func(t *testing.T, f *sim.Fabric) {
		f.SetFaults(sim.Faults{Redirect: true})
		c := newClient(t, f.Port(0))
		info := c.expect(pathTable(f, 0), mad.StatusRedirect)
		to := port.Addr{LID: mad.LID(binary.BigEndian.Uint16(info.Data()[28:])), QP: mad.QPN(binary.BigEndian.Uint32(info.Data()[32:]))}
		if err := c.agent.Send(pathTable(f, 0), to, time.Second); err != nil {
			t.Fatal(err)
		}
		if p := <-c.replies; info.Attr() != mad.AttrClassPortInfo || len(paths(p.Message)) != 18 || p.From.QP != to.QP {
			t.Errorf("redirected by a %v to %+v, which gave %d paths", info.Attr(), to, len(paths(p.Message)))
		}
	})
}

func TestAHardenedSAWantsItsKey(t *testing.T) {
	onFabric(t, sim.Config{SAKey: 77}, func(t *testing.T, f *sim.Fabric) {
		c := newClient(t, f.Port(0))
		for _, req := range []mad.Message{pathTable(f, 0), subscriptionsOf(f.GID(0)), mad.NewRequest(mad.GetTable, mad.AttrNodeRecord, 0, nil)} {
			f.SetFaults(sim.Faults{Trust: sim.TrustOrRefuse})
			c.expect(req, mad.StatusDenied)
			f.SetFaults(sim.Faults{Trust: sim.TrustOrDrop})
			if c.ask(req).Message != nil {
				t.Errorf("%v was answered without the key", req.Attr())
			}
			req.SetSMKey(77)
			c.expect(req, mad.StatusOK)
		}
		c.expect(getPath(f, 0, 1), mad.StatusOK)
		for trap := range mad.Trap(33) {
			if answered := c.ask(inform(interest(trap))).Message != nil; answered != (trap < 32) {
				t.Errorf("subscription %d answered: %v", trap+1, answered)
			}
		}
	})
}

func TestOddAnswers(t *testing.T) {
	onFabric(t, sim.DefaultConfig(), func(t *testing.T, f *sim.Fabric) {
		c := newClient(t, f.Port(0))
		f.SetFaults(sim.Faults{HideSubscriptions: true, RandomSL: true, Tables: sim.TablesAborted})
		c.expect(inform(interest(mad.TrapAny)), mad.StatusOK)
		f.NotifyPortChanged(3)
		time.Sleep(time.Millisecond)
		if got := c.notices(); len(got) != 1 || got[0].Trap != mad.TrapPortChanged || got[0].IssuerLID != f.LID(3) {
			t.Errorf("notices %+v", got)
		}
		if listed := c.expect(subscriptionsOf(f.GID(0)), mad.StatusOK); len(listed.Data()) != 0 {
			t.Errorf("subscriptions listed: %x", listed.Data())
		}
		sls := map[mad.SL]bool{}
		for range 20 {
			sls[paths(c.expect(getPath(f, 0, 1), mad.StatusOK))[0].SL] = true
		}
		if len(sls) < 4 {
			t.Errorf("20 queries got the SLs %v", sls)
		}
		for fault, begun := range map[sim.TableFault]bool{sim.TablesAborted: false, sim.TablesStalled: true} {
			f.SetFaults(sim.Faults{Tables: fault})
			c.send(pathTable(f, 0))
			time.Sleep(time.Second)
			if len(c.replies) > 0 || c.agent.LastSegment(c.tid).IsZero() == begun {
				t.Errorf("fault %d: %d replies, last segment at %v", fault, len(c.replies), c.agent.LastSegment(c.tid))
			}
		}
		f.SetFaults(sim.Faults{Status: mad.StatusNoResources, Share: 0.5})
		statuses := map[mad.Status]int{}
		for range 40 {
			statuses[c.ask(getPath(f, 0, 1)).Message.Status()]++
		}
		if statuses[mad.StatusOK] < 10 || statuses[mad.StatusNoResources] < 10 {
			t.Errorf("statuses %v", statuses)
		}
	})
}

func TestWhatATableCostsTheSA(t *testing.T) {
	onFabric(t, sim.DefaultConfig(), func(t *testing.T, f *sim.Fabric) {
		f.SetQoS(true)
		f.SetPKeys(0, mad.DefaultPKey, 0x8010)
		f.SetPKeys(1, mad.DefaultPKey, 0x8010)
		f.SetLID(1, 20000)
		p := mad.PathRecord{SGID: f.GID(0), PKey: 0x8010}
		got := paths(newClient(t, f.Port(0)).expect(mad.NewRequest(mad.GetTable, mad.AttrPathRecord, mad.PathSGID|mad.PathPKey, p.Append(nil)), mad.StatusOK))
		if s := f.Stats(); len(got) != 2 || got[1].DLID != 20000 || s.PartitionErrors != 16 || s.Busy != 25800*time.Nanosecond {
			t.Errorf("paths %+v, with %d error lines in %v", got, s.PartitionErrors, s.Busy)
		}
	})
}

func TestAliases(t *testing.T) {
	onFabric(t, sim.Config{}, func(t *testing.T, f *sim.Fabric) {
		const guid = 0xa11a5
		c := newClient(t, f.Port(0))
		change := func(method mad.Method, node int) mad.GUID {
			record := make([]byte, 72)
			binary.BigEndian.PutUint16(record, uint16(f.LID(node)))
			binary.BigEndian.PutUint64(record[16:], guid)
			return mad.GUID(binary.BigEndian.Uint64(c.expect(mad.NewRequest(method, 0x30, 0x23, record), mad.StatusOK).Data()[16:]))
		}
		leadsTo := func(want mad.LID) {
			t.Helper()
			alias := mad.NewGID(mad.DefaultPrefix, guid)
			var byGet, byTable mad.LID
			for _, p := range paths(c.ask(mad.NewRequest(mad.Get, mad.AttrPathRecord, mad.PathSGID|mad.PathDGID, mad.PathRecord{SGID: f.GID(0), DGID: alias}.Append(nil))).Message) {
				byGet = p.DLID
			}
			for _, p := range paths(c.ask(pathTable(f, 0)).Message) {
				if p.DGID == alias {
					byTable = p.DLID
				}
			}
			if byGet != want || byTable != want {
				t.Errorf("the alias is at LID %d, and in the table at %d; want %d", byGet, byTable, want)
			}
		}
		if first, duplicate := change(mad.Set, 1), change(mad.Set, 2); first != guid || duplicate != 0 {
			t.Errorf("Set gave %v, and for a duplicate %v", first, duplicate)
		}
		leadsTo(f.LID(1))
		change(mad.Delete, 1)
		leadsTo(0)
		change(mad.Set, 2)
		f.SetAlias(3, 5, guid)
		leadsTo(f.LID(3))
		f.Down(3)
		f.Up(3)
		leadsTo(0)
	})
}

func TestWeightSparesTheSMsNode(t *testing.T) {
	onFabric(t, sim.Config{TransactionCost: time.Microsecond, Weight: 25}, func(t *testing.T, f *sim.Fabric) {
		for node, want := range map[int]time.Duration{0: 25 * time.Microsecond, f.SM(): time.Microsecond} {
			newClient(t, f.Port(node)).expect(getPath(f, 0, 1), mad.StatusOK)
			if got := f.ResetStats().Busy; got != want {
				t.Errorf("a query of node %d cost %v, want %v", node, got, want)
			}
		}
	})
}
