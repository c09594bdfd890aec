package lab_test

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/lab"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/keyfile"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/qospolicy"
	"github.com/saproxy/saproxy/proxy"
)

// nextPolicy returns a random policy that OpenSM accepts, or one that it rejects.
func nextPolicy(r *rand.Rand, valid bool) *randomPolicy {
	for {
		p := newPolicy(r, !valid)
		if valid == (qospolicy.Parse([]byte(p.text+"\n")).Err == nil) {
			return p
		}
	}
}

// The node is never flushed, and nothing expires: only the master can end an old answer.
func TestNodesAnswerAsOpenSMUnderRandomPolicies(t *testing.T) {
	t.Parallel()
	const host lab.Host = 4
	r := rand.New(rand.NewPCG(*differentialSeed, 1))
	l, last := lab.New(t, 5), nextPolicy(r, true)
	sm := l.StartSM(withPolicy(last.text))
	m := l.StartMaster(host, sm)
	cfg := proxy.DefaultConfig()
	cfg.Master = &proxy.MasterConfig{PublicKey: must(keyfile.ReadPublic(m.Key + ".pub"))(t)[0], Addresses: []proxy.MasterAddress{{GID: host.GID()}}}
	b := newBench(t, l, cfg, nil)

	// compare waits until the node has what the master says now, and returns how many probes were hits.
	compare := func(when string, classes bool, policies ...*randomPolicy) (hits, of uint64) {
		t.Helper()
		all, vouchers := probes(policies...), b.Status().Master.Vouchers
		l.Await("a new voucher", func() bool {
			pathOf(t, b.proxied, all[0])
			return b.Status().Master.Vouchers >= vouchers+2 && classes == (b.Classes() != nil)
		})
		before := b.Status().Hits
		for _, probe := range all {
			if got, want := pathOf(t, b.proxied, probe), pathOf(t, b.direct, probe); got != want {
				t.Fatalf("%s, for %+v\nOpenSM: %+v\nproxy:  %+v\nunder:\n%s", when, probe, want, got, policies[0].text)
			}
		}
		return b.Status().Hits - before, uint64(len(all))
	}
	m.Await("classes", func() bool { return m.Status().Classes > 0 })
	if hits, of := compare("at first", true, last); hits < of/4 {
		t.Errorf("%d of %d probes were hits, so classes did not serve", hits, of)
	}
	for i := range max(3, *policyCount/8) {
		valid := i%3 != 1
		p, sweeps := nextPolicy(r, valid), m.Status().Sweeps
		check(t, os.WriteFile(filepath.Join(filepath.Dir(sm.ConfigFile()), "qos-policy.conf"), []byte(p.text+"\n"), 0o644))
		m.Await("it to see the edit", func() bool { return m.Status().EditPending != "" })
		if i == 0 {
			compare("between an edit and its sweep", true, last, p)
		}
		sm.Sweep()
		m.Await("it to see the sweep", func() bool { return m.Status().Sweeps > sweeps })
		// The master may have read the file's last write only after that sweep began. Then it waits for another.
		again := time.Tick(5 * time.Second)
		m.Await("its classes to follow the edit", func() bool {
			select {
			case <-again:
				sm.Sweep()
			default:
			}
			return valid == (m.Status().Classes > 0)
		})
		hits, of := compare("after an edit", valid, p, last)
		t.Logf("%d of %d probes were hits; %d classes %s", hits, of, m.Status().Classes, m.Status().NoClasses)
		last = p
	}
}
