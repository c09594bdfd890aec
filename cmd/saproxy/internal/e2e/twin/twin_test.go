package twin

import (
	"flag"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/saproxy/saproxy/proxy"
)

var (
	firstSeed    = flag.Uint64("seed", 0, "the seed of the first history")
	histories    = flag.Uint64("histories", 25, "how many histories the twins live through")
	ledHistories = flag.Uint64("master-histories", 4, "how many histories with masters all three live through")
)

var settings = proxy.DefaultConfig()

// spare is the most that a proxy may add to a query.
const spare = 300 * time.Millisecond

func TestNoClientIsWorseOffWithAProxy(t *testing.T) {
	// A fake clock wakes one goroutine at a time, and a second thread would only spin.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	count := *histories
	outcomes := map[proxy.Outcome]uint64{}
	for seed := *firstSeed; seed < *firstSeed+count; seed++ {
		h := newHistory(seed, false)
		unaided, proxied := live(t, h, direct), live(t, h, alone)
		if faults := append(compare(h, unaided, proxied), compareCost(h, unaided, proxied)...); len(faults) > 0 {
			t.Errorf("-seed %d -histories 1: %d faults\n%s", seed, len(faults), strings.Join(faults[:min(len(faults), 3)], "\n"))
			if count == 1 {
				t.Log(h)
			}
		}
		for _, q := range proxied.status.Queries {
			outcomes[q.Outcome] += q.Count
		}
	}
	t.Log(outcomes)
	for _, o := range []proxy.Outcome{proxy.OutcomeHit, proxy.OutcomeReplica, proxy.OutcomeMiss, proxy.OutcomeForwarded, proxy.OutcomeUnanswered} {
		if count >= 100 && outcomes[o] < count/4 {
			t.Errorf("the histories are too tame: %d of outcome %v", outcomes[o], o)
		}
	}
}

// The SA's time is not compared here, as a master's own queries are for the whole fabric.
func TestNoClientIsWorseOffUnderAMaster(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	count := *ledHistories
	if testing.Short() {
		count = min(count, 2)
	}
	var hitsAlone, hits, vouchers, failures uint64
	for seed := *firstSeed; seed < *firstSeed+count; seed++ {
		h := newHistory(seed, true)
		unaided, single, led := live(t, h, direct), live(t, h, alone), live(t, h, underMasters)
		if faults := compare(h, unaided, led); len(faults) > 0 {
			t.Errorf("-seed %d -master-histories 1: %d faults\n%s", seed, len(faults), strings.Join(faults[:min(len(faults), 3)], "\n"))
			if count == 1 {
				t.Log(h)
			}
		}
		hitsAlone, hits = hitsAlone+single.status.Hits, hits+led.status.Hits
		vouchers, failures = vouchers+led.status.Master.Vouchers, failures+led.status.Master.Failures
	}
	t.Logf("%d hits alone, and %d under masters, with %d vouchers and %d attempts that gave none", hitsAlone, hits, vouchers, failures)
	if count >= 10 && (hits < hitsAlone*8/10 || vouchers < 100*count || failures < count) {
		t.Error("the histories show too little of the masters, or those cost too many hits")
	}
}

func compare(h *history, direct, proxied *world) (faults []string) {
	for i, q := range h.queries {
		d, p := direct.results[i], proxied.results[i]
		if worse(q.client, d, p) {
			faults = append(faults, fmt.Sprintf("WORSE %v: %v directly, but %v through the proxy", q, d, p))
		}
		if !p.decisive() {
			continue
		}
		if err := proxied.truth.check(q, p); err != nil {
			faults = append(faults, fmt.Sprintf("STALE %v: %v: %v", q, p, err))
		}
	}
	return faults
}

func compareCost(h *history, direct, proxied *world) (faults []string) {
	for i, d := range direct.rounds {
		p := proxied.rounds[i]
		if budget := background(h, p); p.Busy > 2*d.Busy+budget {
			faults = append(faults, fmt.Sprintf("COSTLY by %v: the SA worked for %v directly, and for %v with a budget of %v: %v and %d records",
				p.at, d.Busy, p.Busy, budget, p.Requests, p.Records))
		}
	}
	return faults
}

// worse reports whether a client ended up worse off. One that tries once might have any
// timeout, so its answer must be no later than the spare allows.
func worse(c client, direct, proxied result) bool {
	if direct.resp == nil || direct.took+spare > c.patience() {
		return false
	}
	return proxied.resp == nil || direct.decisive() && !proxied.decisive() ||
		c.tries == 1 && proxied.took > direct.took+spare+clockStep
}

// clockStep allows for the SA's queue, in which the twins' queries do not stand alike.
const clockStep = 10 * time.Millisecond

// background is the budget of docs/architecture.md: all ports together take a fiftieth of
// the SA's time, beside the Reports of the fabric's events.
func background(h *history, r round) time.Duration {
	return r.at/50/time.Duration(h.fabric.Nodes) + time.Duration(r.Reports)*h.fabric.TransactionCost
}

// String lists the steps, and the first of each burst of queries.
func (h *history) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%d nodes, LMC %d, sparse %v, SA %+v\n", h.fabric.Nodes, h.fabric.LMC, h.sparse, h.sa)
	next, last := 0, query{}
	for _, s := range h.steps {
		if s.text != "" {
			fmt.Fprintf(&b, "%v: %s\n", s.at, s.text)
			continue
		}
		q := h.queries[next]
		if next++; next == 1 || q.client != last.client || q.req.Mask() != last.req.Mask() || q.at-last.at > 50*time.Millisecond {
			fmt.Fprintf(&b, "%v ...\n", q)
		}
		last = q
	}
	return b.String()
}
