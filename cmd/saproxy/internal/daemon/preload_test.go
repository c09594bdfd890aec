package daemon

import (
	"context"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/simmaster"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

// fetched returns the tables that a preload fetches, each as "port table".
func (f *fixture) fetched(req control.Preload) (tables []string, err error) {
	err = control.PreloadCall.Each(f.t.Context(), f.client, req, func(p control.Preloaded) error {
		if p.Skipped == "" {
			tables = append(tables, p.Port+" "+p.Table)
		}
		return nil
	})
	slices.Sort(tables)
	return tables, err
}

func TestPreloadIfNeeded(t *testing.T) {
	f := newFixture(t, "a:1")
	f.plug("b:1", &device{node: 1, ipoib: true})
	f.mustStart()
	for i, step := range []struct {
		req  control.Preload
		want []string
	}{
		{control.Preload{IfNeeded: true, Only: []string{"rdma_cm"}}, []string{"b:1 rdma_cm"}},
		{control.Preload{IfNeeded: true, Only: []string{"rdma_cm", "srp"}}, []string{"a:1 srp", "b:1 srp"}},
		{control.Preload{IfNeeded: true}, []string{"b:1 nodes", "b:1 rdma_cm6", "b:1 services"}},
		{control.Preload{Only: []string{"rdma_cm"}}, []string{"a:1 rdma_cm", "b:1 rdma_cm"}},
	} {
		if got, err := f.fetched(step.req); err != nil || !slices.Equal(got, step.want) {
			t.Errorf("step %d fetched %q, %v; want %q", i, got, err, step.want)
		}
	}
}

func TestPreloadOfATenantsPartition(t *testing.T) {
	const tenant mad.PKey = 0x8010
	f := newFixture(t, "a:1", "b:1")
	for _, node := range []int{1, 5} {
		f.fabric.SetPKeys(node, mad.DefaultPKey, tenant)
	}
	f.await("the SM has set the P_Keys", func() bool { return f.fabric.Answer(1, cmQuery(f.fabric, 1, 5, tenant)).Status() == mad.StatusOK })
	f.mustStart()
	req := control.Preload{Only: []string{"rdma_cm"}, PKey: 0x10}
	if got, err := f.fetched(req); err != nil || !slices.Equal(got, []string{"b:1 rdma_cm"}) {
		t.Errorf("fetched %q, %v", got, err)
	}
	query := cmQuery(f.fabric, 1, 5, tenant)
	if hit := f.engine("b:1").TryAsk(policy.RDMACM, query); hit == nil || !cmp.Equal(hit.Data()[:mad.PathRecordSize], f.fabric.Answer(1, query).Data()[:mad.PathRecordSize]) {
		t.Errorf("the tenant's lookup gets %x from what is held", hit)
	}
	req.PKey = 0x11
	if _, err := f.fetched(req); err == nil {
		t.Error("a partition that no port is in passed in silence")
	}
}

func cmQuery(f *sim.Fabric, from, to int, pkey mad.PKey) mad.Message {
	path := mad.PathRecord{ServiceID: mad.TCPService(4420), SGID: f.GID(from), DGID: f.GID(to), Reversible: true, NumbPath: 1, PKey: pkey}
	return mad.NewRequest(mad.Get, mad.AttrPathRecord, mad.MaskRDMACM, path.Append(nil))
}

// onFakeClock gives a test an engine on a fabric whose SA costs what OpenSM does.
func onFakeClock(t *testing.T, nodes int, prepare func(*sim.Fabric, *proxy.Config), test func(*testing.T, *sim.Fabric, *proxy.Engine)) {
	synctest.Test(t, func(t *testing.T) {
		fabric, cfg := sim.DefaultConfig(), proxy.DefaultConfig()
		fabric.Nodes = nodes
		f := sim.New(fabric)
		defer f.Close()
		prepare(f, &cfg)
		e, err := proxy.New(f.Port(0), cfg)
		if err != nil {
			t.Fatal(err)
		}
		defer e.Close()
		test(t, f, e)
	})
}

func preloadCM(t *testing.T, e *proxy.Engine, opts proxy.PreloadOptions) (result proxy.Preloaded) {
	t.Helper()
	opts.Only = []string{"rdma_cm"}
	if err := e.PreloadWith(t.Context(), opts, func(p proxy.Preloaded) { result = p }); err != nil {
		t.Fatal(err)
	}
	return result
}

func TestATableThatIsAboutToExpireIsNeeded(t *testing.T) {
	onFakeClock(t, 16, func(*sim.Fabric, *proxy.Config) {}, func(t *testing.T, _ *sim.Fabric, e *proxy.Engine) {
		opts := proxy.PreloadOptions{IfNeeded: true}
		preloadCM(t, e, opts)
		time.Sleep(proxy.DefaultConfig().Replica.Sweep - 90*time.Second)
		if p := preloadCM(t, e, opts); p.Skipped == "" {
			t.Error("fetched a table that had 90 s left")
		}
		time.Sleep(time.Minute)
		if p := preloadCM(t, e, opts); p.Skipped != "" {
			t.Errorf("skipped a table that had 30 s left: %s", p.Skipped)
		}
	})
}

func TestOnlyALargeJobIsWorthATable(t *testing.T) {
	onFakeClock(t, 4200, func(*sim.Fabric, *proxy.Config) {}, func(t *testing.T, f *sim.Fabric, e *proxy.Engine) {
		for _, nodes := range []int{100, 200} {
			job := control.Job{Nodes: nodes, MaxWait: time.Minute}
			p := preloadCM(t, e, proxy.PreloadOptions{Admit: takeTurns(t.Context(), job, 1)})
			if records := f.Stats().Records; (records > 4200) != (nodes == 200) {
				t.Errorf("after a job of %d nodes, the SA has sent %d records: %+v", nodes, records, p)
			}
		}
	})
}

func TestTheNodesOfAJobLeaveTheSAHalfIdle(t *testing.T) {
	const table, ports = 10 * time.Millisecond, 2
	for _, job := range []control.Job{{Nodes: 500, MaxWait: time.Minute}, {Nodes: 4000, MaxWait: 10 * time.Second}} {
		synctest.Test(t, func(t *testing.T) {
			start, turns := time.Now(), make(chan time.Duration, job.Nodes*ports)
			for range cap(turns) {
				go func() {
					if takeTurns(context.Background(), job, ports)(proxy.TableCost{Time: table, Lookups: 499}) == "" {
						turns <- time.Since(start)
					} else if time.Since(start) > 0 {
						t.Error("a node waited, and then skipped the table")
					}
				}()
			}
			time.Sleep(time.Hour)
			fetched, last := len(turns), time.Duration(0)
			for range fetched {
				last = max(last, <-turns)
			}
			if busy := float64(fetched) * float64(table) / float64(last); busy < 0.35 || busy > 0.65 || last > job.MaxWait {
				t.Errorf("%+v: %d tables in %v keep the SA %.0f%% busy", job, fetched, last, 100*busy)
			}
		})
	}
}

func TestACancelledJobFetchesNothing(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if takeTurns(ctx, control.Job{Nodes: 1000, MaxWait: 1000 * time.Hour}, 1)(proxy.TableCost{Time: time.Minute}) == "" {
		t.Error("the table was admitted")
	}
}

func TestPreloadWaitsForALateMaster(t *testing.T) {
	var site *simmaster.Site
	prepare := func(f *sim.Fabric, cfg *proxy.Config) {
		site = simmaster.New(f, "qos-ulps\ndefault : 0\nend-qos-ulps\n")
		cfg.Master = &proxy.MasterConfig{PublicKey: site.PublicKey}
	}
	onFakeClock(t, 16, prepare, func(t *testing.T, f *sim.Fabric, e *proxy.Engine) {
		if p := preloadCM(t, e, proxy.PreloadOptions{}); !strings.Contains(p.Skipped, "the master gives no voucher") {
			t.Errorf("without the master: %+v", p)
		}
		m, err := site.Start(f.SM())
		if err != nil {
			t.Fatal(err)
		}
		defer m.Close()
		time.Sleep(time.Minute)
		f.SetFaults(sim.Faults{Loss: 1}) // as a loaded host stalls
		time.AfterFunc(1500*time.Millisecond, func() { f.SetFaults(sim.Faults{}) })
		if p := preloadCM(t, e, proxy.PreloadOptions{}); p.Skipped != "" || p.Records == 0 {
			t.Errorf("with a master that is late: %+v", p)
		}
	})
}
