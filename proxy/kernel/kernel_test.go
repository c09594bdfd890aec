package kernel

import (
	"bytes"
	"context"
	"errors"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy"
)

type datagram struct {
	bytes  []byte
	sender uint32
	err    error
}

// fakeKernel is the in-memory twin of the netlink socket.
type fakeKernel struct {
	requests chan datagram
	replies  chan message
	closed   chan struct{}
}

func (k *fakeKernel) receive(b []byte) (int, uint32, error) {
	select {
	case d := <-k.requests:
		return copy(b, d.bytes), d.sender, d.err
	case <-k.closed:
		return 0, 0, os.ErrClosed
	}
}

func (k *fakeKernel) send(b []byte) error {
	select {
	case <-k.closed:
		return os.ErrClosed
	default:
	}
	for m := range messages(b) {
		k.replies <- m
	}
	return nil
}

func (k *fakeKernel) Close() error {
	close(k.closed)
	return nil
}

func (k *fakeKernel) lookUp(seq uint32, device string) {
	k.requests <- datagram{bytes: message{op: opResolve, seq: seq, body: body(device, useUnidirectional, dgid, sgid, pkey)}.bytes()}
}

type askFunc func(context.Context, mad.Message) (mad.Message, error)

func (f askFunc) Ask(ctx context.Context, _ policy.Client, r mad.Message) (mad.Message, error) {
	return f(ctx, r)
}

// TryAsk holds only the path from the source to itself.
func (f askFunc) TryAsk(_ policy.Client, r mad.Message) mad.Message {
	if p, _ := mad.ParsePathRecord(r.Data()); p.DGID != source {
		return nil
	}
	return r.AppendReply(nil, mad.PathRecordSize, record)
}

var record = mad.PathRecord{DGID: destination, SGID: source, DLID: 9}.Append(nil)

func found(_ context.Context, r mad.Message) (mad.Message, error) {
	return r.AppendReply(nil, mad.PathRecordSize, record), nil
}

func silent(ctx context.Context, _ mad.Message) (mad.Message, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func status(s mad.Status) askFunc {
	return func(_ context.Context, r mad.Message) (mad.Message, error) { return r.AppendError(nil, s), nil }
}

// serve runs a front that serves mlx5_0:1. stop ends it, and returns what Serve did.
func serve(t *testing.T, ask Asker) (k *fakeKernel, f *Front, stop func() error) {
	k = &fakeKernel{make(chan datagram), make(chan message, 2*maxPending), make(chan struct{})}
	f = &Front{conn: k}
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error, 1)
	go func() {
		result <- f.Serve(ctx, func(port string) Asker {
			if port != "mlx5_0:1" {
				return nil
			}
			return ask
		})
	}()
	return k, f, func() error { cancel(); return <-result }
}

func TestOutcomes(t *testing.T) {
	for _, c := range []struct {
		name, device string
		ask          askFunc
		want         Stats
	}{
		{"a path", "mlx5_0", found, Stats{Answered: 1}},
		{"no records", "mlx5_0", status(mad.StatusNoRecords), Stats{Failed: 1}},
		{"denied", "mlx5_0", status(mad.StatusDenied), Stats{Failed: 1}},
		{"busy", "mlx5_0", status(mad.StatusBusy), Stats{Declined: 1}},
		{"a silent SA", "mlx5_0", silent, Stats{Declined: 1}},
		{"another port", "mlx5_1", found, Stats{Declined: 1}},
		{"half a record", "mlx5_0", func(_ context.Context, r mad.Message) (mad.Message, error) {
			return r.AppendReply(nil, mad.PathRecordSize, record[:32]), nil
		}, Stats{Declined: 1}},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				k, f, stop := serve(t, c.ask)
				start := time.Now()
				k.lookUp(7, c.device)
				r := <-k.replies
				if time.Since(start) >= 2*time.Second {
					t.Error("the reply came after the kernel had given up")
				}
				if err := stop(); err != nil || f.Stats() != c.want {
					t.Errorf("got %+v, %v, want %+v", f.Stats(), err, c.want)
				}
				var want []byte
				if c.want.Answered > 0 {
					want = attribute(1, append(native.AppendUint64(nil, 0), record...))
					native.PutUint32(want[4:], 0x2b)
				}
				if r.op != opResolve || r.seq != 7 || r.flags != uint16(c.want.Declined)*0x100 || !bytes.Equal(r.body, want) {
					t.Errorf("the reply is %+v", r)
				}
			})
		})
	}
}

// inOutage knows that its SA is silent.
type inOutage struct{ askFunc }

func (inOutage) AskOrDecline(context.Context, policy.Client, mad.Message) (mad.Message, error) {
	return nil, errors.New("the SA is silent")
}

var _ decliner = (*proxy.Engine)(nil)

func TestAMissIsDeclinedAtOnceInAKnownOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, _, stop := serve(t, inOutage{silent})
		defer stop()
		start := time.Now()
		k.lookUp(7, "mlx5_0")
		if r := <-k.replies; r.flags != flagError || time.Since(start) != 0 {
			t.Errorf("the reply is %+v, after %v", r, time.Since(start))
		}
	})
}

func TestOnlyTheKernelIsHeardAndOverrunsPass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, f, stop := serve(t, askFunc(found))
		k.requests <- datagram{sender: 4242, bytes: message{op: opResolve, seq: 1, body: body("mlx5_0", useAll, dgid)}.bytes()}
		k.requests <- datagram{err: unix.ENOBUFS}
		k.requests <- datagram{bytes: message{op: unix.NLMSG_ERROR, seq: 2}.bytes()}
		k.requests <- datagram{bytes: message{op: opIPResolve, seq: 3}.bytes()}
		k.requests <- datagram{bytes: message{op: opResolve, seq: 4, body: []byte("junk")}.bytes()}
		k.lookUp(5, "mlx5_0")
		for _, want := range []message{{op: opIPResolve, seq: 3, flags: flagError}, {op: opResolve, seq: 4, flags: flagError}, {op: opResolve, seq: 5}} {
			if got := <-k.replies; got.op != want.op || got.seq != want.seq || got.flags != want.flags {
				t.Errorf("got %+v, want %+v", got, want)
			}
		}
		stop()
		if want := (Stats{Answered: 1, Declined: 1, Overruns: 1, Foreign: 1}); f.Stats() != want {
			t.Errorf("got %+v, want %+v", f.Stats(), want)
		}
	})
}

func TestPendingLookupsAreBoundedAndDeclinedAtExit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, _, stop := serve(t, askFunc(silent))
		for seq := range uint32(maxPending + 1) {
			k.lookUp(seq, "mlx5_0")
		}
		synctest.Wait()
		if len(k.replies) != 1 {
			t.Fatalf("%d replies, want one for the lookup past the bound", len(k.replies))
		}
		<-k.replies
		self := attribute(attrDGID, source[:])
		k.requests <- datagram{bytes: message{op: opResolve, seq: 1 << 20, body: body("mlx5_0", useAll, self, sgid)}.bytes()}
		if r := <-k.replies; r.seq != 1<<20 || len(r.body) == 0 {
			t.Errorf("a hit behind all those misses got %+v", r)
		}
		stop()
		if len(k.replies) != maxPending {
			t.Errorf("%d lookups were left to time out", maxPending-len(k.replies))
		}
	})
}

func TestABrokenSocketEndsServe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, _, stop := serve(t, askFunc(found))
		k.requests <- datagram{err: unix.EIO}
		<-k.closed
		if err := stop(); !errors.Is(err, unix.EIO) {
			t.Errorf("Serve returned %v", err)
		}
	})
}
