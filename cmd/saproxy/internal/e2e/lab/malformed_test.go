package lab_test

import (
	"testing"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/lab"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port"
)

func TestBadMADsFromTheWireAreCounted(t *testing.T) {
	t.Parallel()
	l := lab.New(t, 4)
	l.StartSM(lab.SMConfig{})
	b := newBench(t, l, proxy.DefaultConfig(), nil)
	sender := must(b.port.Register(func(in port.Packet) { t.Errorf("answered with %x", in.Message) }))(t)
	unknownMethod, otherClass := getPath(peer), getPath(peer)
	unknownMethod.SetMethod(0x33)
	otherClass[1] = 0x30 // a vendor's class
	for i, m := range []mad.Message{getPath(peer)[:30], getPath(peer)[:100], unknownMethod, otherClass} {
		m.SetTID(mad.TID(i))
		check(t, sender.Send(m, port.Addr{LID: l.Info(local).LID, QP: port.GSIQP}, lab.Patience))
	}
	oldVersion := getPath(peer)
	oldVersion[2] = 1
	if got := ask(t, b.proxied, oldVersion); got.status != mad.StatusBadVersion {
		t.Errorf("class version 1: %v", got)
	}
	if got := ask(t, b.proxied, getPath(peer)); !got.hasPath() {
		t.Errorf("a good query afterwards: %v", got)
	}
	l.Await("the counts", func() bool { d := b.Status().Drops; return d["malformed"] == 2 && d["unclaimed"] >= 2 })
}
