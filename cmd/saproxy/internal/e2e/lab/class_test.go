package lab_test

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/lab"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

func TestAVendorClassCrossesIbsimAndSparesOpenSM(t *testing.T) {
	t.Parallel()
	l := lab.New(t, 4)
	l.StartSM(lab.SMConfig{})
	class := port.Class{Number: 0x30, Version: 1, OUI: 0x020304}
	got := make(chan port.Packet, 1)
	keep := func(p port.Packet) {
		p.Message = slices.Clone(p.Message)
		got <- p
	}
	server := must(l.Port(3).(port.ClassPort).RegisterClass(class, keep, mad.Get))(t)
	client := must(l.Port(local).(port.ClassPort).RegisterClass(class, keep))(t)

	req := append(mad.Message{0: mad.BaseVersion, 1: 0x30, 2: 1, 3: byte(mad.Get), 37: 2, 38: 3, 39: 4}, "ask"...)
	err := client.Send(req, port.Addr{LID: l.Info(smHost).LID, QP: port.GSIQP}, time.Minute)
	if err == nil || !strings.Contains(err.Error(), "would crash the SM") {
		t.Errorf("sending to OpenSM's node: %v", err)
	}
	if err := client.Send(req, port.Addr{LID: l.Info(3).LID, QP: port.GSIQP}, time.Minute); err != nil {
		t.Fatal(err)
	}
	in := <-got
	long := append(in.Message[:40], bytes.Repeat([]byte("a long answer"), 3000)...)
	long.SetMethod(mad.GetResp)
	long.SetRMPP(mad.RMPPHeader{Flags: mad.RMPPActive})
	if err := server.Send(long, in.From, 0); err != nil {
		t.Fatal(err)
	}
	if back := (<-got).Message; !bytes.Equal(back[36:], long[36:]) {
		t.Errorf("%d bytes arrived as %d", len(long), len(back))
	}
}
