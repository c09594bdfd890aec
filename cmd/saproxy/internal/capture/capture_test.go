package capture

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/pcap"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

// disk is an Output that can be full, or hang.
type disk struct {
	sync.Mutex
	bytes.Buffer
	err  error
	hang chan struct{}
}

func (d *disk) Write(p []byte) (int, error) {
	if d.hang != nil {
		<-d.hang
	}
	d.Lock()
	defer d.Unlock()
	if d.err != nil {
		return 0, d.err
	}
	return d.Buffer.Write(p)
}

func (d *disk) Rotate() error { return errors.ErrUnsupported }

func (d *disk) fail(err error) {
	d.Lock()
	defer d.Unlock()
	d.err = err
}

// rig is an engine on node 0 of the embedded fabric, with a Recorder.
type rig struct {
	*sim.Fabric
	*Recorder
	t      *testing.T
	engine *proxy.Engine
	tap    func(proxy.Event)
	stop   func() error
}

func record(t *testing.T, o Options, out func() Output, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{Fabric: sim.New(sim.Config{}), Recorder: NewRecorder(o), t: t}
		defer r.Fabric.Close()
		p := r.Port(0)
		var err error
		if r.engine, err = proxy.New(p, proxy.DefaultConfig()); err != nil {
			t.Fatal(err)
		}
		defer r.engine.Close()
		r.tap = r.Tap(p)
		r.engine.SetTap(r.tap)
		ctx, cancel := context.WithCancel(t.Context())
		done := make(chan error, 1)
		go func() { done <- r.Run(ctx, out()) }()
		r.stop = sync.OnceValue(func() error { cancel(); return <-done })
		defer r.stop()
		test(t, r)
	})
}

func (d *disk) output() Output { return d }

func (r *rig) path(node int) mad.Message {
	return mad.NewRequest(mad.Get, mad.AttrPathRecord, mad.PathDGID|mad.PathSGID, mad.PathRecord{DGID: r.GID(node), SGID: r.GID(0)}.Append(nil))
}

func (r *rig) ask(client policy.Client, req mad.Message) {
	if _, err := r.engine.Ask(r.t.Context(), client, req); err != nil {
		r.t.Error(err)
	}
}

// send records n requests that the engine knows nothing of.
func (r *rig) send(n int) {
	for range n {
		r.tap(proxy.Event{Time: time.Now(), Message: r.path(1)})
	}
}

func each(t *testing.T, file []byte, f func(*pcap.Record)) pcap.Stats {
	t.Helper()
	r, err := pcap.NewReader(bytes.NewReader(file))
	for err == nil {
		var rec *pcap.Record
		if rec, err = r.Next(); err == nil && f != nil {
			f(rec)
		}
	}
	if err != io.EOF {
		t.Fatal(err)
	}
	return r.Stats()
}

func expect[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestBothSidesInBothFormats(t *testing.T) {
	for format, notes := range map[pcap.Format][]string{
		pcap.Pcap:   {"", "", "", "", "", ""},
		pcap.PcapNG: {"in", "out", "in", "outmiss", "in", "outhit"},
	} {
		var d disk
		record(t, Options{Format: format, Filter: Filter{Attrs: []mad.Attr{mad.AttrPathRecord}}}, d.output, func(t *testing.T, r *rig) {
			r.engine.SetTap(nil)
			r.ask(policy.RDMACM, r.path(2)) // so that the engine is awake, and keeps the next answer
			synctest.Wait()
			r.engine.SetTap(r.tap)
			r.ask(policy.IPoIB, r.path(1))
			r.ask(policy.RDMACM, r.path(1))
			r.stop()
			var got, gotNotes []string
			each(t, d.Bytes(), func(rec *pcap.Record) {
				got = append(got, fmt.Sprint(rec.Query, rec.Upstream, ClientOf(rec), rec.Src.LID, rec.Dst.LID, rec.Message.Method()))
				gotNotes = append(gotNotes, rec.Direction.String()+rec.Note.Outcome)
			})
			own, sm := r.LID(0), r.LID(r.SM())
			expect(t, got, []string{
				fmt.Sprint(1, false, policy.IPoIB, own, own, mad.Get),
				fmt.Sprint(2, true, policy.MAD, own, sm, mad.Get),
				fmt.Sprint(2, true, policy.MAD, sm, own, mad.GetResp),
				fmt.Sprint(1, false, policy.IPoIB, own, own, mad.GetResp),
				fmt.Sprint(3, false, policy.RDMACM, own, own, mad.Get),
				fmt.Sprint(3, false, policy.RDMACM, own, own, mad.GetResp),
			})
			expect(t, gotNotes, notes)
		})
	}
}

func TestConcurrentLookupsKeepTheirAnswers(t *testing.T) {
	var d disk
	record(t, Options{Filter: Filter{Sides: []Side{ClientSide}}}, d.output, func(t *testing.T, r *rig) {
		r.SetFilter(func(sim.Packet) sim.Fate { return sim.Fate{Delay: time.Millisecond} })
		var lookups sync.WaitGroup
		for node := range 6 {
			lookups.Go(func() { r.ask(policy.IPoIB, r.path(node%3)) })
		}
		lookups.Wait()
		r.stop()
		paired := 0
		each(t, d.Bytes(), func(rec *pcap.Record) {
			if rec.Request != nil && mad.GID(rec.Message.Data()[8:]) == mad.GID(rec.Request.Message.Data()[8:]) {
				paired++
			}
		})
		expect(t, paired, 6)
	})
}

func TestAddressesOfAMADClient(t *testing.T) {
	var d disk
	record(t, Options{}, d.output, func(t *testing.T, r *rig) {
		peer := port.Addr{LID: 77, QP: 9, SL: 2, GRH: port.GRH{Present: true, GID: r.GID(3), HopLimit: 4}}
		r.tap(proxy.Event{Time: time.Now(), Sent: true, Local: 5, Peer: peer, Message: r.path(1).AppendError(nil, mad.StatusDenied), Rule: "no"})
		r.stop()
		stats := each(t, d.Bytes(), func(rec *pcap.Record) {
			expect(t, []pcap.Endpoint{rec.Src, rec.Dst}, []pcap.Endpoint{{LID: 5, QP: 1, GID: r.GID(0)}, {LID: 77, QP: 9, GID: r.GID(3)}})
			expect(t, fmt.Sprint(rec.SL, rec.Route.HopLimit, rec.Note.Rule), "2 4no")
		})
		expect(t, stats.Messages, 1)
	})
}

func TestFilters(t *testing.T) {
	f := sim.New(sim.Config{})
	third := f.GID(3)
	f.Close()
	client := []Side{ClientSide}
	for name, c := range map[string]struct {
		filter Filter
		want   uint64
	}{
		"side":       {Filter{Sides: client}, 6},
		"client":     {Filter{Clients: []policy.Client{policy.SRP, policy.API}}, 4},
		"method":     {Filter{Sides: client, Methods: []mad.Method{mad.GetTable}}, 2},
		"gid":        {Filter{Sides: client, GIDs: []mad.GID{third}}, 2}, // not the table, which holds it too
		"other port": {Filter{Ports: []string{"mlx5_0"}}, 0},
		"other LID":  {Filter{LIDs: []mad.LID{999}}, 0},
	} {
		var d disk
		record(t, Options{Filter: c.filter}, d.output, func(t *testing.T, r *rig) {
			r.ask(policy.IPoIB, r.path(3))
			r.ask(policy.SRP, r.path(4))
			r.ask(policy.API, mad.NewRequest(mad.GetTable, mad.AttrPathRecord, mad.PathSGID, mad.PathRecord{SGID: r.GID(0)}.Append(nil)))
			r.stop()
			if got := each(t, d.Bytes(), nil).Messages; got != c.want {
				t.Errorf("%s: %d messages, want %d", name, got, c.want)
			}
		})
	}
}

func TestKeysAreBlankedUnlessAskedFor(t *testing.T) {
	for _, keys := range []bool{false, true} {
		var d disk
		record(t, Options{Keys: keys}, d.output, func(t *testing.T, r *rig) {
			m := mad.NewRequest(mad.Set, mad.AttrServiceRecord, mad.ServiceKey, mad.ServiceRecord{Key: [16]byte([]byte("the service key."))}.Append(nil))
			m.SetSMKey(0x534d5f4b65792121)
			r.tap(proxy.Event{Time: time.Now(), Message: m})
			r.stop()
			for _, secret := range []string{"the service key.", "SM_Key!!"} {
				expect(t, bytes.Contains(d.Bytes(), []byte(secret)), keys)
				expect(t, bytes.Contains(m, []byte(secret)), true)
			}
		})
	}
}

func TestLimits(t *testing.T) {
	for want, o := range map[uint64]Options{3: {Count: 3}, 5: {Duration: 4500 * time.Millisecond}} {
		var d disk
		record(t, o, d.output, func(t *testing.T, r *rig) {
			for range 10 {
				r.send(1)
				time.Sleep(time.Second)
			}
			r.stop()
			expect(t, each(t, d.Bytes(), nil).Messages, want)
			expect(t, r.Totals(), Totals{Written: want})
		})
	}
}

func TestHungDiskDelaysNoQuery(t *testing.T) {
	var d disk
	output := func() Output { d.hang = make(chan struct{}); return &d }
	record(t, Options{}, output, func(t *testing.T, r *rig) {
		synctest.Wait()
		r.send(maxQueued + 10)
		start := time.Now()
		r.ask(policy.IPoIB, r.path(1))
		expect(t, time.Since(start), 0)
		close(d.hang)
		time.Sleep(time.Second)
		r.send(1)
		r.stop()
		totals, stats := r.Totals(), each(t, d.Bytes(), nil)
		if totals.Dropped < 14 || totals.Dropped != stats.Lost || totals.Written != stats.Messages {
			t.Errorf("the recorder counts %+v, and the file %+v", totals, stats)
		}
	})
}

func TestFullDiskDropsAndRecovers(t *testing.T) {
	var d disk
	record(t, Options{}, d.output, func(t *testing.T, r *rig) {
		for _, err := range []error{nil, unix.ENOSPC, unix.ENOSPC, nil} {
			d.fail(err)
			r.send(2)
			time.Sleep(2 * flushPeriod)
			synctest.Wait()
		}
		d.Lock()
		expect(t, each(t, d.Bytes(), nil), pcap.Stats{Packets: 4, Messages: 4, Lost: 4})
		d.Unlock()
		expect(t, r.Totals(), Totals{Written: 4, Dropped: 4, Problem: "writing the capture: no space left on device"})
		d.fail(ErrOutputGone)
		r.send(1)
		if err := r.stop(); !errors.Is(err, ErrOutputGone) {
			t.Errorf("ended with %v", err)
		}
	})
}

func TestTapDoesNotAllocate(t *testing.T) {
	f := sim.New(sim.Config{})
	defer f.Close()
	tap, event := NewRecorder(Options{}).Tap(f.Port(0)), proxy.Event{Message: make([]byte, mad.Size)}
	expect(t, testing.AllocsPerRun(1000, func() { tap(event) }), 0)
}

func TestTapsShareAnEngine(t *testing.T) {
	record(t, Options{}, new(disk).output, func(t *testing.T, r *rig) {
		r.ask(policy.API, r.path(1))
		synctest.Wait()
		var taps Taps
		var seen [2]int
		removes := []func(){taps.Add(r.engine, func(proxy.Event) { seen[0]++ }), taps.Add(r.engine, func(proxy.Event) { seen[1]++ }), func() {}}
		for _, remove := range removes {
			r.ask(policy.API, r.path(1))
			remove()
		}
		expect(t, seen, [2]int{2, 4})
	})
}

func create(t *testing.T, to Destination) *Files {
	files, err := Create(to)
	if err != nil {
		t.Fatal(err)
	}
	return files
}

func TestRotation(t *testing.T) {
	dir := t.TempDir()
	taken := filepath.Join(dir, "sa.0002.pcap")
	os.WriteFile(taken, []byte("somebody's"), 0o644)
	files := create(t, Destination{Path: filepath.Join(dir, "sa.pcap"), Keep: 2})
	defer files.Close()
	record(t, Options{Format: pcap.Pcap, FileSize: 10 * 322}, func() Output { return files }, func(t *testing.T, r *rig) { r.send(35) })
	names, _ := fs.Glob(os.DirFS(dir), "*")
	expect(t, names, []string{"sa.0002.pcap", "sa.0003.pcap", "sa.0004.pcap"})
	for name, want := range map[string]uint64{"sa.0003.pcap": 10, "sa.0004.pcap": 5} {
		file, _ := os.ReadFile(filepath.Join(dir, name))
		expect(t, each(t, file, nil).Messages, want)
	}
	if text, _ := os.ReadFile(taken); string(text) != "somebody's" {
		t.Errorf("%s was overwritten", taken)
	}
}

func TestExistingFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "sa.pcapng")
	os.WriteFile(path, []byte("old"), 0o644)
	if _, err := Create(Destination{Path: path}); !errors.Is(err, fs.ErrExist) {
		t.Fatalf("without Force: %v", err)
	}
	defer create(t, Destination{Path: path, Force: true}).Close()
	if info, _ := os.Stat(path); info.Mode() != 0o600 || info.Size() != 0 {
		t.Errorf("the new file has mode %v and %d bytes", info.Mode(), info.Size())
	}
}

func TestPartialWriteIsCutOff(t *testing.T) {
	path := filepath.Join(t.TempDir(), "sa.pcapng")
	files := create(t, Destination{Path: path})
	defer files.Close()
	// The limit holds for the test binary's own log too, so it lies far beyond that.
	const limit = 4 << 20
	var old unix.Rlimit
	unix.Getrlimit(unix.RLIMIT_FSIZE, &old)
	if err := unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: limit, Max: old.Max}); err != nil {
		t.Fatal(err)
	}
	defer unix.Setrlimit(unix.RLIMIT_FSIZE, &old)
	var errs []error
	for _, p := range [][]byte{[]byte("one "), make([]byte, limit), []byte("two")} {
		_, err := files.Write(p)
		errs = append(errs, errors.Unwrap(err))
	}
	if text, _ := os.ReadFile(path); string(text) != "one two" || !slices.Equal(errs, []error{nil, unix.EFBIG, nil}) {
		t.Errorf("the file has %d bytes, after %v", len(text), errs)
	}
}
