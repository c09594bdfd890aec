package sa_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/storage/storagetest"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/sim"
	"github.com/saproxy/saproxy/proxy/sa"
)

func withStorage(t *testing.T, nodes int, test func(*testing.T, *storagetest.Fabric, sa.StorageLookup)) {
	synctest.Test(t, func(t *testing.T) {
		f := storagetest.New(t, sim.Config{Nodes: nodes})
		devices, err := sa.NewDeviceClient(f.Port(0), sa.DefaultDeviceTimeout)
		if err != nil {
			t.Fatal(err)
		}
		defer devices.Close()
		local, _ := f.Port(0).Info()
		test(t, f, sa.StorageLookup{Lookup: sa.Lookup{SA: f, GID: f.GID(0), LID: f.LID(0)}, Devices: devices, Local: local})
	})
}

func serviceNames(u sa.IOUnit) (names []string) {
	for _, c := range u.Controllers {
		for _, s := range c.Services {
			names = append(names, s.Name)
		}
	}
	return names
}

func TestStorageByEveryKindOfTarget(t *testing.T) {
	withStorage(t, 8, func(t *testing.T, f *storagetest.Fabric, s sa.StorageLookup) {
		if _, err := s.Units(t.Context(), sa.Target{}); !errors.Is(err, sa.ErrNotFound) {
			t.Errorf("with no target: %v", err)
		}
		f.Add(storagetest.Target{Services: []int{6, 0, 1}}, 3)
		f.Add(storagetest.Plain(), 4)
		all, err := s.Units(t.Context(), sa.Target{})
		if err != nil || len(all) != 2 {
			t.Fatal(all, err)
		}
		u := all[0]
		var want []string
		for i := range 6 {
			want = append(want, storagetest.ServiceName(3, 1, i))
		}
		want = append(want, storagetest.ServiceName(3, 5, 0))
		if u.GID != f.GID(3) || u.State != sa.UnitOK || len(u.Controllers) != 3 || !slices.Equal(serviceNames(u), want) {
			t.Errorf("node 3 is %+v", u)
		}
		for _, target := range []sa.Target{
			sa.ByGID(u.GID), sa.ByLID(u.LID), sa.ByPortGUID(u.GID.GUID()), sa.ByNodeGUID(u.NodeGUID), sa.ByName(u.Description), sa.ByName("NODE3"),
		} {
			if got, err := s.Units(t.Context(), target); err != nil || !cmp.Equal(got, all[:1]) {
				t.Errorf("storage of %v: %v, %v", target, got, err)
			}
			if got := target.Select(all); !cmp.Equal(got, all[:1]) {
				t.Errorf("%v selects %v", target, got)
			}
		}
		for _, target := range []sa.Target{sa.ByGID(f.GID(2)), sa.ByLID(999), sa.ByPortGUID(1), sa.ByName("node")} {
			if got, err := s.Units(t.Context(), target); !errors.Is(err, sa.ErrNotFound) || len(target.Select(all)) > 0 {
				t.Errorf("storage of %v: %v, %v", target, got, err)
			}
		}
	})
}

func TestStorageIsReadInEachSharedPartition(t *testing.T) {
	withStorage(t, 4, func(t *testing.T, f *storagetest.Fabric, s sa.StorageLookup) {
		s.Local.PKeys = []mad.PKey{0xffff, 0, 0x0001, 0x8002}
		f.SetPKeys(0, s.Local.PKeys...)
		f.SetPKeys(1, 0xffff, 0x8001, 0x0002)
		f.SetPKeys(2, 0xffff, 0x0001) // two limited members share nothing
		f.Add(storagetest.Plain(), 1, 2)
		units, err := s.Units(t.Context(), sa.Target{})
		var got []string
		for _, u := range units {
			got = append(got, fmt.Sprint(u.Description, " ", u.PKey, " ", u.State))
		}
		want := []string{"node1 HCA-1 0xffff ok", "node1 HCA-1 0x0001 ok", "node1 HCA-1 0x8002 ok", "node2 HCA-1 0xffff ok"}
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("%q, %v", got, err)
		}
	})
}

// altered returns a target of two controllers with one service each, whose responses pass through change.
func altered(change func(m mad.Message) mad.Message) storagetest.Target {
	return storagetest.Target{Services: []int{1, 1}, Alter: func(m mad.Message, _ port.Addr) mad.Message { return change(m) }}
}

func withStatus(m mad.Message, status mad.Status) mad.Message {
	m.SetStatus(status)
	return m
}

func redirecting(r mad.Redirect) storagetest.Target {
	return altered(func(m mad.Message) mad.Message {
		m.SetAttr(mad.AttrClassPortInfo)
		return r.Append(withStatus(m[:mad.DeviceHeaderSize], mad.StatusRedirect))
	})
}

func TestTargetsThatMisbehave(t *testing.T) {
	withStorage(t, 4, func(t *testing.T, f *storagetest.Fabric, s sa.StorageLookup) {
		const agentQP = 77
		f.Serve(2, agentQP, storagetest.Plain())
		f.Serve(3, port.GSIQP, storagetest.Plain())
		var requests atomic.Int32
		for name, c := range map[string]struct {
			target   storagetest.Target
			state    sa.UnitState
			problem  string
			services int
		}{
			"silent":               {storagetest.Silent(), sa.UnitSilent, "IOUnitInfo: no answer within 5s", 0},
			"later than a retry":   {storagetest.Target{Services: []int{1}, Delay: 3 * time.Second}, sa.UnitSlow, "", 1},
			"slow without end":     {storagetest.Target{Services: []int{200}, Delay: 900 * time.Millisecond}, sa.UnitSlow, "within 10s", 36},
			"thousands of entries": {storagetest.Target{Services: slices.Repeat([]int{255}, 128)}, sa.UnitTooLarge, "256 services", 255},
			"always busy":          {altered(func(m mad.Message) mad.Message { return withStatus(m, mad.StatusBusy) }), sa.UnitRefused, "busy", 0},
			"busy once": {altered(func(m mad.Message) mad.Message {
				if requests.Add(1) == 1 {
					m.SetStatus(mad.StatusBusy)
				}
				return m
			}), sa.UnitOK, "", 2},
			"denies a controller that it listed": {altered(func(m mad.Message) mad.Message {
				if m.AttrModifier() == 1 {
					m.SetStatus(0x0100)
				}
				return m
			}), sa.UnitRefused, "controller 1: IOControllerProfile: refused with status no-controller", 1},
			"another attribute":   {altered(func(m mad.Message) mad.Message { m.SetAttr(0x24); return m }), sa.UnitInvalid, "GetResp(DiagCode)", 0},
			"redirect to a QP":    {redirecting(mad.Redirect{LID: f.LID(2), QP: agentQP, QKey: port.GSIQKey, PKey: 0x7fff}), sa.UnitOK, "", 1},
			"redirect to a GID":   {redirecting(mad.Redirect{GID: f.GID(3), QP: port.GSIQP}), sa.UnitOK, "", 1},
			"redirect to itself":  {redirecting(mad.Redirect{LID: f.LID(1)}), sa.UnitInvalid, "more than 3 times", 0},
			"redirect to a group": {redirecting(mad.Redirect{LID: 0xc000}), sa.UnitInvalid, "no port has LID 49152", 0},
			"redirect, no P_Key":  {redirecting(mad.Redirect{LID: f.LID(3), PKey: 0x8005}), sa.UnitInvalid, "lacks P_Key 0x8005", 0},
			"redirect, own Q_Key": {redirecting(mad.Redirect{LID: f.LID(2), QP: agentQP, QKey: 5}), sa.UnitInvalid, "Q_Key 0x5", 0},
		} {
			f.Add(c.target, 1)
			units, err := s.Units(t.Context(), sa.Target{})
			if err != nil {
				t.Fatalf("%s: %v", name, err)
			}
			u := units[0]
			if u.State != c.state || !strings.Contains(u.Problem, c.problem) || (u.Problem == "") != (c.problem == "") || len(serviceNames(u)) != c.services {
				t.Errorf("%s: %s with %d services: %s", name, u.State, len(serviceNames(u)), u.Problem)
			}
		}
	})
}

func TestOneTargetCannotAnswerForAnother(t *testing.T) {
	withStorage(t, 4, func(t *testing.T, f *storagetest.Fabric, s sa.StorageLookup) {
		other, err := f.Port(2).(port.ClassPort).RegisterClass(storagetest.Class, func(port.Packet) {})
		if err != nil {
			t.Fatal(err)
		}
		f.Add(storagetest.Target{Services: []int{1}, Alter: func(m mad.Message, from port.Addr) mad.Message {
			other.Send(m, from, 0)
			return nil
		}}, 1)
		if units, err := s.Units(t.Context(), sa.Target{}); err != nil || units[0].State != sa.UnitSilent {
			t.Error(units, err)
		}
	})
}

func TestTheWindowIsSmallAndSilenceDoesNotFillIt(t *testing.T) {
	withStorage(t, 200, func(t *testing.T, f *storagetest.Fabric, s sa.StorageLookup) {
		for node := 1; node < 200; node++ {
			f.Add(storagetest.Target{Services: []int{1}, Delay: time.Millisecond}, node)
			if node <= 100 {
				f.Add(storagetest.Silent(), node)
			}
		}
		units, err := s.Find(t.Context(), sa.Target{})
		if err != nil {
			t.Fatal(err)
		}
		var mu sync.Mutex
		var healthy int
		var reading sync.WaitGroup
		reading.Go(func() {
			s.Read(t.Context(), units, func(_ int, u sa.IOUnit) {
				mu.Lock()
				defer mu.Unlock()
				if u.State == sa.UnitOK {
					healthy++
				}
			})
		})
		defer reading.Wait()
		synctest.Wait()
		if _, asked := f.Traffic(); len(asked) != 8 {
			t.Errorf("%d targets were asked at once", len(asked))
		}
		time.Sleep(200 * time.Millisecond)
		mu.Lock()
		defer mu.Unlock()
		if healthy != 99 {
			t.Errorf("behind 100 silent targets, %d of 99 were read in 0.2 s", healthy)
		}
	})
}
