package bench_test

import (
	"crypto/ed25519"
	"runtime/debug"
	"runtime/metrics"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/harness"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

// renewal is how often a busy node asks for a voucher.
const renewal = 600 * time.Millisecond

// crowd is busy nodes as a master sees them. They verify one voucher in a hundred, since
// all of them together would need more cores than the master.
type crowd struct {
	agents                  []port.Agent
	to                      port.Addr
	key                     ed25519.PublicKey
	tid                     mad.TID
	since                   atomic.Pointer[mad.Position]
	asked, answered, forged atomic.Int64
}

func newCrowd(b *testing.B, f *sim.Fabric, key ed25519.PublicKey) *crowd {
	c := &crowd{to: port.Addr{LID: f.LID(f.SM()), QP: port.GSIQP}, key: key}
	c.since.Store(new(mad.Position))
	class := port.Class{Number: mad.ClassMaster, Version: mad.MasterVersion, OUI: mad.MasterOUI}
	for node := range f.Nodes() {
		agent, err := f.Port(node).(port.ClassPort).RegisterClass(class, c.receive)
		if err != nil {
			b.Fatal(err)
		}
		c.agents = append(c.agents, agent)
	}
	return c
}

func (c *crowd) receive(p port.Packet) {
	if p.Message.Status() != mad.StatusOK || c.answered.Add(1)%100 != 1 {
		return
	}
	v, err := mad.ParseVoucher(p.Message, c.key)
	if err != nil {
		c.forged.Add(1)
	}
	c.since.Store(&v.Now)
}

// ask has every node renew in turn, once in a period, for a while. It returns the cores that this process took,
// and the most memory that it held.
func (c *crowd) ask(period, d time.Duration) (cores, megabytes float64) {
	c.asked.Store(0)
	c.answered.Store(0)
	start, before := time.Now(), cpuTime()
	for ; time.Since(start) < d; time.Sleep(2 * time.Millisecond) {
		for due := int64(len(c.agents)) * int64(time.Since(start)) / int64(period); c.asked.Load() < due; {
			node := int(c.asked.Add(1)) % len(c.agents)
			req := mad.VoucherRequest{Since: *c.since.Load(), Name: "node" + strconv.Itoa(node), GUID: mad.GUID(1 + node)}.Message()
			c.tid++
			req.SetTID(c.tid)
			c.agents[node].Send(req, c.to, time.Second)
		}
		megabytes = max(megabytes, heldBytes()/1e6)
	}
	cores = float64(cpuTime()-before) / float64(time.Since(start))
	time.Sleep(time.Second) // for the last answers
	return cores, megabytes
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// heldBytes is what the runtime has from the system, and has not given back.
func heldBytes() float64 {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return float64(samples[0].Value.Uint64() - samples[1].Value.Uint64())
}

// BenchmarkMasterLoad measures a master with 5,000 busy nodes, in real time. The fabric and
// the nodes share its process, so they are measured alone first: their requests then come
// back as from a port where nobody listens.
func BenchmarkMasterLoad(b *testing.B) { masterLoad(b, bigFabric, renewal, false) }

// BenchmarkSharingMaster does that with shared tables on 48,000 nodes, which are idle or of which
// as many are busy as there.
func BenchmarkSharingMaster(b *testing.B) {
	b.Run("idle", func(b *testing.B) { masterLoad(b, hugeFabric, time.Minute, true) })
	b.Run("a tenth busy", func(b *testing.B) { masterLoad(b, hugeFabric, renewal*hugeFabric/bigFabric, true) })
}

func masterLoad(b *testing.B, nodes int, period time.Duration, share bool) {
	cfg := sampled(nodes, nodes)
	cfg.Switches = true
	f := sim.New(cfg)
	defer f.Close()
	files := newFiles(f, true)
	c := newCrowd(b, f, files.PublicKey)
	for b.Loop() {
		debug.FreeOSMemory()
		bareCores, bareMB := c.ask(period, 30*time.Second)
		bareHeap := harness.LiveHeap()

		m := startMaster(b, f, files, share, f.Port(f.SM()))
		cores, mb := c.ask(period, time.Minute) // longer than the period of its surveys
		heap := harness.LiveHeap()
		m.Close()
		if c.answered.Load() != c.asked.Load() || c.forged.Load() > 0 {
			b.Errorf("%d of %d requests got a voucher, and %d a bad one", c.answered.Load(), c.asked.Load(), c.forged.Load())
		}
		b.ReportMetric(float64(c.answered.Load())/60, "vouchers/s")
		b.ReportMetric(cores-bareCores, "master-cores")
		b.ReportMetric(cores, "process-cores")
		b.ReportMetric(float64(heap-bareHeap)/1e6, "master-live-MB")
		b.ReportMetric(mb-bareMB, "master-peak-MB")
		b.ReportMetric(mb, "process-peak-MB")
	}
	b.ReportMetric(0, "ns/op")
}
