package lab_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/lab"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/sa"
)

// cure is what alone can bring the proxy up to date in a scenario's test: there, all other
// periods are too long to help.
type cure int

const (
	byEvent cure = iota // a notice, or a change of the port
	byHeartbeat
	byTTL
)

// scenario is a change of the fabric that changes the SA's answers.
type scenario struct {
	name string
	cure cure
	sm   lab.SMConfig
	// prepare runs before the cache is filled. change returns when the change has begun,
	// and with a new or reconfigured SM, when that has brought the subnet up.
	prepare, change func(*fabric)
}

type fabric struct {
	*lab.Lab
	sm, standby *lab.SM
}

func (f *fabric) replaceSM(cfg lab.SMConfig) {
	f.sm.Crash()
	f.sm = f.StartSM(cfg)
}

func reconfigure(cfg lab.SMConfig) func(*fabric) { return func(f *fabric) { f.sm.Reconfigure(cfg) } }

func replaceSM(cfg lab.SMConfig) func(*fabric) { return func(f *fabric) { f.replaceSM(cfg) } }

func startStandby(f *fabric) { f.standby = f.StartSM(standby) }

type lids = map[lab.Host]mad.LID

var (
	firstLIDs = lab.SMConfig{LIDs: lids{smHost: 10, local: 11, peer: 12, spare: 13}}

	// The standby's QoS policy makes its answers differ from the master's.
	standby = lab.SMConfig{Host: spare, QoSPolicy: qosPolicy, Options: []string{"sminfo_polling_timeout 200"}}

	scenarios = []scenario{
		{name: "port leaves", change: func(f *fabric) { f.Unlink(peer) }},
		{
			name:    "port returns",
			prepare: func(f *fabric) { f.Unlink(peer); f.sm.Sweep() },
			change:  func(f *fabric) { f.Relink(peer) },
		},
		{
			name: "SM LID changes", sm: firstLIDs,
			change: replaceSM(lab.SMConfig{LIDs: lids{smHost: 20, local: 11, peer: 22, spare: 23}}),
		},
		{
			name: "new SM keeps its LID and reassigns all others", sm: firstLIDs,
			change: replaceSM(lab.SMConfig{LIDs: lids{smHost: 10, local: 21, peer: 22, spare: 23}}),
		},
		{
			name: "new SM keeps its LID and ours", cure: byHeartbeat, sm: firstLIDs,
			change: replaceSM(lab.SMConfig{LIDs: lids{smHost: 10, local: 11, peer: 13, spare: 12}}),
		},
		{
			name: "standby takes over", sm: lab.SMConfig{Priority: 10},
			prepare: startStandby,
			change: func(f *fabric) {
				f.sm.Crash()
				f.sm = f.standby
				f.sm.Await("it to take over", func() bool { return f.sm.Sweeps() > 0 })
			},
		},
		{
			name: "we leave a partition", sm: lab.SMConfig{Partitions: partitions},
			change: reconfigure(lab.SMConfig{Partitions: strings.Replace(partitions, local.GUID().String()+"=full,", "", 1)}),
		},
		{
			name: "peer leaves a partition", cure: byTTL, sm: lab.SMConfig{Partitions: partitions},
			change: reconfigure(lab.SMConfig{Partitions: strings.Replace(partitions, peer.GUID().String()+"=full,", "", 1)}),
		},
		{
			name: "QoS policy is edited", cure: byTTL, sm: lab.SMConfig{QoSPolicy: qosPolicy},
			change: reconfigure(lab.SMConfig{QoSPolicy: strings.Replace(qosPolicy, "sl: 4", "sl: 7", 1)}),
		},
		{name: "QoS is switched on", cure: byTTL, change: reconfigure(lab.SMConfig{QoSPolicy: qosPolicy})},
	}
)

// watch asks the same queries of the proxy and of the SA.
type watch struct {
	*bench
	t       testing.TB
	queries []mad.Message
}

// answers returns nil if any query goes unanswered.
func (w *watch) answers(c *sa.Client) (all []answer) {
	w.aim(w.t)
	for _, q := range w.queries {
		a, err := answerOf(c.DoWith(w.t.Context(), q, sa.Options{Timeout: 250 * time.Millisecond, Retries: -1}))
		if err != nil {
			return nil
		}
		all = append(all, a)
	}
	return all
}

// fill makes every query a hit, under a subscription, and returns the answers.
func (w *watch) fill(l *lab.Lab) (held []answer) {
	l.Await("the proxy to hold every answer", func() bool {
		before := w.Status()
		held = w.answers(w.proxied)
		return held != nil && before.Subscribed && w.Status().Hits == before.Hits+uint64(len(held))
	})
	return held
}

// converge makes a change, and waits until the SA's answers are new and the proxy's the same.
func (w *watch) converge(l *lab.Lab, change func()) time.Duration {
	old := w.fill(l)
	change()
	var want, got []answer
	defer func() {
		for i := range min(len(got), len(want)) {
			if got[i] != want[i] {
				w.t.Logf("query %d\nOpenSM: %v\nproxy:  %v", i, want[i], got[i])
			}
		}
	}()
	return l.Await("the proxy to agree with the SA", func() bool {
		want, got = w.answers(w.direct), w.answers(w.proxied)
		return want != nil && !slices.Equal(want, old) && slices.Equal(got, want)
	})
}

// run returns how long the proxy took to follow the change.
func (s scenario) run(t testing.TB, cfg proxy.Config) (*fabric, *watch, time.Duration) {
	f := &fabric{Lab: lab.New(t, 8)}
	f.sm = f.StartSM(s.sm)
	if s.prepare != nil {
		s.prepare(f)
	}
	byLID := mad.PathRecord{SLID: f.Info(local).LID, DLID: f.Info(peer).LID}
	w := &watch{bench: newBench(t, f.Lab, cfg, nil), t: t, queries: []mad.Message{
		ipoib(peer, mad.DefaultPKey), ipoib(peer, 0x8010), ipoib(spare, mad.DefaultPKey), rdmaCM(peer, 988), rdmaCM(peer, 4420),
		pathQuery(mad.GetTable, peer, 0, mad.PathRecord{}),
		mad.NewRequest(mad.Get, mad.AttrPathRecord, mad.PathSLID|mad.PathDLID, byLID.Append(nil)),
	}}
	return f, w, w.converge(f.Lab, func() { s.change(f) })
}

const shortTTL = 2 * time.Second

func TestProxyFollowsOpenSM(t *testing.T) {
	t.Parallel()
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			cfg := proxy.DefaultConfig()
			ttl := time.Hour
			cfg.Notices.Heartbeat = time.Hour
			switch s.cure {
			case byHeartbeat:
				cfg.Notices.Heartbeat = time.Second
			case byTTL:
				ttl = shortTTL
			}
			cfg.Cache.TTL, cfg.Cache.UnsubscribedTTL, cfg.Cache.NegativeTTL = ttl, ttl, ttl
			f, w, took := s.run(t, cfg)
			t.Logf("agreed after %v", took.Round(time.Millisecond))
			if s.cure == byTTL {
				return
			}

			// Whichever SM is master now must know the proxy's subscription.
			subscriptions := mad.NewRequest(mad.GetTable, mad.AttrInformInfoRecord, mad.InformSubscriberGID,
				mad.InformInfoRecord{Subscriber: local.GID()}.Append(nil))
			f.Await("a subscription", func() bool { return ask(t, w.direct, subscriptions).data != "" })
			w.queries = []mad.Message{ipoib(5, mad.DefaultPKey)}
			t.Logf("followed the next notice after %v", w.converge(f.Lab, func() { f.Unlink(5) }).Round(time.Millisecond))
		})
	}
}

// BenchmarkConvergence reports how long the proxy disagrees with OpenSM after each change,
// in the default configuration; where only the TTL helps, that is cut to 2 s. Run it with
// -benchtime 5x.
func BenchmarkConvergence(b *testing.B) {
	for _, s := range scenarios {
		b.Run(s.name, func(b *testing.B) {
			cfg := proxy.DefaultConfig()
			if s.cure == byTTL {
				cfg.Cache.TTL, cfg.Cache.UnsubscribedTTL, cfg.Cache.NegativeTTL = shortTTL, shortTTL, shortTTL
			}
			var sum, worst time.Duration
			for b.Loop() {
				_, w, took := s.run(b, cfg)
				w.Close()
				sum, worst = sum+took, max(worst, took)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(sum.Seconds()/float64(b.N), "mean-s")
			b.ReportMetric(worst.Seconds(), "worst-s")
		})
	}
}
