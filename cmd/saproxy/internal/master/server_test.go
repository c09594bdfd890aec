package master_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
)

func TestAFloodOfMadeUpNodesUsesOnlyItsPortsShare(t *testing.T) {
	run(t, setup{}, func(w *world) {
		const seconds, perSecond = 3, 10_000
		flooder := newClient(w, w.Port(5), w.LID(w.SM()), nil)
		for i := range seconds * perSecond {
			flooder.send(mad.VoucherRequest{GUID: mad.GUID(i + 2), Name: fmt.Sprint("made-up", i)}.Message())
			if i%(perSecond/10) == 0 {
				w.after(100 * time.Millisecond) // fails the test without a voucher
			}
		}
		time.Sleep(time.Second)
		if s := w.master.Status(); len(s.Nodes) != 1+16 || s.Nodes[16].Name != "n0" || s.Requests.Vouchers > 600 || s.Requests.Limited < seconds*perSecond-600 {
			w.Errorf("%d nodes, requests %+v", len(s.Nodes), s.Requests)
		}
	})
}

func TestLongRepliesCountAgainstTheShare(t *testing.T) {
	run(t, setup{}, func(w *world) {
		rules := bytes.Repeat([]byte{'#'}, mad.MaxDocument)
		if w.master.SetRules(append(rules, '#')) == nil || w.master.SetRules(rules) != nil {
			w.Fatal("the limit of the rules is wrong")
		}
		request := mad.Document{Digest: w.after(0).Rules}.Message(mad.Get)
		if d, err := mad.ParseDocument(w.client.exchange(request)); err != nil || !bytes.Equal(d.Body, rules) {
			w.Fatalf("%d bytes, %v", len(d.Body), err)
		}
		for range 100 {
			w.client.send(request)
			time.Sleep(10 * time.Millisecond)
		}
		if n := w.master.Status().Requests.Documents; n > 4 {
			w.Errorf("sent %d documents in a second", n)
		}
	})
}

func TestMalformedRequestsAreCounted(t *testing.T) {
	run(t, setup{}, func(w *world) {
		random := rand.NewChaCha8([32]byte{})
		const n = 100
		for i := range n {
			m := mad.VoucherRequest{}.Message()
			random.Read(m[40:])
			m.SetAttr([]mad.Attr{mad.AttrDocument, 0x35}[i%2])
			w.client.send(m)
		}
		if v, s := w.after(time.Second), w.master.Status(); s.Requests.Malformed != n || len(s.Nodes) != 1 || v.Now != v.Since {
			w.Errorf("%+v", s)
		}
	})
}

func TestANodeFallsSilentAndMoves(t *testing.T) {
	run(t, setup{}, func(w *world) {
		time.Sleep(4 * time.Minute)
		if nodes := w.master.Status().Nodes; len(nodes) != 1 || !nodes[0].Silent {
			w.Errorf("after 4 minutes: %+v", nodes)
		}
		w.SetLID(0, 999)
		w.after(0)
		if nodes := w.master.Status().Nodes; len(nodes) != 1 || nodes[0].Silent || nodes[0].LID != 999 {
			w.Errorf("at a new LID: %+v", nodes)
		}
	})
}
