package rmpp

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
)

// edit returns a copy of p with a changed RMPP header.
func edit(p mad.Message, change func(*mad.RMPPHeader)) mad.Message {
	p = slices.Clone(p)
	h := p.RMPP()
	change(&h)
	p.SetRMPP(h)
	return p
}

func numbers(packets []mad.Message) (n []uint32) {
	for _, p := range packets {
		n = append(n, p.RMPP().Segment)
	}
	return n
}

// wantEnd checks a failed machine's error, and that it sends an ABORT unless the peer did.
func wantEnd(t *testing.T, err error, packets []mad.Message, status mad.RMPPStatus, byPeer bool) {
	t.Helper()
	e, ok := errors.AsType[*Error](err)
	if !ok || e.Status != status || e.ByPeer != byPeer {
		t.Fatalf("error %v, want status %d, by the peer %v", err, status, byPeer)
	}
	if byPeer {
		if len(packets) != 0 {
			t.Errorf("answered the peer's STOP or ABORT with %+v", packets[0].RMPP())
		}
	} else if len(packets) != 1 || packets[0].RMPP().Type != mad.RMPPAbort || packets[0].RMPP().Status != status {
		t.Errorf("sent %d packets, want one ABORT with status %d", len(packets), status)
	}
}

func TestSenderWindows(t *testing.T) {
	m := table(10 * mad.DataSize)
	s, now := newSender(t, m), epoch
	ack := func(segment, windowLast uint32) func() {
		return func() { s.Handle(now, AppendAck(nil, m, segment, windowLast)) }
	}
	timeout := func() { now = s.Wake() }
	for _, step := range []struct {
		name  string
		event func()
		want  []uint32
	}{
		{"start", func() {}, []uint32{1}},
		{"no ACK", timeout, []uint32{1}},
		{"the window opens", ack(1, 5), []uint32{2, 3, 4, 5}},
		{"timeout", timeout, []uint32{2, 3, 4, 5}},
		{"a hole", ack(2, 5), []uint32{3}},
		{"the same hole", ack(2, 5), nil},
		{"an old ACK", ack(1, 9), nil},
		{"the window slides", ack(3, 6), []uint32{6}},
		{"the window shuts", ack(6, 6), nil},
		{"it stays shut", timeout, []uint32{6}},
		{"a window past the end", ack(6, 70), []uint32{7, 8, 9, 10}},
		{"the final ACK", ack(10, 70), nil},
	} {
		step.event()
		if got := numbers(drain(s.Poll, now)); !slices.Equal(got, step.want) {
			t.Fatalf("%s: sent segments %v, want %v", step.name, got, step.want)
		}
	}
	if !s.Wake().IsZero() || s.Err() != nil {
		t.Errorf("after the final ACK: wake %v, error %v", s.Wake(), s.Err())
	}
}

func TestSenderEnds(t *testing.T) {
	m := table(10 * mad.DataSize)
	for name, c := range map[string]struct {
		change func(*mad.RMPPHeader)
		status mad.RMPPStatus
		byPeer bool
	}{
		"STOP":              {func(h *mad.RMPPHeader) { h.Type, h.Status = mad.RMPPStop, 1 }, 1, true},
		"ABORT":             {func(h *mad.RMPPHeader) { h.Type, h.Status = mad.RMPPAbort, 118 }, 118, true},
		"unknown type":      {func(h *mad.RMPPHeader) { h.Type = 9 }, 121, false},
		"window too small":  {func(h *mad.RMPPHeader) { h.Length = 0 }, 122, false},
		"segment never out": {func(h *mad.RMPPHeader) { h.Segment = 2 }, 123, false},
		"ACK with a status": {func(h *mad.RMPPHeader) { h.Status = 1 }, 124, false},
		"unknown version":   {func(h *mad.RMPPHeader) { h.Version = 2 }, 125, false},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSender(t, m)
			drain(s.Poll, epoch)
			s.Handle(epoch, edit(AppendAck(nil, m, 1, 65), c.change))
			wantEnd(t, s.Err(), drain(s.Poll, epoch), c.status, c.byPeer)
		})
	}
}

func TestSenderGivesUpOnSilence(t *testing.T) {
	s, now := newSender(t, table(1000)), epoch
	for range 1 + maxRetries {
		if got := numbers(drain(s.Poll, now)); !slices.Equal(got, []uint32{1}) {
			t.Fatalf("sent segments %v after %v", got, now.Sub(epoch))
		}
		now = s.Wake()
	}
	packets := drain(s.Poll, now)
	wantEnd(t, s.Err(), packets, 126, false)
	if took := now.Sub(epoch); took != 7550*time.Millisecond {
		t.Errorf("gave up after %v", took)
	}
}

func TestSenderRefusesBadMessages(t *testing.T) {
	if _, err := NewSender(table(0)[:40], 1); !errors.Is(err, mad.ErrShort) {
		t.Errorf("40 bytes: %v", err)
	}
	huge := append(table(0), make([]byte, MaxMessage)...)
	if _, err := NewSender(huge[:MaxMessage], 1); err != nil {
		t.Errorf("at the limit: %v", err)
	}
	if _, err := NewSender(huge[:MaxMessage+1], 1); err == nil || !strings.Contains(err.Error(), "64 MiB") {
		t.Errorf("over the limit: %v", err)
	}
}
