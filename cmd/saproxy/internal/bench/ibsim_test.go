package bench_test

import (
	"context"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/bench"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/lab"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

// Each benchmark here is one comparison of fixed length, so give -benchtime 1x.
var turn = flag.Duration("turn", 250*time.Millisecond, "how long each contender is loaded at a time")

const (
	rounds = 41
	hosts  = 64
)

func TestMain(m *testing.M) {
	defer lab.RemoveBinary()
	m.Run()
}

func startSubnet(b *testing.B) *lab.Lab {
	l := lab.New(b, hosts)
	l.StartSM(lab.SMConfig{})
	return l
}

// startSubnetWithMaster also returns the configuration of a daemon under that master.
func startSubnetWithMaster(b *testing.B) (*lab.Lab, string) {
	l := lab.New(b, hosts)
	return l, l.StartMaster(hosts-1, l.StartSM(lab.SMConfig{})).NodeConfig()
}

func expectVouchers(b *testing.B, d *lab.Daemon) {
	if m := status(b, d).Ports[0].Master; m == nil || !m.Vouched {
		b.Errorf("the daemon has no master: %+v", m)
	}
}

// contenders returns OpenSM and a new daemon, as a client on the daemon's host finds them.
func contenders(b *testing.B, l *lab.Lab, host lab.Host, config string, args ...string) (opensm, saproxy bench.Target, d *lab.Daemon) {
	d = l.StartDaemon(host, config, args...)
	plan := bench.DefaultPlan()
	plan.Targets = []string{"sa", "local"}
	targets, err := plan.Prepare(b.Context(), l.Port(host), nil)
	if err != nil {
		b.Fatal(err)
	}
	targets[0].Name, targets[1].Name = "opensm", "saproxy"
	return targets[0], targets[1], d
}

// compare reports each target's rate and latencies, and fails on a wrong or missing answer.
func compare(b *testing.B, inFlight int, targets ...bench.Target) (results []bench.Result) {
	for b.Loop() {
		var err error
		if results, err = bench.Compare(b.Context(), bench.Load{InFlight: inFlight, Duration: *turn}, rounds, targets); err == nil {
			err = bench.Check(results)
		}
		if err != nil {
			b.Fatal(err)
		}
	}
	var table strings.Builder
	bench.Print(&table, results)
	b.Logf("under ibsim, %d in flight, medians of %d turns:\n%s", inFlight, rounds, &table)
	b.ReportMetric(0, "ns/op")
	return results
}

func status(b *testing.B, d *lab.Daemon) control.Status {
	s, err := control.Client{Path: d.Control}.Status(b.Context())
	if err != nil {
		b.Fatal(err)
	}
	return s
}

// expectHits fails if the daemon missed more than it took to warm it.
func expectHits(b *testing.B, d *lab.Daemon, target bench.Target) {
	if p := status(b, d).Ports[0]; p.Misses > uint64(len(target.Queries)) {
		b.Errorf("%d misses for %d distinct queries", p.Misses, len(target.Queries))
	}
}

func warmUp(b *testing.B, target bench.Target) {
	if _, err := (bench.Load{InFlight: 8}).Run(b.Context(), target); err != nil {
		b.Fatal(err)
	}
}

// startEcho runs the C responder on a host. It must return each of the queries as it came.
func startEcho(b *testing.B, l *lab.Lab, host lab.Host, queries []bench.Query) bench.Target {
	binary := filepath.Join(l.Dir, "echo")
	if out, err := exec.Command("cc", "-O2", "-Wall", "-o", binary, "testdata/echo.c").CombinedOutput(); err != nil {
		b.Fatalf("build the echo responder, which takes a C compiler: %v\n%s", err, out)
	}
	// It speaks to ibsim itself, so the shim that other C programs need is left out.
	echo := l.Tool(host, "env", "-u", "LD_PRELOAD", binary, host.String())
	echo.Await("it to attach", func() bool { return strings.Contains(echo.Output(), "ready") })
	t := bench.Target{Name: "echo", Port: l.Port(host), Addr: port.Addr{LID: l.Info(host).LID, QP: port.GSIQP}}
	for _, q := range queries {
		want := slices.Clone(q.Request)
		want.SetMethod(want.Method().Response())
		t.Queries = append(t.Queries, bench.Query{Request: q.Request, Want: want})
	}
	return t
}

// BenchmarkHits should show 0.9 or more of the echo's rate, and more than OpenSM's.
func BenchmarkHits(b *testing.B) {
	l := startSubnet(b)
	opensm, saproxy, d := contenders(b, l, 1, "")
	r := compare(b, 8, startEcho(b, l, 2, opensm.Queries), opensm, saproxy)
	expectHits(b, d, saproxy)
	b.ReportMetric(r[2].Rate/r[0].Rate, "saproxy/echo")
	b.ReportMetric(r[2].Rate/r[1].Rate, "saproxy/opensm")
}

// BenchmarkHitsUnderMaster should show 0.95 or more of the rate without one.
func BenchmarkHitsUnderMaster(b *testing.B) {
	l, config := startSubnetWithMaster(b)
	_, alone, _ := contenders(b, l, 1, "")
	_, led, d := contenders(b, l, 2, config)
	alone.Name, led.Name = "alone", "master"
	r := compare(b, 8, alone, led)
	expectHits(b, d, led)
	expectVouchers(b, d)
	b.ReportMetric(r[1].Rate/r[0].Rate, "master/alone")
}

// BenchmarkSaturatedSA should show a p99 at least 10 times lower through the proxy.
func BenchmarkSaturatedSA(b *testing.B) {
	l := lab.New(b, hosts)
	l.StartSM(lab.SMConfig{CutTables: true})
	opensm, saproxy, d := contenders(b, l, 1, "")
	warmUp(b, saproxy)
	opensm.Queries = opensm.Queries[:hosts] // all would take long to ask once

	// Gets would saturate ibsim before OpenSM. A table of all paths keeps OpenSM busy,
	// and cut takes one packet.
	world := mad.NewRequest(mad.GetTable, mad.AttrPathRecord, 0, nil)
	others := bench.Target{Port: l.Port(2), Addr: opensm.Addr, Queries: []bench.Query{{Request: world}}}
	ctx, stop := context.WithCancel(b.Context())
	ended := make(chan error)
	go func() {
		_, err := bench.Load{InFlight: 16, Duration: time.Hour}.Run(ctx, others)
		ended <- err
	}()
	defer func() {
		if stop(); <-ended != context.Canceled {
			b.Error("the other clients stopped early")
		}
	}()

	r := compare(b, 8, opensm, saproxy)
	expectHits(b, d, saproxy)
	b.ReportMetric(r[0].P99/r[1].P99, "p99-opensm/saproxy")
}

// BenchmarkMiss should show at most 2.2 times the latency of a direct query.
func BenchmarkMiss(b *testing.B) {
	// Like a miss, a refresh asks the SA and stores its answer.
	opensm, saproxy, d := contenders(b, startSubnet(b), 1, "[[rule]]\naction = \"refresh\"\n")
	r := compare(b, 1, opensm, saproxy)
	if hits := status(b, d).Ports[0].Hits; hits > 0 {
		b.Errorf("%d queries were hits", hits)
	}
	b.ReportMetric(r[1].P50/r[0].P50, "p50-saproxy/opensm")
}

// BenchmarkCapture should show 0.9 or more of the hit rate with a capture running.
func BenchmarkCapture(b *testing.B) {
	l := startSubnet(b)
	file := filepath.Join(l.Dir, "capture.pcapng")
	_, off, _ := contenders(b, l, 1, "")
	_, on, d := contenders(b, l, 2, "", "--capture", file)
	off.Name, on.Name = "off", "on"
	r := compare(b, 8, off, on)
	expectHits(b, d, on)
	d.Stop()
	info, err := os.Stat(file)
	if err != nil {
		b.Fatal(err)
	}
	b.ReportMetric(r[1].Rate/r[0].Rate, "on/off")
	b.ReportMetric(float64(info.Size())/float64(r[1].Right), "captured-B/query")
}
