package rmpp

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
)

var epoch = time.Unix(1e9, 0)

// table returns a GetTable response with size bytes of data, different in each segment.
func table(size int) mad.Message {
	data := make([]byte, size)
	rand.NewChaCha8([32]byte{}).Read(data)
	request := mad.NewRequest(mad.GetTable, mad.AttrPathRecord, mad.PathSGID, nil)
	request.SetTID(0x1122334455667788)
	return request.AppendReply(nil, mad.PathRecordSize, data)
}

func newSender(t testing.TB, m mad.Message) *Sender {
	t.Helper()
	s, err := NewSender(m, 1)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// drain returns all that a machine has to send at now.
func drain(poll func(time.Time, *[mad.Size]byte) mad.Message, now time.Time) (packets []mad.Message) {
	for {
		p := poll(now, new([mad.Size]byte))
		if p == nil {
			return packets
		}
		packets = append(packets, p)
	}
}

// sameMessage compares all but the RMPP header.
func sameMessage(a, b mad.Message) bool {
	return len(a) == len(b) && bytes.Equal(a[:mad.CommonSize], b[:mad.CommonSize]) && bytes.Equal(a[36:], b[36:])
}

// wire is a link that loses, repeats and delays packets.
type wire struct {
	loss, repeat float64
	jitter       time.Duration
}

type outcome struct {
	delivered []mad.Message
	data      int // DATA packets sent
	took      time.Duration
}

// run drives a transfer until both machines are finished.
func (w wire) run(seed uint64, s *Sender, r *Receiver) (o outcome) {
	type flight struct {
		at       time.Time
		p        mad.Message
		toSender bool
	}
	var flying []flight
	rng, now := rand.New(rand.NewPCG(seed, 0)), epoch
	send := func(packets []mad.Message, toSender bool) {
		for _, p := range packets {
			if p.RMPP().Type == mad.RMPPData {
				o.data++
			}
			for again := rng.Float64() >= w.loss; again; again = rng.Float64() < w.repeat {
				at := now.Add(time.Microsecond + time.Duration(rng.Int64N(int64(w.jitter)+1)))
				i := len(flying)
				for i > 0 && flying[i-1].at.After(at) {
					i--
				}
				flying = slices.Insert(flying, i, flight{at, p, toSender})
			}
		}
	}
	for {
		send(drain(s.Poll, now), false)
		send(drain(r.Poll, now), true)
		wakes := []time.Time{s.Wake(), r.Wake()}
		if len(flying) > 0 {
			wakes = append(wakes, flying[0].at)
		}
		if wakes = slices.DeleteFunc(wakes, time.Time.IsZero); len(wakes) == 0 {
			return o
		}
		now = slices.MinFunc(wakes, time.Time.Compare)
		if len(flying) == 0 || flying[0].at.After(now) {
			continue
		}
		f := flying[0]
		flying = flying[1:]
		if f.toSender {
			s.Handle(now, f.p)
		} else if m := r.Handle(now, f.p); m != nil {
			o.delivered, o.took = append(o.delivered, m), now.Sub(epoch)
		}
	}
}

func TestPerfectWireSendsEachSegmentOnce(t *testing.T) {
	const w = window * mad.DataSize
	for _, size := range []int{0, 1, 199, 200, 201, 400, w, w + 200, w + 201, 2000 * mad.PathRecordSize} {
		m := table(size)
		s, r := newSender(t, m), new(Receiver)
		o := wire{}.run(0, s, r)
		if len(o.delivered) != 1 || !sameMessage(o.delivered[0], m) || s.Err() != nil || r.Err() != nil {
			t.Fatalf("%d bytes: %d deliveries, sender %v, receiver %v", size, len(o.delivered), s.Err(), r.Err())
		}
		if o.data != int(Count(m)) || o.took >= firstAckWait {
			t.Errorf("%d bytes took %d DATA packets and %v, want %d and no timeout", size, o.data, o.took, Count(m))
		}
	}
}

func TestTableSurvivesFivePercentLoss(t *testing.T) {
	m := table(2000 * mad.PathRecordSize)
	for seed := range uint64(100) {
		s, r := newSender(t, m), new(Receiver)
		o := wire{loss: 0.05}.run(seed, s, r)
		if len(o.delivered) != 1 || !sameMessage(o.delivered[0], m) || s.Err() != nil {
			t.Fatalf("seed %d: %d deliveries, sender %v, receiver %v", seed, len(o.delivered), s.Err(), r.Err())
		}
		if o.data > 2*int(Count(m)) || o.took > time.Second {
			t.Errorf("seed %d: %d DATA packets for %d segments, in %v", seed, o.data, Count(m), o.took)
		}
	}
}

// Whatever the wire does, the message arrives whole and once or not at all, the sender
// claims success only in the first case, and both ends finish.
func TestAnyWire(t *testing.T) {
	arrived, failed := 0, 0
	for seed := range uint64(1000) {
		rng := rand.New(rand.NewPCG(seed, 1))
		w := wire{loss: rng.Float64() * 0.7, repeat: rng.Float64() * 0.4, jitter: time.Microsecond << rng.IntN(19)}
		m := table(rng.IntN(1 << rng.IntN(16)))
		s, r := newSender(t, m), new(Receiver)
		switch o := w.run(seed, s, r); {
		case len(o.delivered) == 1 && sameMessage(o.delivered[0], m):
			arrived++
		case len(o.delivered) > 0:
			t.Fatalf("seed %d, %+v: %d deliveries, or a wrong one", seed, w, len(o.delivered))
		case s.Err() == nil:
			t.Fatalf("seed %d, %+v: the sender saw success, but nothing arrived", seed, w)
		case w.loss < 0.2:
			t.Fatalf("seed %d, %+v: gave up: %v", seed, w, s.Err())
		default:
			failed++
		}
	}
	if arrived < 900 || failed == 0 {
		t.Errorf("%d arrived and %d failed: the wires miss one of the outcomes", arrived, failed)
	}
}

func TestTwoSidedTransfer(t *testing.T) {
	request := mad.NewRequest(mad.GetMulti, mad.AttrMultiPathRecord, 0, make([]byte, 500))
	s, r := newSender(t, request), new(Receiver)
	var last mad.Message
	for range 3 {
		for _, last = range drain(s.Poll, epoch) {
			r.Handle(epoch, last)
		}
		for _, p := range drain(r.Poll, epoch) {
			if p.Method() != mad.GetMultiResp {
				t.Errorf("the ACK of a GetMulti has method %v", p.Method())
			}
			s.Handle(epoch, p)
		}
	}
	if h := last.RMPP(); last.Method() != mad.GetMulti || h.Type != mad.RMPPAck || h.Segment != 0 || h.Length != 1 {
		t.Fatalf("the requester ended with %v %+v, want an ACK of segment 0", last.Method(), h)
	}

	// Another requester may grant more.
	r.Handle(epoch, edit(last, func(h *mad.RMPPHeader) { h.Length = 5 }))
	response, err := NewSender(table(2000), r.ResponseWindow())
	if err != nil {
		t.Fatal(err)
	}
	if n := len(drain(response.Poll, epoch)); n != 5 {
		t.Errorf("the response began with %d segments, want 5", n)
	}
}

func BenchmarkTransfer(b *testing.B) {
	m := table(2000 * mad.PathRecordSize)
	var data, ack [mad.Size]byte
	b.SetBytes(int64(len(m)))
	b.ReportAllocs()
	for b.Loop() {
		s, r := newSender(b, m), new(Receiver)
		for p := s.Poll(epoch, &data); p != nil; p = s.Poll(epoch, &data) {
			r.Handle(epoch, p)
			s.Handle(epoch, r.Poll(epoch, &ack))
		}
	}
}
