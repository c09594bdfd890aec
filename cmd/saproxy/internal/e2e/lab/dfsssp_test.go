package lab_test

import (
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/lab"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy"
)

// Under DFSSSP, OpenSM draws an SL for each query. That is no change of the fabric, but it
// also hides one, so the proxy keeps what it holds, and for the short TTL only.
func TestProxyUnderDFSSSP(t *testing.T) {
	t.Parallel()
	l := lab.New(t, 12)
	sm := l.StartSM(lab.SMConfig{
		QoSPolicy: "qos-levels\nqos-level\nname: DEFAULT\nend-qos-level\nend-qos-levels\n",
		Options:   []string{"routing_engine dfsssp"},
	})
	if !strings.Contains(sm.Output(), "dfsssp tables configured") {
		t.Fatalf("OpenSM does not route with DFSSSP:\n%s", sm.Output())
	}
	cfg := proxy.DefaultConfig()
	cfg.Notices.Heartbeat = time.Second
	cfg.Cache.TTL, cfg.Cache.UnsubscribedTTL = time.Hour, shortTTL
	b := newBench(t, l, cfg, nil)
	query := rdmaCM(9, 988)
	slOf := func(a answer) mad.SL { return must(mad.ParsePathRecord([]byte(a.data)))(t).SL }

	drawn := map[mad.SL]bool{}
	l.Await("OpenSM to give equal queries different SLs", func() bool {
		drawn[slOf(ask(t, b.direct, query))] = true
		return len(drawn) > 2
	})

	l.Await("the status to say so", func() bool {
		ask(t, b.proxied, query)
		return strings.Contains(strings.Join(b.Status().Degraded, "\n"), "SL")
	})

	// Rechecks and refreshes go on meeting other SLs. Three would have been three flushes.
	before := b.Status()
	l.Await("several rechecks", func() bool {
		ask(t, b.proxied, query)
		return b.Status().SAQueries >= before.SAQueries+8
	})
	after := b.Status()
	if !maps.Equal(after.Invalidations, before.Invalidations) {
		t.Errorf("the invalidations went from %v to %v", before.Invalidations, after.Invalidations)
	}
	if hits, misses := after.Hits-before.Hits, after.Misses-before.Misses; hits <= misses || !after.Subscribed {
		t.Errorf("%d hits and %d misses; subscribed: %v", hits, misses, after.Subscribed)
	}

	other := rdmaCM(10, 988)
	ask(t, b.proxied, other)
	time.Sleep(shortTTL)
	misses := b.Status().Misses
	ask(t, b.proxied, other)
	if b.Status().Misses != misses+1 {
		t.Error("a path outlived the short TTL")
	}
}
