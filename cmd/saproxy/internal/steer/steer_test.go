package steer

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/ports"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

const ownLID, realSM, newSM mad.LID = 8, 1, 20

// fakePort is an active port with an SMA.
type fakePort struct {
	port.Port
	info   portInfo
	isSM   bool
	hidden bool // the M_Key protects Gets too
	smps   int
	pkey   mad.PKey
	deaf   bool // to its own MADs
	probes int
	saKey  uint64 // of the last request to the SA
	broken error  // what each SMP fails with
}

func newPort() *fakePort {
	p := &fakePort{pkey: mad.DefaultPKey}
	for i := range p.info[8:] {
		p.info[8+i] = 0x44
	}
	be.PutUint16(p.info[16:], uint16(ownLID))
	p.sweep(realSM)
	return p
}

func (p *fakePort) sweep(sm mad.LID) { be.PutUint16(p.info[18:], uint16(sm)) }
func (p *fakePort) Name() string     { return "mlx5_0:1" }
func (p *fakePort) Close() error     { return nil }

func (p *fakePort) Info() (port.Info, error) {
	return port.Info{State: port.Active, LID: ownLID, GID: mad.NewGID(1, 2), SMLID: p.info.smLID(), IsSM: p.isSM, PKeys: []mad.PKey{p.pkey}}, nil
}

func (p *fakePort) Register(h port.Handler, _ ...mad.Method) (port.Agent, error) {
	return echo{port: p, handler: h}, nil
}

// echo answers the probes for loopback, and as an SA that has no records.
type echo struct {
	port.Agent
	port    *fakePort
	handler port.Handler
}

func (echo) Close() error { return nil }

func (e echo) Send(m mad.Message, to port.Addr, _ time.Duration) error {
	e.port.probes++
	if !e.port.deaf && to.LID == ownLID {
		e.handler(port.Packet{Message: m})
	} else if to.LID == realSM {
		e.port.saKey = m.SMKey()
		go e.handler(port.Packet{Message: m.AppendError(nil, mad.StatusNoRecords), From: to})
	}
	return nil
}

func (p *fakePort) PortInfo(ctx context.Context, mkey uint64, set *[64]byte) ([64]byte, error) {
	p.smps++
	if p.broken != nil {
		return [64]byte{}, p.broken
	}
	if p.info.mkey() != 0 && mkey != p.info.mkey() && (set != nil || p.hidden) {
		<-ctx.Done()
		return [64]byte{}, ctx.Err()
	}
	if set != nil {
		if set[32]&0xf != 0 || set[33] != 0 || set[51]&0x80 == 0 || !slices.Equal(set[:18], p.info[:18]) || !slices.Equal(set[36:51], p.info[36:51]) {
			return p.info, errors.New("the Set changes more than the SM's LID, or raises no event")
		}
		copy(p.info[18:20], set[18:])
	}
	return p.info, nil
}

func newSteerer(t *testing.T, p *fakePort, dir Dir, mkey uint64) *Steerer {
	t.Helper()
	s, err := New(p, ports.NewPoller(p), Options{Dir: dir, MKey: mkey, Guardian: []string{"sleep", "600"}, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Release(); s.guardian.stop() })
	return s
}

// die does to the record what kill -9 does.
func (s *Steerer) die() { s.file.Close() }

func expect(t *testing.T, s *Steerer, p *fakePort, onPort, seenByProxy mad.LID) {
	t.Helper()
	info, _ := s.Info()
	steered, problem := s.State()
	if p.info.smLID() != onPort || info.SMLID != seenByProxy {
		t.Fatalf("the port has SM LID %d and the proxy sees %d, want %d and %d (steered %v, %v)",
			p.info.smLID(), info.SMLID, onPort, seenByProxy, steered, problem)
	}
}

func TestSteeringFollowsTheSM(t *testing.T) {
	p, dir := newPort(), Dir(t.TempDir())
	s := newSteerer(t, p, dir, 0)
	s.Step(true)
	expect(t, s, p, ownLID, realSM)
	if held, _ := dir.Held(p.Name()); !held || !slices.Equal(dir.Ports(), []string{p.Name()}) {
		t.Errorf("held is %v, and the records are %v", held, dir.Ports())
	}
	for _, sm := range []mad.LID{realSM, newSM} {
		p.sweep(sm)
		expect(t, s, p, sm, sm)
		s.Step(true)
		expect(t, s, p, ownLID, sm)
	}
	s.Step(false)
	expect(t, s, p, newSM, newSM)
	s.Step(true)
	if err := s.Release(); err != nil || p.info.smLID() != newSM || dir.Ports() != nil || s.guardian.alive() {
		t.Errorf("Release gives %v, and leaves SM LID %d and records %v", err, p.info.smLID(), dir.Ports())
	}
}

func TestLoopbackIsProvenAgainAfterAPKeyChange(t *testing.T) {
	p := newPort()
	s := newSteerer(t, p, Dir(t.TempDir()), 0)
	for range 3 {
		s.Step(true)
	}
	expect(t, s, p, ownLID, realSM)

	p.pkey = mad.DefaultPKey.Partition()
	s.Step(true)
	expect(t, s, p, realSM, realSM)
	if _, problem := s.State(); !errors.Is(problem, ports.ErrLimited) || p.probes != 1 {
		t.Errorf("after %d probes the problem is %v", p.probes, problem)
	}

	p.pkey, p.deaf = mad.DefaultPKey, true
	synctest.Test(t, func(*testing.T) { s.Step(true) })
	expect(t, s, p, realSM, realSM)
	p.deaf = false // and the fake clock's failure is long past
	s.Step(true)
	expect(t, s, p, ownLID, realSM)
}

func TestSubscriptionsAreListedWithTheSAKey(t *testing.T) {
	p := newPort()
	s := newSteerer(t, p, Dir(t.TempDir()), 0)
	s.options.SAKey = 0x1234
	if listed, err := s.listSubscriptions(t.Context()); err != nil || listed != nil || p.saKey != 0x1234 {
		t.Errorf("got %v, %v; the SA saw the key %#x", listed, err, p.saKey)
	}
}

func TestADeadGuardianIsReplaced(t *testing.T) {
	p := newPort()
	s := newSteerer(t, p, Dir(t.TempDir()), 0)
	s.Step(true)
	s.guardian.stop()
	if s.Step(true); !s.guardian.alive() {
		t.Fatal("the port is steered without a guardian")
	}
	s.guardian.stop()
	s.options.Guardian = []string{"/nonexistent"}
	s.Step(true)
	expect(t, s, p, realSM, realSM)
}

func TestWhatADeadDaemonLeftIsRepaired(t *testing.T) {
	for name, repair := range map[string]func(*testing.T, *fakePort, Dir) error{
		"guardian": func(t *testing.T, p *fakePort, dir Dir) error {
			input, err := os.OpenFile(dir.path(p.Name()), os.O_RDWR, 0)
			if err == nil {
				defer input.Close()
				_, _, err = dir.Guard(input, func(string) (port.Port, error) { return p, nil })
			}
			return err
		},
		"unsteer": func(_ *testing.T, p *fakePort, dir Dir) error {
			_, err := dir.Repair(p, 0, 0)
			return err
		},
		"next start": func(t *testing.T, p *fakePort, dir Dir) error {
			s := newSteerer(t, p, dir, 0x77)
			expect(t, s, p, ownLID, realSM)
			return s.Release()
		},
	} {
		for _, want := range []mad.LID{realSM, newSM} {
			if name == "next start" && want == newSM {
				continue
			}
			t.Run(name, func(t *testing.T) {
				p, dir := newPort(), Dir(t.TempDir())
				be.PutUint64(p.info[:], 0x77)
				s := newSteerer(t, p, dir, 0x77)
				s.Step(true)
				s.die()
				if want == newSM {
					p.sweep(newSM) // newer than the record, so it must stay
				}
				if err := repair(t, p, dir); err != nil || p.info.smLID() != want || dir.Ports() != nil {
					t.Errorf("got %v, SM LID %d and records %v, want SM LID %d", err, p.info.smLID(), dir.Ports(), want)
				}
			})
		}
	}
}

func TestAnUnknownSMIsNeverOurselves(t *testing.T) {
	p, dir := newPort(), Dir(t.TempDir())
	p.sweep(ownLID)
	s := newSteerer(t, p, dir, 0)
	s.Step(true)
	expect(t, s, p, ownLID, 0)
	s.Release()
	if _, err := dir.Repair(p, 0, 0); !errors.Is(err, ErrSMUnknown) {
		t.Errorf("Repair gives %v", err)
	}
	if sm, err := dir.Repair(p, newSM, 0); sm != newSM || p.info.smLID() != newSM {
		t.Errorf("Repair with a LID gives %d, %v", sm, err)
	}
}

func TestAnSMsPortIsLeftAlone(t *testing.T) {
	p := newPort()
	p.isSM = true
	s := newSteerer(t, p, Dir(t.TempDir()), 0)
	for _, sm := range []mad.LID{ownLID, realSM} { // master, then standby
		p.sweep(sm)
		s.Step(true)
		expect(t, s, p, sm, sm)
	}
}

func TestAnMKeyThatWasNotGivenIsRefused(t *testing.T) {
	p := newPort()
	be.PutUint64(p.info[:], 0x77)
	s := newSteerer(t, p, Dir(t.TempDir()), 0x66)
	for range 3 {
		s.Step(true)
		if _, problem := s.State(); !errors.Is(problem, ErrMKey) || p.smps != 1 {
			t.Fatalf("after %d SMPs the problem is %v", p.smps, problem)
		}
	}
	expect(t, s, p, realSM, realSM)

	p.hidden = true
	synctest.Test(t, func(t *testing.T) {
		if _, err := s.agent.get(); !errors.Is(err, ErrMKey) {
			t.Errorf("a silent SMA gives %v", err)
		}
	})
}

func TestFailuresBackOff(t *testing.T) {
	for name, c := range map[string]struct {
		err     error
		serving bool
		smps    int // in five minutes
	}{
		"a wrong M_Key":          {syscall.EINVAL, true, 5},
		"anything else":          {syscall.EIO, true, 10},
		"giving the port its SM": {syscall.EIO, false, 10},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPort()
			s := newSteerer(t, p, Dir(t.TempDir()), 0)
			s.Step(true) // starts the guardian on the real clock
			if c.serving {
				p.sweep(realSM)
			}
			p.broken, p.smps, s.retry = c.err, 0, backoff{}
			synctest.Test(t, func(t *testing.T) {
				s.auditDue = make(chan struct{}, 1) // one that the fake clock can see
				ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute-time.Millisecond)
				defer cancel()
				s.Run(ctx, c.serving)
			})
			_, problem := s.State()
			if p.smps != c.smps || !errors.Is(problem, c.err) || errors.Is(problem, ErrMKey) != (c.err == syscall.EINVAL) {
				t.Errorf("after %d SMPs, and not %d, the problem is %v", p.smps, c.smps, problem)
			}
		})
	}
}

func TestALiveDaemonKeepsItsPort(t *testing.T) {
	p, dir := newPort(), Dir(t.TempDir())
	s := newSteerer(t, p, dir, 0)
	s.Step(true)
	synctest.Test(t, func(t *testing.T) {
		if _, err := dir.Repair(p, 0, 0); !errors.Is(err, ErrInUse) {
			t.Errorf("Repair gives %v", err)
		}
	})
	expect(t, s, p, ownLID, realSM)
}

func TestADirectoryOpenToAllIsRefused(t *testing.T) {
	dir := t.TempDir()
	os.Chmod(dir, 0o777)
	if _, err := New(newPort(), nil, Options{Dir: Dir(dir)}); err == nil {
		t.Error("a world-writable directory was accepted")
	}
}
