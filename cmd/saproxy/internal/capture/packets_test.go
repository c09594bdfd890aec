package capture

import (
	"bytes"
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/pcap"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/rmpp"
)

// wire is a PacketSource between a client at LID 5 and the SA.
type wire []pcap.Record

func (*wire) Ports() []string { return []string{"mlx5_0:1"} }
func (*wire) Dropped() uint64 { return 0 }

func (w *wire) Drain(add func(*pcap.Record)) error {
	for _, r := range *w {
		add(&r)
	}
	*w = nil
	return nil
}

func (w *wire) put(m mad.Message) {
	r := pcap.Record{Time: time.Unix(1000, 0), Port: "mlx5_0:1", Src: pcap.Endpoint{LID: 5, QP: 1}, Dst: pcap.Endpoint{LID: 1, QP: 1}, Message: bytes.Clone(m)}
	if m.Method().IsResponse() {
		r.Src, r.Dst = r.Dst, r.Src
	}
	*w = append(*w, r)
}

func gidOf(lid mad.LID) mad.GID { return mad.NewGID(mad.DefaultPrefix, 0x1000+mad.GUID(lid)) }

// ask puts a query for the path to a LID on the wire, and its answer. A table has three segments and their ACKs.
func (w *wire) ask(method mad.Method, mask mad.Mask, to mad.LID) {
	path := mad.PathRecord{DGID: gidOf(to), DLID: to}.Append(nil)
	req := mad.NewRequest(method, mad.AttrPathRecord, mask, path)
	req.SetTID(mad.TID(len(*w)))
	w.put(req)
	if method == mad.Get {
		w.put(req.AppendReply(nil, len(path), path))
		return
	}
	for segment := range rmpp.Segments(req.AppendReply(nil, len(path), bytes.Repeat(path, 7))) {
		w.put(segment)
		w.put(rmpp.AppendAck(nil, segment, segment.RMPP().Segment, 9))
	}
}

func TestFiltersOfPackets(t *testing.T) {
	for name, c := range map[string]struct {
		filter Filter
		want   pcap.Stats
	}{
		"none":            {Filter{}, pcap.Stats{Packets: 15, Messages: 10, Control: 3}},
		"method":          {Filter{Methods: []mad.Method{mad.GetTable}}, pcap.Stats{Packets: 7, Messages: 2, Control: 3}},
		"client by mask":  {Filter{Clients: []policy.Client{policy.IPoIB}}, pcap.Stats{Packets: 2, Messages: 2}},
		"class":           {Filter{Classes: []Class{Device, Master}}, pcap.Stats{}},
		"DLID asked for":  {Filter{DLIDs: []mad.LID{8}}, pcap.Stats{Packets: 2, Messages: 2}},
		"DLID in answers": {Filter{DLIDs: []mad.LID{7}}, pcap.Stats{Packets: 3, Messages: 3}}, // all but the first request
	} {
		var w wire
		w.ask(mad.Get, 0x340c, 7)
		w.ask(mad.GetTable, mad.PathSGID, 9)
		w.ask(mad.Get, mad.PathDLID, 8)
		w.ask(mad.Get, mad.PathDGID, 7)
		w.ask(mad.Get, mad.PathDGID, 6)
		var d disk
		ended, end := context.WithCancel(t.Context())
		end()
		if err := NewPacketRecorder(Options{Filter: c.filter}, &w).Run(ended, &d); err != nil {
			t.Fatal(err)
		}
		if got := each(t, d.Bytes(), nil); got != c.want {
			t.Errorf("%s: %+v, want %+v", name, got, c.want)
		}
	}
}

type pipe struct{ io.Writer }

func (pipe) Rotate() error { return errors.ErrUnsupported }

func TestAPipeThatNobodyReadsIsGivenUpOn(t *testing.T) {
	for _, c := range []struct{ duration, interrupt, want time.Duration }{
		{3 * time.Second, time.Hour, 3*time.Second + lastPatience},
		{0, time.Second, time.Second + lastPatience},
		{0, time.Hour, patience},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), c.interrupt)
			defer cancel()
			r, w := io.Pipe()
			defer r.Close()
			out, start := NewPatientOutput(ctx, c.duration), time.Now()
			out.Output = pipe{w}
			if _, err := out.Write([]byte("header")); !errors.Is(err, ErrOutputGone) || time.Since(start) != c.want {
				t.Errorf("%+v: %v after %v", c, err, time.Since(start))
			}
		})
	}
}

func TestASlowPipeGetsEverything(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := io.Pipe()
		defer w.Close()
		go func() {
			for err := error(nil); err == nil; _, err = r.Read(make([]byte, pipeChunk)) {
				time.Sleep(lastPatience / 2)
			}
		}()
		out := NewPatientOutput(t.Context(), time.Second)
		out.Output = pipe{w}
		if _, err := out.Write(make([]byte, flushBytes)); err != nil {
			t.Error(err)
		}
		w.Close()
		time.Sleep(lastPatience)
	})
}
