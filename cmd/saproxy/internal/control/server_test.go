package control

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/sa"
)

var (
	quiet     = slog.New(slog.DiscardHandler)
	echoCall  = Call[string, string]{Name: "echo"}
	floodCall = Call[None, string]{Name: "flood"}
)

// tempDir is short, for a socket's sake.
func tempDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "control")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

type fixture struct {
	*Server
	client Client
	caller atomic.Pointer[peer] // who the next connections appear to be
	ended  chan struct{}        // a held call has returned
	stop   func()
}

// alive makes a call that lasts.
func (f *fixture) alive(ctx context.Context) (gone <-chan struct{}, err error) {
	return hold(AliveCall.Open(ctx, f.client, None{}))
}

const daemonUser = 500

func newFixture(t *testing.T, setup ...func(*Server)) *fixture {
	s, err := Listen(filepath.Join(tempDir(t), "sock"), quiet)
	if err != nil {
		t.Fatal(err)
	}
	f := &fixture{Server: s, client: Client{s.Path()}, ended: make(chan struct{}, 100)}
	f.caller.Store(&peer{})
	s.uid, s.identify = daemonUser, func(*net.UnixConn) (peer, error) { return *f.caller.Load(), nil }
	StatusCall.Answer(s, func(context.Context, None) (Status, error) { return Status{PID: 7}, nil })
	echoCall.Answer(s, func(_ context.Context, text string) (string, error) { return text, nil })
	AliveCall.Handle(s, func(ctx context.Context, _ None, out Sender[None]) error {
		out.Ready()
		<-ctx.Done()
		f.ended <- struct{}{}
		return ctx.Err()
	})
	floodCall.Handle(s, func(_ context.Context, _ None, out Sender[string]) (err error) {
		for err == nil {
			err = out.Send(strings.Repeat("x", 1<<16))
		}
		return err
	})
	for _, f := range setup {
		f(s)
	}
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() { s.Serve(ctx) })
	f.stop = func() { cancel(); serving.Wait(); s.Close() }
	t.Cleanup(f.stop)
	return f
}

func TestWhoMayCall(t *testing.T) {
	f := newFixture(t)
	admins := Group{"admins", 40}
	for _, c := range []struct {
		who     string
		peer    peer
		group   Group
		allowed bool
	}{
		{"root", peer{uid: 0}, Group{}, true},
		{"the daemon's user", peer{uid: daemonUser}, Group{}, true},
		{"a member", peer{uid: 9, groups: []uint32{9, 40}}, admins, true},
		{"a stranger", peer{uid: 9, groups: []uint32{9}}, admins, false},
		{"a former member", peer{uid: 9, groups: []uint32{40}}, Group{}, false},
		{"a member of group 0, with none set", peer{uid: 9, groups: []uint32{0}}, Group{}, false},
	} {
		f.caller.Store(&c.peer)
		f.SetGroup(c.group)
		if status, err := f.client.Status(t.Context()); err != nil || status.PID != 7 {
			t.Errorf("%s: status gave %+v, %v", c.who, status, err)
		}
		got, err := echoCall.Do(t.Context(), f.client, "hello")
		if c.allowed && got != "hello" || !c.allowed && (got != "" || CodeOf(err) != Denied) {
			t.Errorf("%s: got %q, %v; want allowed = %v", c.who, got, err, c.allowed)
		}
	}
}

func TestGreedyClientsLockNobodyElseOut(t *testing.T) {
	f := newFixture(t, func(s *Server) { s.quota.perProcess, s.quota.perUser, s.quota.maxShared = 2, 3, 5 })
	ctx, hangUp := context.WithCancel(t.Context())
	for i, c := range []struct {
		uid      uint32
		pid      int32
		admitted bool
	}{
		{1, 10, true}, {1, 10, true}, {1, 10, false}, // the process's bound
		{1, 11, true}, {1, 12, false}, // the user's
		{2, 20, true}, {2, 21, true}, {3, 30, false}, // the shared one
		{0, 40, true}, {0, 40, true}, {0, 40, false}, {0, 41, true}, {daemonUser, 50, true},
	} {
		f.caller.Store(&peer{uid: c.uid, pid: c.pid})
		if _, err := f.alive(ctx); c.admitted != (err == nil) || err != nil && CodeOf(err) != Busy {
			t.Errorf("connection %d, %+v: %v", i, c, err)
		}
	}
	hangUp()
	<-f.ended
	f.stop()
	if q := f.quota; q.shared != 0 || len(q.users)+len(q.processes) != 0 {
		t.Errorf("still counted: %d shared, users %v, processes %v", q.shared, q.users, q.processes)
	}
}

func TestGuestsArePacedApart(t *testing.T) {
	f := newFixture(t)
	f.quota.pace(9).SetLimit(1e-6)
	for f.quota.pace(9).Allow() {
	}
	f.caller.Store(&peer{uid: 9})
	greedy := f.rawCall(t, `{"version":1,"call":"status"}`+"\n")
	greedy.CloseWrite()
	if answer, _ := io.ReadAll(greedy); bytes.Contains(answer, []byte("item")) {
		t.Errorf("a guest who is out of calls was answered: %s", answer)
	}
	f.caller.Store(&peer{uid: 10})
	if _, err := f.client.Status(t.Context()); err != nil {
		t.Errorf("another guest: %v", err)
	}
}

func (f *fixture) rawCall(t *testing.T, text string) *net.UnixConn {
	conn, err := dial(t.Context(), f.Path())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	io.WriteString(conn, text) // fails if the server has refused it part way
	return conn
}

func TestStuckClientsDelayNeitherOthersNorTheEnd(t *testing.T) {
	f := newFixture(t)
	f.rawCall(t, "")
	f.rawCall(t, `{"version":1,`)
	deaf, err := floodCall.Open(t.Context(), f.client, None{})
	if err != nil {
		t.Fatal(err)
	}
	defer deaf.Close()
	if got, err := echoCall.Do(t.Context(), f.client, "hello"); got != "hello" {
		t.Errorf("got %q, %v", got, err)
	}
	f.stop()
	for err == nil {
		_, err = deaf.Next()
	}
	if !errors.Is(err, ErrGone) {
		t.Errorf("the stream ended with %v, want ErrGone", err)
	}
}

func TestBadRequests(t *testing.T) {
	f := newFixture(t, func(s *Server) {
		FlushCall.Answer(s, func(context.Context, Selection) (Flushed, error) { return Flushed{}, nil })
	})
	for request, want := range map[string]string{
		"status":                                              "bad request",
		`{"version":2,"call":"status"}`:                       "version 1 of the control protocol",
		`{"version":1,"call":"dance"}`:                        "does not know the call",
		`{"version":1,"call":"flush","args":{"guid":1}}`:      "unknown field",
		`{"version":1,"call":"flush","args":{"gids":["no"]}}`: "not a GID",
		strings.Repeat(" ", maxRequest):                       "line too long",
	} {
		answer, _ := io.ReadAll(f.rawCall(t, request+"\n"))
		if !bytes.HasPrefix(answer, []byte(`{"error":`)) || !bytes.Contains(answer, []byte(want)) {
			t.Errorf("%.60q: got %s, want an error with %q", request, answer, want)
		}
	}
}

func TestHeldCallEndsWithEitherSide(t *testing.T) {
	f := newFixture(t)
	ctx, hangUp := context.WithCancel(t.Context())
	if _, err := f.alive(ctx); err != nil {
		t.Fatal(err)
	}
	gone, err := f.alive(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	hangUp()
	<-f.ended
	select {
	case <-gone:
		t.Fatal("one client's hanging up ended another's call")
	default:
	}
	f.stop()
	<-gone
	if _, err := f.client.Status(t.Context()); !errors.Is(err, ErrNoDaemon) {
		t.Errorf("got %v, want ErrNoDaemon", err)
	}
}

func TestAskKeepsLargeAnswersAndErrors(t *testing.T) {
	request := mad.NewRequest(mad.GetTable, mad.AttrPathRecord, 0, nil)
	table := request.AppendReply(nil, mad.PathRecordSize, bytes.Repeat([]byte("\n\x00\xff\""), 16*10000))
	f := newFixture(t, func(s *Server) {
		AskCall.Handle(s, func(_ context.Context, req Ask, out Sender[Answer]) error {
			if req.Source != proxy.FromSA || !bytes.Equal(req.Request, request) {
				return fmt.Errorf("received %+v", req)
			}
			out.Send(Answer{Response: table})
			return fmt.Errorf("port %s: %w", req.Port, sentinels[Code(req.Port)])
		})
	})
	for code, want := range map[string]error{"cut": sa.ErrCut, "timeout": sa.ErrTimeout, "override": proxy.ErrOverride} {
		got, err := f.client.Ask(t.Context(), code, proxy.FromSA, request)
		if !bytes.Equal(got, table) || !errors.Is(err, want) {
			t.Errorf("got %d bytes and %v, want %d and %v", len(got), err, len(table), want)
		}
	}
}
