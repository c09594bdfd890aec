package cluster

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/bench"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/lab"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port/sim"
	"github.com/saproxy/saproxy/proxy/sa"
)

// TestFabricAnswersLikeOpenSM holds the model that the scale runs and the soak trust
// against the real thing, on two fabrics that differ only in their addresses.
func TestFabricAnswersLikeOpenSM(t *testing.T) {
	const hosts, asker = 6, 1
	l := lab.New(t, hosts)
	l.StartSM(lab.SMConfig{
		LMC: 1,
		Partitions: fmt.Sprintf("Default=0x7fff : ALL=full;\nblue=0x10 : %v=full, %v=limited, %v=limited;\n",
			lab.Host(1).GUID(), lab.Host(2).GUID(), lab.Host(3).GUID()),
		QoSPolicy: "qos-ulps\ndefault : 0\nany, service-id 100-199 : 3\nend-qos-ulps\n",
	})
	client, err := sa.New(l.Port(asker), sa.DefaultConfig())
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()

	f := sim.New(sim.Config{Nodes: hosts, LMC: 1})
	defer f.Close()
	f.SetQoS(true, sim.QoSRule{FirstID: 100, LastID: 199, SL: 3}, sim.QoSRule{})
	var actual, model []bench.Peer
	for h := range hosts {
		info := l.Info(lab.Host(h))
		actual, model = append(actual, bench.Peer{GID: info.GID, LID: info.LID}), append(model, bench.Peer{GID: f.GID(h), LID: f.LID(h)})
		own, err := client.Do(t.Context(), bench.RDMACM.Request(actual[h], actual[h], 0))
		if err != nil {
			t.Fatal(err)
		}
		path, _ := mad.ParsePathRecord(own.Data())
		f.SetLink(sim.Link{MTU: path.MTU, Rate: path.Rate}, h)
		f.SetPKeys(h, info.PKeys...)
	}
	nobody := bench.Peer{GID: mad.NewGID(mad.DefaultPrefix, 7), LID: 9000}
	actual, model = append(actual, nobody), append(model, nobody)

	withPaths := 0
	const queries = 3000
	for seed := range uint64(queries) {
		want, err := client.Do(t.Context(), randomQuery(seed, actual))
		if err != nil && !errors.Is(err, sa.ErrCut) {
			t.Fatal(err)
		}
		req := randomQuery(seed, model)
		got := f.Answer(asker, req)
		gotPaths, wantPaths := anonymous(got, model), anonymous(want, actual)
		if err != nil {
			gotPaths = gotPaths[:min(len(gotPaths), len(wantPaths))]
		}
		if got.Status() != want.Status() || !slices.Equal(gotPaths, wantPaths) {
			template, _ := mad.ParsePathRecord(req.Data())
			t.Fatalf("seed %d: %v %v %+v\nsim:    %v %+v\nOpenSM: %v %+v", seed, req.Method(), req.Mask(), template, got.Status(), gotPaths, want.Status(), wantPaths)
		}
		withPaths += min(1, len(wantPaths))
	}
	if withPaths < queries/5 {
		t.Errorf("only %d of %d queries had a path", withPaths, queries)
	}
}

// randomQuery asks for the paths between two of the peers. A seed gives the same query
// on any fabric.
func randomQuery(seed uint64, peers []bench.Peer) mad.Message {
	r := rand.New(rand.NewPCG(seed, 0))
	from, to := peers[r.IntN(len(peers))], peers[r.IntN(len(peers))]
	p := mad.PathRecord{
		SGID: from.GID, DGID: to.GID, SLID: from.LID + mad.LID(r.IntN(2)), DLID: to.LID + mad.LID(r.IntN(2)),
		ServiceID: mad.ServiceID(r.IntN(300)), NumbPath: uint8(r.IntN(4)), Reversible: r.IntN(2) == 0, RawTraffic: r.IntN(2) == 0,
		PKey: []mad.PKey{0xffff, 0x7fff, 0x8010, 0x10, 0x8020}[r.IntN(5)], SL: mad.SL(3 * r.IntN(2)),
		MTUSelector: mad.Selector(r.IntN(4)), MTU: mad.MTU(r.IntN(7)),
		RateSelector: mad.Selector(r.IntN(4)), Rate: mad.Rate(r.IntN(11)),
		LifeSelector: mad.Selector(r.IntN(4)), Life: uint8(r.IntN(22)),
	}
	if p.RateSelector == mad.LessThan && p.Rate.Mbps() > 10_000 {
		p.Rate = 3 // above that, OpenSM's next lower rate also depends on the ports' capabilities
	}
	mask := []mad.Mask{mad.PathSGID, mad.PathSLID, mad.PathSGID | mad.PathSLID}[r.IntN(3)] |
		[]mad.Mask{mad.PathDGID, mad.PathDLID, mad.PathDGID | mad.PathDLID}[r.IntN(3)]
	for _, bits := range []mad.Mask{
		mad.PathServiceID, mad.PathNumbPath, mad.PathReversible, mad.PathRawTraffic, mad.PathPKey, mad.PathSL,
		mad.PathMTUSelector | mad.PathMTU, mad.PathRateSelector | mad.PathRate, mad.PathLifeSelector | mad.PathLife,
	} {
		if r.IntN(5) == 0 {
			mask |= bits
		}
	}
	if r.IntN(20) == 0 {
		mask ^= 1 << r.IntN(2) // half a ServiceID
	}
	return mad.NewRequest([]mad.Method{mad.Get, mad.GetTable}[r.IntN(2)], mad.AttrPathRecord, mask, p.Append(nil))
}

// anonymous returns m's paths with each port's number in place of its addresses.
func anonymous(m mad.Message, peers []bench.Peer) (paths []mad.PathRecord) {
	rename := func(gid *mad.GID, lid *mad.LID) {
		i := slices.IndexFunc(peers, func(p bench.Peer) bool { return p.GID == *gid })
		*gid, *lid = mad.GID{15: byte(i)}, *lid-peers[i].LID
	}
	for record := range m.Records() {
		p, _ := mad.ParsePathRecord(record)
		rename(&p.SGID, &p.SLID)
		rename(&p.DGID, &p.DLID)
		paths = append(paths, p)
	}
	return paths
}
