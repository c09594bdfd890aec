package lab_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/lab"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/sa"
)

var (
	differentialSeed    = flag.Uint64("seed", 1, "the seed of the differential test")
	differentialQueries = flag.Int("queries", 4000, "how many queries it sends on each fabric")
)

const differentialHosts = 12

// clientMasks are the PathRecord masks of IPoIB, rdma_cm over IPv4 and IPv6, SRP,
// srp_daemon (two), libibmad, osmtest (three, the last also Open MPI's).
var clientMasks = []mad.Mask{0x340c, 0x780f, 0x3c0f, 0x300f, 0x2030, 0x124c, 0x0c, 0x1008, 0x100c, 0x30}

// queries draws from few values and often varies an earlier query in one place. So a
// field that the cache's key wrongly leaves out soon gets another query's answer.
type queries struct {
	*rand.Rand
	lids  []mad.LID // base LIDs, by host
	lmc   int
	drawn []mad.Message
}

func pick[T any](q *queries, from ...T) T { return from[q.IntN(len(from))] }

func (q *queries) oneIn(n int) bool { return q.IntN(n) == 0 }

func (q *queries) end(usual lab.Host) (mad.GID, mad.LID) {
	switch q.IntN(40) {
	case 0:
		return lab.Host(100 + q.IntN(3)).GID(), pick[mad.LID](q, 0, 3000, 0xbfff, 0xffff)
	case 1:
		return mad.NewGID(0xfec0<<48, usual.GUID()), 0 // another subnet
	case 2:
		return mad.NewGID(0xff12401bffff0000, 0xffffffff), 0xc000 // IPoIB's broadcast group
	case 3:
		return mad.GID{}, 1
	case 4, 5:
		usual = lab.Host(q.IntN(len(q.lids)))
	}
	return usual.GID(), q.lids[usual] + mad.LID(q.IntN(1<<q.lmc))
}

// record fills in every field: one that the mask leaves out must not matter, or must
// matter as it does to the SA.
func (q *queries) record() []byte {
	p := mad.PathRecord{
		ServiceID: pick[mad.ServiceID](q, 0, 0x010603dc, 0x01061144, 0x01064e51, 0x01060016, 0x0100000001060016),
		FlowLabel: pick[uint32](q, 0, 0, 5), HopLimit: pick[uint8](q, 0, 0, 1, 64), TClass: pick[uint8](q, 0, 0, 96),
		RawTraffic: q.oneIn(10), Reversible: !q.oneIn(4), NumbPath: pick[uint8](q, 1, 1, 1, 1, 0, 2, 3, 127),
		PKey:     pick[mad.PKey](q, 0xffff, 0xffff, 0xffff, 0xffff, 0x7fff, 0x8010, 0x0010, 0x8020, 0x8020, 0x0020, 0x8030, 0x1234, 0),
		QoSClass: pick[mad.QoSClass](q, 0, 0, 7, 9), SL: pick[mad.SL](q, 0, 0, 1, 2, 4),
		MTUSelector: mad.Selector(q.IntN(4)), MTU: pick[mad.MTU](q, 0, 1, 3, 4, 4, 5, 9),
		RateSelector: mad.Selector(q.IntN(4)), Rate: pick[mad.Rate](q, 0, 2, 3, 6, 7, 7, 16, 60),
		LifeSelector: mad.Selector(q.IntN(4)), Life: pick[uint8](q, 0, 10, 18, 18, 63), Preference: pick[uint8](q, 0, 0, 1),
	}
	p.SGID, p.SLID = q.end(local)
	p.DGID, p.DLID = q.end(lab.Host(q.IntN(len(q.lids))))
	b := p.Append(nil)
	if q.oneIn(20) {
		b[58+q.IntN(6)] = 0xff // reserved
	}
	return b
}

func (q *queries) next() mad.Message {
	var m mad.Message
	switch kind := q.IntN(20); {
	case kind == 0:
		return q.other()
	case kind < 10 && len(q.drawn) > 0:
		m = q.vary(pick(q, q.drawn...))
	default:
		mask := pick(q, clientMasks...)
		for q.oneIn(3) {
			mask |= pick(q, mad.PathMTUSelector|mad.PathMTU, mad.PathRateSelector|mad.PathRate, mad.PathLifeSelector|mad.PathLife,
				mad.PathSL, mad.PathPKey, mad.PathServiceID, mad.PathQoSClass, mad.PathNumbPath)
		}
		if q.oneIn(20) {
			mask = mad.Mask(q.Uint32N(1 << 24))
		}
		m = mad.NewRequest(pick(q, mad.Get, mad.Get, mad.GetTable), mad.AttrPathRecord, mask, q.record())
	}
	q.drawn = append(q.drawn, m)
	return m
}

// vary changes a bit of the mask, the method, or one field.
func (q *queries) vary(m mad.Message) mad.Message {
	m = slices.Clone(m)
	switch q.IntN(6) {
	case 0:
		m.SetMask(m.Mask() ^ 1<<pick(q, q.IntN(23), q.IntN(23), q.IntN(64)))
	case 1:
		m.SetMethod(m.Method() ^ mad.Get ^ mad.GetTable)
	case 2:
		other := q.record()
		copy(m.Data()[8:24], other[8:]) // the destination
		copy(m.Data()[40:42], other[40:])
	default:
		fields := []int{0, 8, 24, 40, 42, 44, 47, 48, 49, 50, 52, 54, 55, 56, 57, 58, 64}
		i := q.IntN(len(fields) - 1)
		copy(m.Data()[fields[i]:fields[i+1]], q.record()[fields[i]:])
	}
	return m
}

// other returns a query for anything but a PathRecord.
func (q *queries) other() mad.Message {
	method, h := pick(q, mad.Get, mad.GetTable), lab.Host(q.IntN(len(q.lids)))
	gid, lid := q.end(h)
	switch q.IntN(6) {
	case 0:
		return mad.NewRequest(method, mad.AttrClassPortInfo, 0, nil)
	case 1:
		return getMulti(h, uint8(q.IntN(5)))
	case 2:
		return mad.NewRequest(method, pick(q, mad.AttrPortInfoRecord, mad.AttrLinkRecord), 1, []byte{byte(lid >> 8), byte(lid)})
	case 3:
		service := mad.ServiceRecord{ID: pick[mad.ServiceID](q, 1, 2), GID: gid, Name: pick(q, "lab", "other")}
		return mad.NewRequest(method, mad.AttrServiceRecord, pick(q, 0, mad.ServiceServiceID, mad.ServiceName, mad.ServiceGID), service.Append(nil))
	}
	node := mad.NodeRecord{LID: lid, PortGUID: gid.GUID(), NodeGUID: gid.GUID() - 1, Description: h.String()}
	return mad.NewRequest(method, mad.AttrNodeRecord, pick(q, 0, mad.NodeLID, mad.NodePortGUID, mad.NodeNodeGUID, mad.NodeDescription), node.Append(nil))
}

func TestProxyAnswersAsOpenSM(t *testing.T) {
	t.Parallel()
	for name, fabric := range map[string]struct {
		sm      lab.SMConfig
		replica proxy.ReplicaMode
	}{
		"plain":                   {lab.SMConfig{}, proxy.ReplicaAuto},
		"LMC and partitions":      {lab.SMConfig{LMC: 2, Partitions: partitions}, proxy.ReplicaAuto},
		"LMC, partitions and QoS": {lab.SMConfig{LMC: 1, Partitions: partitions, QoSPolicy: qosPolicy}, proxy.ReplicaAuto},
		"replica always":          {lab.SMConfig{LMC: 1, Partitions: partitions}, proxy.ReplicaAlways},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t, differentialHosts)
			l.StartSM(fabric.sm)
			q := &queries{Rand: rand.New(rand.NewPCG(*differentialSeed, 0)), lmc: fabric.sm.LMC}
			for h := range lab.Host(differentialHosts) {
				q.lids = append(q.lids, l.Info(h).LID)
			}
			cfg := proxy.DefaultConfig()
			cfg.Replica.Mode = fabric.replica
			b := newBench(t, l, cfg, nil)
			service := mad.ServiceRecord{ID: 1, GID: local.GID(), PKey: mad.DefaultPKey, Lease: mad.LeaseForever, Name: "lab"}
			const identity = mad.ServiceServiceID | mad.ServiceGID | mad.ServicePKey | mad.ServiceLease | mad.ServiceName
			if a := ask(t, b.proxied, mad.NewRequest(mad.Set, mad.AttrServiceRecord, identity, service.Append(nil))); a.status != mad.StatusOK {
				t.Fatalf("registering a service: %v", a)
			}
			compare(t, b, q)
		})
	}
}

// askAll returns the answer to each request. It asks in this order, a few at a time.
func askAll(t *testing.T, c *sa.Client, requests []mad.Message, order []int) []answer {
	answers := make([]answer, len(requests))
	g, ctx := errgroup.WithContext(t.Context())
	g.SetLimit(16)
	for _, i := range order {
		g.Go(func() (err error) {
			if answers[i], err = answerOf(c.DoWith(ctx, requests[i], sa.Options{Alone: true})); err != nil {
				return fmt.Errorf("query %d, %x: %w", i, requests[i], err)
			}
			return nil
		})
	}
	check(t, g.Wait())
	return answers
}

func compare(t *testing.T, b *bench, q *queries) {
	n := *differentialQueries
	requests := make([]mad.Message, n)
	for i := range requests {
		requests[i] = q.next()
	}
	want := askAll(t, b.direct, requests, q.Perm(n))
	paths, statuses := 0, map[mad.Status]int{}
	for _, a := range want {
		if statuses[a.status]++; a.hasPath() {
			paths++
		}
	}
	var hits [2]uint64
	for pass, name := range []string{"cold", "warm"} {
		before, differences := b.Status().Hits, 0
		for i, got := range askAll(t, b.proxied, requests, q.Perm(n)) {
			if got == want[i] {
				continue
			}
			if differences++; differences <= 3 {
				request, _ := answerOf(requests[i], nil)
				t.Logf("query:  %v\nOpenSM: %v\nproxy:  %v", request, want[i], got)
			}
		}
		if differences > 0 {
			t.Errorf("%s, %d answers differ", name, differences)
		}
		hits[pass] = b.Status().Hits - before
	}
	t.Logf("%d queries, %d with paths; statuses %v; hits %d cold and %d warm; %d tables in the replica",
		n, paths, statuses, hits[0], hits[1], b.Status().Tables)
	if paths < n/3 || len(statuses) < 4 || hits[0] == 0 || hits[1] < uint64(n/3) {
		t.Error("too few queries had paths, errors or hits for the comparison to mean much")
	}
}

// Only a table of three paths at most arrives whole under ibsim. The tenant partition's does,
// and as that is a small partition, only preload fetches it.
func TestReplicaAnswersAsOpenSM(t *testing.T) {
	t.Parallel()
	const hosts, tenant = 24, 0x8020
	members := []lab.Host{3, 6} // that the local host, a limited member, can reach
	tenantFirst := strings.Replace(partitions, "tenant=0x0020,", "tenant=0x0020, indx0,", 1)
	for name, sm := range map[string]lab.SMConfig{
		"QoS off": {LMC: 2, Partitions: tenantFirst},
		"QoS on":  {LMC: 1, Partitions: tenantFirst, QoSPolicy: qosPolicy},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t, hosts)
			l.StartSM(sm)
			template := mad.PathRecord{ServiceID: 0x01064e51, Reversible: true, NumbPath: 1, PKey: tenant}
			cfg := proxy.DefaultConfig()
			cfg.Policy = must(policy.NewRules(
				policy.Rule{Match: policy.Match{Clients: []policy.Client{policy.IPoIB}}},
				policy.Rule{Match: policy.Match{ServiceIDs: []policy.Range[mad.ServiceID]{{First: template.ServiceID, Last: template.ServiceID + 1}}}, EquivalentServiceIDs: true},
			))(t)
			b := newBench(t, l, cfg, nil)
			for table, mask := range map[string]mad.Mask{"ipoib": ipoibMask | mad.PathTClass, "rdma_cm": rdmaCMMask} {
				check(t, b.Preload(t.Context(), []string{table}, nil))
				for _, h := range members {
					request, before := pathQuery(mad.Get, h, mask, template), b.Status().Hits
					got, want := ask(t, b.proxied, request), ask(t, b.direct, request)
					if hit := b.Status().Hits > before; got != want || !want.hasPath() || !hit {
						t.Errorf("mask %v to %v, a hit: %v\nOpenSM: %v\nproxy:  %v", mask, h, hit, want, got)
					}
				}
			}
		})
	}
}
