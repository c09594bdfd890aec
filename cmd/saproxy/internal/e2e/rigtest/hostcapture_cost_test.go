//go:build rig

package rigtest

import (
	"syscall"
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
)

// TestHostCaptureCost is a benchmark. It times OpenSM's answers to path queries, in turns:
// alone, beside a capture that is stopped, so that only its eBPF programs run, and beside
// one that writes its file on the guest's one processor. Without -measure it is a short run
// whose times mean nothing.
func TestHostCaptureCost(t *testing.T) {
	turns, perTurn := 1, 20
	if *measure {
		turns, perTurn = 3, 2000
	}
	newSubnet(t, smOptions{})
	asker, toSA := newAsker(t, local), must(local.open(t).Info())(t)
	path := mad.NewRequest(mad.Get, mad.AttrPathRecord, mad.PathDGID|mad.PathSGID, mad.PathRecord{DGID: peer.gid(), SGID: local.gid()}.Append(nil))
	turn := func() time.Duration {
		wire(t)
		start := time.Now()
		for range perTurn {
			asker.ask(t, toSA.SA(), path)
		}
		return time.Since(start) / time.Duration(perTurn)
	}
	turn() // warms the emulator
	var alone, programs, writing []time.Duration
	for range turns {
		alone = append(alone, turn())
		c := startHostCapture(t, smNode)
		writing = append(writing, turn())
		c.signal(syscall.SIGSTOP)
		programs = append(programs, turn())
		c.signal(syscall.SIGCONT)
		c.stop(t)
		contains(t, c.output(t), " 0 dropped")
	}
	base := float64(median(alone))
	t.Logf("a query takes %v alone, %v with the programs, and %v with the capture writing", median(alone), median(programs), median(writing))
	t.Logf("programs/alone: %.3f, writing/alone: %.3f", float64(median(programs))/base, float64(median(writing))/base)
}
