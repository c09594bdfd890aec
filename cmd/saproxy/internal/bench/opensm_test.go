package bench_test

import (
	"flag"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/bench"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/lab"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/sa"
)

var labHosts = flag.Int("hosts", lab.MaxHosts, "the size of the fat tree under a real OpenSM")

// The parts of the hosts of that tree. The nodes that launch follow the master's.
const (
	smHost lab.Host = iota
	masterHost
	firstNode
)

// processCPU returns the time for which all threads of a program have run.
func processCPU(b *testing.B, p *lab.Process) time.Duration {
	const cpuClockSched = 2 // as clock_getcpuclockid(3) makes a process's clock
	var t unix.Timespec
	if err := unix.ClockGettime(int32(^p.Cmd.Process.Pid<<3|cpuClockSched), &t); err != nil {
		b.Fatal(err)
	}
	return time.Duration(t.Nano())
}

// shareOfLaunch returns one node's lookups in an all-to-all job of 4 ranks a node, in which
// each rank connects to half of the others.
func shareOfLaunch(from lab.Host, hosts int) (requests []mad.Message) {
	const ranks = 4
	ports := ephemeralPorts(hosts*ranks, 1)
	for rank := int(from) * ranks; rank < int(from+1)*ranks; rank++ {
		for k := 1; k <= len(ports)/2; k++ {
			peer := (rank + k) % len(ports)
			to := bench.Peer{GID: lab.Host(peer / ranks).GID()}
			requests = append(requests, bench.RDMACM.Request(bench.Peer{GID: from.GID()}, to, mad.TCPService(ports[peer])))
		}
	}
	return requests
}

// askAll returns the answers of whatever serves at a LID, with 8 requests in flight.
func askAll(b *testing.B, p port.Port, at mad.LID, requests []mad.Message) []mad.Message {
	client, err := sa.New(p, sa.DefaultConfig())
	if err != nil {
		b.Fatal(err)
	}
	defer client.Close()
	client.SetSA(port.Addr{LID: at, QP: port.GSIQP})
	answers := make([]mad.Message, len(requests))
	var g errgroup.Group
	g.SetLimit(8)
	for i, req := range requests {
		g.Go(func() (err error) {
			answers[i], err = client.DoWith(b.Context(), req, sa.Options{Alone: true})
			return err
		})
	}
	if err := g.Wait(); err != nil {
		b.Fatal(err)
	}
	return answers
}

// launchOnOpenSM is an uneven fat tree under OpenSM, with a QoS policy of ten classes.
type launchOnOpenSM struct {
	*lab.Lab
	sm     *lab.SM
	master *lab.Master
}

func startLaunchOnOpenSM(b *testing.B, masterArgs ...string) launchOnOpenSM {
	l := launchOnOpenSM{Lab: lab.NewTree(b, lab.FatTree(*labHosts))}
	policy, _ := tenClasses(0)
	l.sm = l.StartSM(lab.SMConfig{Host: smHost, QoSPolicy: policy})
	l.master = l.StartMaster(masterHost, l.sm, masterArgs...)
	l.master.Await("full coverage, and classes", func() bool {
		s := l.master.Status()
		return s.FullCoverage && s.Classes > 0 && (s.Sharing == nil || s.Sharing.Off == "")
	})
	return l
}

// launch makes a node's lookups through a new daemon and then directly, and compares the
// answers. It returns all of OpenSM's CPU meanwhile, which includes the master's queries, and
// the records that the daemon got, with those that the master got for sharing.
func (l launchOnOpenSM) launch(b *testing.B, node lab.Host) (direct, proxied time.Duration, records uint64) {
	before := l.sharingRecords()
	d, p, info := l.StartDaemon(node, l.master.NodeConfig()), l.Port(node), l.Info(node)
	defer d.Stop()
	defer p.Close()
	requests := shareOfLaunch(node, *labHosts)

	start := processCPU(b, l.sm.Process)
	got := askAll(b, p, info.LID, requests)
	between := processCPU(b, l.sm.Process)
	expectVouchers(b, d)
	records = status(b, d).Ports[0].SA.Records + l.sharingRecords() - before
	want := askAll(b, p, info.SMLID, requests)
	direct, proxied = processCPU(b, l.sm.Process)-between, between-start

	for i := range want {
		if want[i].Status() != mad.StatusOK || !bench.Same(got[i], want[i]) {
			b.Fatalf("%v got %s; want %s", node, bench.Describe(got[i]), bench.Describe(want[i]))
		}
	}
	b.Logf("%v: %d lookups cost OpenSM %v directly, and %v and %d records through a cold saproxy", node, len(requests), direct, proxied, records)
	return direct, proxied, records
}

func (l launchOnOpenSM) sharingRecords() uint64 {
	if s := l.master.Status().Sharing; s != nil {
		return s.Records
	}
	return 0
}

// BenchmarkOpenSMLaunch measures a real OpenSM's CPU for one node's share of a launch. It
// reports the medians of five nodes.
func BenchmarkOpenSMLaunch(b *testing.B) {
	b.Run("own tables", func(b *testing.B) { startLaunchOnOpenSM(b).measure(b) })
	b.Run("shared tables", func(b *testing.B) {
		l := startLaunchOnOpenSM(b, "--share-tables")
		l.measure(b)
		b.Logf("%+v", *l.master.Status().Sharing)
	})
}

func (l launchOnOpenSM) measure(b *testing.B) {
	var direct, proxied, records []float64
	for b.Loop() {
		for node := firstNode; node < firstNode+5; node++ {
			d, p, n := l.launch(b, node)
			direct, proxied, records = append(direct, d.Seconds()), append(proxied, p.Seconds()), append(records, float64(n))
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(middle(direct), "direct-cpu-s")
	b.ReportMetric(middle(proxied), "saproxy-cpu-s")
	b.ReportMetric(middle(direct)/middle(proxied), "direct/saproxy")
	b.ReportMetric(middle(records), "records")
}
