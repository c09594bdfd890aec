package rmpp

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
)

func segments(m mad.Message) (all []mad.Message) {
	for p := range Segments(m) {
		all = append(all, slices.Clone(p))
	}
	return all
}

// PayloadLength counts 20 bytes of SA header for every segment, as the Linux kernel does.
func TestSegmentHeaders(t *testing.T) {
	for size, want := range map[int][]uint32{0: {20}, 64: {84}, 200: {220}, 201: {241, 21}, 448: {508, 0, 68}} {
		var got []uint32
		for i, p := range segments(table(size)) {
			h := p.RMPP()
			got = append(got, h.Length)
			first, last := h.Flags&mad.RMPPFirst != 0, h.Flags&mad.RMPPLast != 0
			if len(p) != mad.Size || h.Segment != uint32(i+1) || first != (i == 0) || last != (i == len(want)-1) {
				t.Errorf("%d bytes, packet %d: %d bytes, %+v", size, i, len(p), h)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("%d bytes: PayloadLengths %v, want %v", size, got, want)
		}
	}
}

func TestSingle(t *testing.T) {
	m := table(128)
	p := segments(m)[0]
	if got, ok := Single(p); !ok || !sameMessage(got, m) {
		t.Errorf("Single = %x, %v", got, ok)
	}
	for _, p := range []mad.Message{segments(table(201))[0], segments(table(201))[1], p[:100], p[:30], m} {
		if _, ok := Single(p); ok {
			t.Errorf("took %x for a whole transfer", p)
		}
	}
}

func TestAssemblyInAnyOrder(t *testing.T) {
	for seed := range uint64(200) {
		rng := rand.New(rand.NewPCG(seed, 2))
		m := table(rng.IntN(40000))
		packets := segments(m)
		rng.Shuffle(len(packets), func(i, j int) { packets[i], packets[j] = packets[j], packets[i] })
		var a Assembly
		for i, p := range packets {
			if a.Message() != nil {
				t.Fatalf("seed %d: whole after %d of %d segments", seed, i, len(packets))
			}
			for _, p := range []mad.Message{p, packets[rng.IntN(i+1)]} {
				if err := a.Add(p); err != nil {
					t.Fatalf("seed %d: %v", seed, err)
				}
			}
		}
		if !sameMessage(a.Message(), m) {
			t.Fatalf("seed %d: joined %d bytes wrongly", seed, len(m))
		}
	}
}

func TestReceiverEnds(t *testing.T) {
	p := segments(table(448))
	length := func(p mad.Message, n uint32) mad.Message { return edit(p, func(h *mad.RMPPHeader) { h.Length = n }) }
	number := func(p mad.Message, n uint32) mad.Message { return edit(p, func(h *mad.RMPPHeader) { h.Segment = n }) }
	type packets = []mad.Message
	for name, c := range map[string]struct {
		packets
		status mad.RMPPStatus
	}{
		"shorter than its header": {packets{length(segments(table(64))[0], 19)}, 119},
		"short packet":            {packets{p[0], p[1][:255]}, 119},
		"segment beyond the last": {packets{p[0], p[2], number(p[1], 4)}, 119},
		"last before a segment":   {packets{p[0], number(p[1], 4), p[2]}, 119},
		"1 without First":         {packets{number(p[1], 1)}, 120},
		"First on 2":              {packets{p[0], number(p[0], 2)}, 120},
		"segment 0":               {packets{p[0], number(p[1], 0)}, 120},
		"unknown type":            {packets{edit(p[0], func(h *mad.RMPPHeader) { h.Type = 0 })}, 121},
		"DATA with a status":      {packets{edit(p[0], func(h *mad.RMPPHeader) { h.Status = 3 })}, 124},
		"unknown version":         {packets{edit(p[0], func(h *mad.RMPPHeader) { h.Version = 0 })}, 125},
	} {
		t.Run(name, func(t *testing.T) {
			var r Receiver
			for _, p := range c.packets {
				if r.Handle(epoch, p) != nil {
					t.Fatal("delivered a message")
				}
			}
			wantEnd(t, r.Err(), drain(r.Poll, epoch), c.status, false)
			if r.Len() != 0 || !r.Wake().IsZero() {
				t.Errorf("still holds %d bytes, and wakes at %v", r.Len(), r.Wake())
			}
		})
	}
	t.Run("ABORT", func(t *testing.T) {
		var r Receiver
		r.Handle(epoch, p[0])
		r.Handle(epoch, appendAbort(nil, p[0], p[0].Method(), 126))
		wantEnd(t, r.Err(), drain(r.Poll, epoch), 126, true)
	})
}

// Linux never reads the first segment's PayloadLength, and takes a last one that is too
// large for a full segment.
func TestLengthsAreReadAsLinuxReadsThem(t *testing.T) {
	for _, c := range []struct {
		first, last uint32
		want        int // bytes of data
	}{
		{264, 44, 224}, {440, 44, 224}, {0, 44, 224}, {1, 44, 224}, {1<<32 - 1, 44, 224},
		{264, 220, 400}, {264, 264, 400}, {264, 1 << 31, 400}, {264, 20, 200}, {264, 0, 180},
	} {
		p := segments(table(400))
		var r Receiver
		r.Handle(epoch, edit(p[0], func(h *mad.RMPPHeader) { h.Length = c.first }))
		got := r.Handle(epoch, edit(p[1], func(h *mad.RMPPHeader) { h.Length = c.last }))
		if got == nil || !slices.Equal(got.Data(), table(400).Data()[:c.want]) {
			t.Errorf("PayloadLengths %d and %d: %d bytes (%v), want %d of data", c.first, c.last, len(got), r.Err(), c.want)
		}
	}
}

func TestLimitIsCheckedBeforeBuffering(t *testing.T) {
	p := segments(table(448))
	const maxSegments = (MaxMessage - mad.HeaderSize + mad.DataSize - 1) / mad.DataSize
	for name, c := range map[string]struct {
		p  mad.Message
		ok bool
	}{
		"announces 4 GB":          {edit(p[0], func(h *mad.RMPPHeader) { h.Length = 1<<32 - 1 }), true},
		"announces nothing":       {edit(p[0], func(h *mad.RMPPHeader) { h.Length = 0 }), true},
		"a segment within it":     {edit(p[1], func(h *mad.RMPPHeader) { h.Segment = maxSegments - 1 }), true},
		"a segment that ends out": {edit(p[1], func(h *mad.RMPPHeader) { h.Segment = maxSegments }), false},
	} {
		var a Assembly
		if err := a.Add(c.p); (err == nil) != c.ok || cap(a.message) > 2*mad.Size || !c.ok && a.Len() != 0 {
			t.Errorf("%s: error %v, with room for %d bytes", name, err, cap(a.message))
		}
	}
}

func TestReceiverAcks(t *testing.T) {
	p := segments(table(67 * mad.DataSize))
	var r Receiver
	for _, step := range []struct {
		name      string
		from, to  int    // segments
		ack, last uint32 // 0 for no ACK
	}{
		{"the first", 1, 1, 1, 65},
		{"the first again", 1, 1, 1, 65},
		{"within the window", 2, 9, 0, 0},
		{"past a hole", 11, 64, 0, 0},
		{"beyond the window", 66, 66, 0, 0},
		{"the window's end", 65, 65, 9, 65},
		{"the hole", 10, 10, 65, 129},
		{"the last, early", 67, 67, 65, 129},
		{"the rest", 66, 66, 67, 129},
		{"the last again", 67, 67, 67, 129},
	} {
		var got mad.RMPPHeader
		for _, p := range p[step.from-1 : step.to] {
			r.Handle(epoch, p)
			for _, ack := range drain(r.Poll, epoch) {
				got = ack.RMPP()
			}
		}
		if got.Segment != step.ack || got.Length != step.last {
			t.Fatalf("%s: ACK %d with window %d, want %d and %d", step.name, got.Segment, got.Length, step.ack, step.last)
		}
	}
}

func TestReceiverTimeouts(t *testing.T) {
	p := segments(table(40 * mad.DataSize))
	for name, c := range map[string]struct {
		packet func(i int) mad.Message
		want   time.Duration
	}{
		"only duplicates": {func(int) mad.Message { return p[0] }, maxPause},
		"a trickle":       {func(i int) mad.Message { return p[i] }, maxTotal},
	} {
		t.Run(name, func(t *testing.T) {
			var r Receiver
			for i, now := 0, epoch; i == 0 || now.Before(r.Wake()); i, now = i+1, now.Add(7*time.Second) {
				r.Handle(now, c.packet(i))
				drain(r.Poll, now)
			}
			if took := r.Wake().Sub(epoch); took != c.want {
				t.Errorf("gives up after %v, want %v", took, c.want)
			}
			packets := drain(r.Poll, r.Wake())
			wantEnd(t, r.Err(), packets, 118, false)
		})
	}
}
