package replay

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/pcap"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/sim"
	"github.com/saproxy/saproxy/proxy/sa"
)

// tape records node 0's exchanges with the embedded fabric's SA, a second apart.
type tape struct {
	*sim.Fabric
	t       *testing.T
	records []pcap.Record
}

func withTape(t *testing.T, test func(*testing.T, *tape)) {
	synctest.Test(t, func(t *testing.T) {
		f := sim.New(sim.Config{Nodes: 8})
		defer f.Close()
		test(t, &tape{Fabric: f, t: t})
	})
}

func (p *tape) add(upstream bool, req, answer mad.Message) {
	n := len(p.records)
	req = bytes.Clone(req)
	req.SetTID(mad.TID(n))
	ask := pcap.Record{
		Time: time.Unix(int64(1000+n/2), 0), Src: pcap.Endpoint{LID: p.LID(0), QP: 1}, Dst: pcap.Endpoint{LID: 99, QP: 1},
		Message: req, Upstream: upstream,
	}
	if p.records = append(p.records, ask); answer != nil {
		answer.SetTID(req.TID())
		ask.Time, ask.Src, ask.Dst, ask.Message = ask.Time.Add(time.Millisecond), ask.Dst, ask.Src, answer
		p.records = append(p.records, ask)
	}
}

func (p *tape) ask(requests ...mad.Message) {
	for _, req := range requests {
		p.add(false, req, p.Answer(0, req))
	}
}

func (p *tape) file() []byte {
	var file bytes.Buffer
	w := pcap.NewWriter(&file, pcap.Pcap)
	for i := range p.records {
		w.Add(&p.records[i])
	}
	w.Flush()
	return file.Bytes()
}

func (p *tape) trace() *pcap.Reader {
	r, err := pcap.NewReader(bytes.NewReader(p.file()))
	if err != nil {
		p.t.Fatal(err)
	}
	return r
}

func (p *tape) client(node int) *sa.Client {
	c, err := sa.New(p.Port(node), sa.DefaultConfig())
	if err != nil {
		p.t.Fatal(err)
	}
	p.t.Cleanup(func() { c.Close() })
	return c
}

func (p *tape) replay(to sa.Doer, o Options) (results []Result, verdicts []Verdict) {
	if err := Run(p.t.Context(), p.trace(), to, o, func(r Result) { results = append(results, r) }); err != nil {
		p.t.Fatal(err)
	}
	slices.SortFunc(results, func(a, b Result) int { return int(a.Packet) - int(b.Packet) })
	for _, r := range results {
		verdicts = append(verdicts, r.Verdict)
	}
	return results, verdicts
}

func (p *tape) path(node int) mad.Message {
	return mad.NewRequest(mad.Get, mad.AttrPathRecord, mad.PathDGID|mad.PathSGID, mad.PathRecord{DGID: p.GID(node), SGID: p.GID(0)}.Append(nil))
}

func (p *tape) paths() mad.Message {
	return mad.NewRequest(mad.GetTable, mad.AttrPathRecord, mad.PathSGID|mad.PathNumbPath, mad.PathRecord{SGID: p.GID(0), NumbPath: 1}.Append(nil))
}

func (p *tape) register() mad.Message {
	service := mad.ServiceRecord{ID: 7, GID: p.GID(0), PKey: mad.DefaultPKey, Lease: mad.LeaseForever}
	return mad.NewRequest(mad.Set, mad.AttrServiceRecord, mad.ServiceServiceID|mad.ServiceGID|mad.ServicePKey|mad.ServiceLease, service.Append(nil))
}

func expect[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestOnlyClientReadsAreSentOnce(t *testing.T) {
	withTape(t, func(t *testing.T, p *tape) {
		p.ask(p.path(1), p.paths(), p.register())
		p.add(true, p.path(2), p.Answer(0, p.path(2)))
		p.add(false, mad.NewRequest(mad.Report, mad.AttrNotice, 0, nil), nil)
		p.add(false, p.path(3), nil)
		p.records = append(p.records, p.records[len(p.records)-1])
		c := p.client(0)
		_, verdicts := p.replay(c, Options{})
		expect(t, verdicts, []Verdict{Same, Same, Skipped, Unchecked})
		expect(t, c.Stats().Queries, 3)
	})
}

func TestDifferences(t *testing.T) {
	withTape(t, func(t *testing.T, p *tape) {
		p.ask(p.path(1), p.path(2), p.path(3), p.paths())
		was := p.LID(3)
		p.Down(2)
		p.Down(3)
		time.Sleep(time.Second)
		p.UpWithNewLID(3)
		time.Sleep(time.Second)
		results, verdicts := p.replay(p.client(0), Options{})
		expect(t, verdicts, []Verdict{Same, Different, Different, Different})
		moved := Difference{Field: "dlid", Recorded: fmt.Sprint(was), Got: fmt.Sprint(p.LID(3))}
		expect(t, results[1].Differences, []Difference{{Field: "status", Recorded: "ok", Got: "no-records"}})
		expect(t, results[2].Differences, []Difference{moved})
		moved.Record = "dgid=" + p.GID(3).String() + " sgid=" + p.GID(0).String()
		expect(t, results[3].Differences, []Difference{moved, {"dgid=" + p.GID(2).String() + " sgid=" + p.GID(0).String(), "record", "present", "absent"}})

		_, verdicts = p.replay(p.client(0), Options{Ignore: []string{"dlid"}})
		expect(t, verdicts, []Verdict{Same, Different, Same, Different})
	})
}

func TestCompareIgnoresWhatIsNotContent(t *testing.T) {
	table := func(lids ...mad.LID) mad.Message {
		var data []byte
		for _, lid := range lids {
			data = append(mad.NodeRecord{LID: lid, PortGUID: mad.GUID(lid)}.Append(data), 0, 0, 0, byte(len(data)))
		}
		return mad.NewRequest(mad.GetTable, mad.AttrNodeRecord, 0, nil).AppendReply(nil, 112, data)
	}
	opaque := mad.NewRequest(mad.Get, 0x77, 0, nil).AppendReply(nil, 8, []byte{1, 2, 3})
	for name, c := range map[string]struct {
		want, got   answer
		differences int
	}{
		"order and padding": {answer{table(1, 2, 3), false}, answer{table(3, 1, 2), false}, 0},
		"a duplicate":       {answer{table(1, 2), false}, answer{table(1, 2, 2), false}, 1},
		"a cut answer":      {answer{table(1, 2, 3), false}, answer{table(1), true}, 0},
		"a cut recording":   {answer{table(1), true}, answer{table(1, 2, 3), false}, 0},
		"before the cut":    {answer{table(1, 2), true}, answer{table(1, 3), true}, 2},
		"a MAD's padding":   {answer{append(opaque, make([]byte, 197)...), false}, answer{opaque, false}, 0},
	} {
		if got := compare(c.want, c.got, nil); len(got) != c.differences {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

func TestPace(t *testing.T) {
	withTape(t, func(t *testing.T, p *tape) {
		p.ask(p.path(1), p.path(2), p.path(3))
		for speed, want := range map[float64]time.Duration{0: 0, 1: 2 * time.Second, 4: time.Second / 2} {
			start := time.Now()
			results, _ := p.replay(p.client(0), Options{Speed: speed})
			expect(t, time.Since(start), want)
			expect(t, results[0].Recorded, time.Millisecond)
		}
	})
}

func TestWritesKeepTheirPlace(t *testing.T) {
	withTape(t, func(t *testing.T, p *tape) {
		p.ask(p.path(1), p.path(2), p.register(), p.path(3))
		var mu sync.Mutex
		var sent []time.Duration
		start := time.Now()
		_, verdicts := p.replay(sa.DoerFunc(func(_ context.Context, req mad.Message) (mad.Message, error) {
			mu.Lock()
			sent = append(sent, time.Since(start))
			mu.Unlock()
			time.Sleep(time.Second)
			return p.Answer(0, req), nil
		}), Options{Writes: true})
		expect(t, verdicts, []Verdict{Same, Same, Same, Same})
		expect(t, sent, []time.Duration{0, 0, time.Second, 2 * time.Second})
	})
}

func TestSilenceAndFailure(t *testing.T) {
	withTape(t, func(t *testing.T, p *tape) {
		p.ask(p.path(1), p.path(2))
		failing := func(err error) sa.Doer {
			return sa.DoerFunc(func(context.Context, mad.Message) (mad.Message, error) { return nil, err })
		}
		_, verdicts := p.replay(failing(sa.ErrTimeout), Options{})
		expect(t, verdicts, []Verdict{Silent, Silent})
		if err := Run(t.Context(), p.trace(), failing(sa.ErrNoSA), Options{Speed: 1}, func(Result) {}); !errors.Is(err, sa.ErrNoSA) {
			t.Errorf("without an SA: %v", err)
		}
		cut, _ := pcap.NewReader(bytes.NewReader(p.file()[:len(p.file())-1]))
		reported := 0
		if err := Run(t.Context(), cut, p.client(0), Options{}, func(Result) { reported++ }); !errors.Is(err, pcap.ErrCut) || reported != 2 {
			t.Errorf("a cut file gave %d results and %v", reported, err)
		}
	})
}

func TestSourceIsMapped(t *testing.T) {
	withTape(t, func(t *testing.T, p *tape) {
		p.ask(p.path(1), p.paths())
		from, err := FindSource(p.trace(), nil)
		if err != nil {
			t.Fatal(err)
		}
		expect(t, from, Source{p.GID(0), p.LID(0)})
		results, verdicts := p.replay(p.client(5), Options{From: from, To: Source{p.GID(5), p.LID(5)}})
		expect(t, verdicts, []Verdict{Same, Same})
		sent, _ := mad.ParsePathRecord(results[0].Request.Data())
		expect(t, sent, mad.PathRecord{DGID: p.GID(1), SGID: p.GID(5)})
	})
}

func TestServe(t *testing.T) {
	withTape(t, func(t *testing.T, p *tape) {
		table := p.Answer(0, p.paths())
		p.add(true, p.path(1), p.path(1).AppendError(nil, mad.StatusBusy))
		p.add(true, p.path(4), p.Answer(0, p.path(4)))
		p.ask(p.paths(), p.path(1), p.path(1))
		p.add(false, p.path(2), nil)
		p.Down(1)
		time.Sleep(time.Second)
		p.ask(p.path(1))
		recording, err := Load(p.trace(), nil)
		if err != nil {
			t.Fatal(err)
		}
		server, err := recording.Serve(p.Port(6), nil)
		if err != nil {
			t.Fatal(err)
		}
		defer server.Close()
		c := p.client(0)
		c.SetSA(port.Addr{LID: p.LID(6), QP: port.GSIQP})

		if got, err := c.Do(t.Context(), p.paths()); err != nil || !bytes.Equal(got.Data(), table.Data()) {
			t.Errorf("the table came back as %x, %v", got, err)
		}
		unmasked := p.path(4)
		unmasked.Data()[41] = 0x55
		var statuses []mad.Status
		for _, req := range []mad.Message{p.path(1), p.path(1), p.path(1), p.path(1), unmasked, p.path(3)} {
			got, err := c.Do(t.Context(), req)
			if err != nil {
				t.Fatal(err)
			}
			statuses = append(statuses, got.Status())
		}
		expect(t, statuses, []mad.Status{mad.StatusOK, mad.StatusOK, mad.StatusNoRecords, mad.StatusNoRecords, mad.StatusOK, mad.StatusNoResources})
		if _, err := c.Do(t.Context(), p.path(2)); !errors.Is(err, sa.ErrTimeout) {
			t.Errorf("recorded silence gave %v", err)
		}
	})
}
