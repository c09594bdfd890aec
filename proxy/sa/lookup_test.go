package sa_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port/sim"
	"github.com/saproxy/saproxy/proxy/sa"
)

func lookupOn(t *testing.T, cfg sim.Config) (*sim.Fabric, sa.Lookup) {
	fabric := sim.New(cfg)
	client, err := sa.New(fabric.Port(0), sa.DefaultConfig())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		client.Close()
		fabric.Close()
	})
	return fabric, sa.Lookup{SA: client, GID: fabric.GID(0), LID: fabric.LID(0)}
}

func TestLookupByEveryKindOfTarget(t *testing.T) {
	fabric, l := lookupOn(t, sim.Config{LMC: 1})
	nodes, err := l.Nodes(t.Context(), sa.ByLID(fabric.LID(3)))
	if err != nil {
		t.Fatal(err)
	}
	node := nodes[0]
	services := []mad.ServiceRecord{
		{ID: 7, GID: fabric.GID(3), PKey: mad.DefaultPKey, Lease: mad.LeaseForever, Name: "storage"},
		{ID: 8, GID: fabric.GID(4), PKey: mad.DefaultPKey, Lease: mad.LeaseForever, Name: "other"},
	}
	for _, s := range services {
		const all = mad.ServiceServiceID | mad.ServiceGID | mad.ServicePKey | mad.ServiceLease | mad.ServiceName
		if r, err := l.SA.Do(t.Context(), mad.NewRequest(mad.Set, mad.AttrServiceRecord, all, s.Append(nil))); err != nil || r.Status() != mad.StatusOK {
			t.Fatal(r, err)
		}
	}
	host, _, _ := strings.Cut(node.Description, " ")
	for _, target := range []sa.Target{
		sa.ByGID(fabric.GID(3)), sa.ByLID(node.LID), sa.ByPortGUID(node.PortGUID), sa.ByNodeGUID(node.NodeGUID),
		sa.ByName(node.Description), sa.ByName(strings.ToUpper(host)),
	} {
		if got, err := l.Nodes(t.Context(), target); err != nil || !cmp.Equal(got, nodes) {
			t.Errorf("nodes of %v: %v, %v", target, got, err)
		}
		if got, err := l.Paths(t.Context(), target, sa.PathOptions{}); err != nil || len(got) != 1 || got[0].DLID != node.LID || got[0].SGID != l.GID {
			t.Errorf("paths to %v: %v, %v", target, got, err)
		}
		if got, err := l.Services(t.Context(), target, sa.ServiceOptions{}); err != nil || !cmp.Equal(got, services[:1]) {
			t.Errorf("services of %v: %v, %v", target, got, err)
		}
	}
	for _, o := range []sa.ServiceOptions{{Name: "other"}, {ID: new(mad.ServiceID(8)), PKey: new(mad.DefaultPKey)}} {
		if got, err := l.Services(t.Context(), sa.Target{}, o); err != nil || !cmp.Equal(got, services[1:]) {
			t.Errorf("services %+v: %v, %v", o, got, err)
		}
	}
	if got, err := l.Paths(t.Context(), sa.ByName(host), sa.PathOptions{All: true}); err != nil || len(got) != 4 {
		t.Errorf("all paths with LMC 1: %v, %v", got, err)
	}
	for _, target := range []sa.Target{sa.ByLID(9999), sa.ByNodeGUID(1), sa.ByName(host[:3]), sa.ByName("no such")} {
		if got, err := l.Paths(t.Context(), target, sa.PathOptions{}); !errors.Is(err, sa.ErrNotFound) || got != nil {
			t.Errorf("paths to %v: %v, %v", target, got, err)
		}
	}
	if _, err := l.Nodes(t.Context(), sa.ByName(node.Description+strings.Repeat("\x00", 64))); err == nil {
		t.Error("a name that is too long was cut to fit")
	}
}

func TestLookupOptionsMakeTheKernelsQuery(t *testing.T) {
	var sent mad.Message
	l := sa.Lookup{GID: mad.GID{1}, LID: 1, SA: sa.DoerFunc(func(_ context.Context, req mad.Message) (mad.Message, error) {
		sent = req
		return req.AppendError(nil, mad.StatusDenied), nil
	})}
	want := mad.PathRecord{ServiceID: 5, DGID: mad.GID{2}, SGID: l.GID, Reversible: true, NumbPath: 1, PKey: 0x8001}
	_, err := l.Paths(t.Context(), sa.ByGID(want.DGID), sa.PathOptions{
		PKey: &want.PKey, ServiceID: &want.ServiceID, QoSClass: &want.QoSClass, Reversible: true,
	})
	if got, _ := mad.ParsePathRecord(sent.Data()); sent.Mask() != 0x780f || sent.Method() != mad.Get || got != want {
		t.Errorf("sent %v %v %+v", sent.Method(), sent.Mask(), got)
	}
	if !errors.Is(err, sa.StatusError{Status: mad.StatusDenied}) {
		t.Errorf("got %v", err)
	}
}

func TestLookupSkipsAPortWithoutAPath(t *testing.T) {
	l := sa.Lookup{GID: mad.GID{1}, LID: 1, SA: sa.DoerFunc(func(_ context.Context, req mad.Message) (mad.Message, error) {
		if req.Attr() == mad.AttrNodeRecord {
			var table []byte
			for guid := range mad.GUID(3) {
				table = append(mad.NodeRecord{PortGUID: guid}.Append(table), 0, 0, 0, 0)
			}
			return req.AppendReply(nil, 112, table), nil
		}
		if p, _ := mad.ParsePathRecord(req.Data()); p.DGID.GUID() == 1 {
			return req.AppendError(nil, mad.StatusNoRecords), nil
		}
		return req.AppendReply(nil, mad.PathRecordSize, req.Data()), nil
	})}
	got, err := l.Paths(t.Context(), sa.ByNodeGUID(9), sa.PathOptions{})
	if err != nil || len(got) != 2 || got[1].DGID != mad.NewGID(l.GID.Prefix(), 2) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestLookupSaysThatATableWasCut(t *testing.T) {
	fabric, l := lookupOn(t, sim.Config{})
	fabric.SetFaults(sim.Faults{Tables: sim.TablesCut})
	if got, err := l.Paths(t.Context(), sa.Target{}, sa.PathOptions{}); !errors.Is(err, sa.ErrCut) || len(got) != 3 {
		t.Errorf("got %d paths, %v", len(got), err)
	}
	// Absence from a part of the table proves nothing.
	if _, err := l.Paths(t.Context(), sa.ByName("absent"), sa.PathOptions{}); !errors.Is(err, sa.ErrCut) || errors.Is(err, sa.ErrNotFound) {
		t.Errorf("got %v", err)
	}
}

func TestLookupKeepsTheCallersTimeoutAndRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fabric, l := lookupOn(t, sim.Config{})
		fabric.SetFaults(sim.Faults{Silent: true})
		l.Timeout, l.Retries = 100*time.Millisecond, 3
		start := time.Now()
		_, err := l.Nodes(t.Context(), sa.ByLID(l.LID))
		if took, sent := time.Since(start), fabric.Stats().Transactions(); !errors.Is(err, sa.ErrTimeout) || sent != 4 || took > 500*time.Millisecond {
			t.Errorf("%v after %v and %d requests", err, took, sent)
		}

		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		if _, err := l.Nodes(ctx, sa.ByLID(l.LID)); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("with a shorter context: %v", err)
		}

		time.AfterFunc(150*time.Millisecond, func() { fabric.SetFaults(sim.Faults{}) })
		if _, err := l.Nodes(t.Context(), sa.ByLID(l.LID)); err != nil {
			t.Errorf("with the SA back for the third try: %v", err)
		}
	})
}
