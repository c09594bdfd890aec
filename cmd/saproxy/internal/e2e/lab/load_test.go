package lab_test

import (
	"bytes"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/lab"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/sa"
)

// OpenSM has no RMPP under ibsim, so once it has routed the fabric, an SA that only knows
// one table takes its place.
func TestLongTableCrossesTheProxyDespiteLoss(t *testing.T) {
	t.Parallel()
	var table []byte
	for i := range 2000 {
		table = mad.PathRecord{SGID: local.GID(), DGID: lab.Host(i).GID(), DLID: mad.LID(i + 1), PKey: mad.DefaultPKey}.Append(table)
	}
	l := lab.New(t, 4)
	l.StartSM(lab.SMConfig{}).Crash()
	serve(t, l.Port(smHost), func(in port.Packet) mad.Message {
		if in.Message.Method() != mad.GetTable || in.Message.Attr() == mad.AttrInformInfoRecord {
			return in.Message.AppendError(nil, mad.StatusUnsupportedAttr)
		}
		return in.Message.AppendReply(nil, mad.PathRecordSize, table)
	})

	// The proxy's port loses 5% of all that it sends and receives.
	rng := rand.New(rand.NewPCG(1, 0))
	var lostFromSA, lostToClient atomic.Int32
	b := newBench(t, l, proxy.DefaultConfig(), func(packet []byte, sent bool) bool {
		if rng.Float64() >= 0.05 {
			return true
		}
		if mad.Message(packet).Method() == mad.GetTableResp && sent {
			lostToClient.Add(1)
		} else if mad.Message(packet).Method() == mad.GetTableResp {
			lostFromSA.Add(1)
		}
		return false
	})
	paths := mad.NewRequest(mad.GetTable, mad.AttrPathRecord, mad.PathSGID, mad.PathRecord{SGID: local.GID()}.Append(nil))
	opaque := mad.NewRequest(mad.GetTable, mad.AttrMCMemberRecord, 0, nil)
	for i, request := range []mad.Message{paths, paths, opaque} {
		m, err := b.proxied.DoWith(patient(t), request, sa.Options{Retries: 8})
		if err != nil || !bytes.Equal(m.Data(), table) {
			t.Fatalf("query %d: %d bytes, error %v", i, len(m), err)
		}
	}
	t.Logf("%d segments were lost from the SA, and %d to the client", lostFromSA.Load(), lostToClient.Load())
	if lostFromSA.Load() < 20 || lostToClient.Load() < 20 {
		t.Error("too little was lost")
	}
}

func TestConcurrentLookupsCostOneQuery(t *testing.T) {
	t.Parallel()
	const lookups = 200
	l := lab.New(t, 4)
	sm := l.StartSM(lab.SMConfig{})
	var mu sync.Mutex
	arrived, asked := map[mad.TID]bool{}, map[mad.TID]bool{} // a retry repeats its TID
	b := newBench(t, l, proxy.DefaultConfig(), func(packet []byte, sent bool) bool {
		mu.Lock()
		defer mu.Unlock()
		if m := mad.Message(packet); m.Attr() == mad.AttrPathRecord && !m.Method().IsResponse() {
			map[bool]map[mad.TID]bool{false: arrived, true: asked}[sent][m.TID()] = true
		}
		return true
	})
	want := ask(t, b.direct, rdmaCM(peer, 1))
	client := must(sa.New(b.port, sa.Config{Timeout: 20 * time.Second, Window: 4 * lookups, Queue: lookups}))(t)
	defer client.Close()
	client.SetSA(port.Addr{LID: l.Info(local).LID, QP: port.GSIQP})

	ask(t, b.proxied, rdmaCM(peer+1, 1))
	l.Await("the proxy to wake", func() bool { s := b.Status(); return s.Subscribed && s.QoS == "off" && s.Entries > 0 })
	mu.Lock()
	clear(arrived)
	clear(asked)
	mu.Unlock()

	frozen := time.Now()
	sm.Freeze() // so that all of them are there before any answer
	var wg sync.WaitGroup
	defer wg.Wait()
	for tcpPort := range uint16(lookups) {
		wg.Go(func() {
			if got, err := answerOf(client.Do(t.Context(), rdmaCM(peer, 1000+tcpPort))); got != want || !got.hasPath() {
				t.Errorf("error %v\nOpenSM: %v\nproxy:  %v", err, want, got)
			}
		})
	}
	count := func(tids map[mad.TID]bool) int {
		mu.Lock()
		defer mu.Unlock()
		return len(tids)
	}
	l.Await("the lookups to arrive", func() bool { return count(arrived) == lookups })
	sm.Thaw()
	wg.Wait()
	// A query that late arrivals share is repeated for them every quarter of a second.
	if most := 1 + int(time.Since(frozen)/(250*time.Millisecond)); count(asked) > most {
		t.Errorf("OpenSM got %d path queries, want %d at most", count(asked), most)
	}
}
