package rmpp

import (
	"slices"
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
)

// FuzzMachines feeds all three machines a script of steps: a pause in tenths of a second,
// how many bytes the packet lacks, and its RMPP header.
func FuzzMachines(f *testing.F) {
	const stepSize = 2 + 12
	m := table(1000)
	var data, acks []byte
	for p := range Segments(m) {
		data = append(append(data, 0, 0), p[24:36]...)
		acks = append(append(acks, 1, 0), AppendAck(nil, p, p.RMPP().Segment, 65)[24:36]...)
	}
	f.Add(data)
	f.Add(acks)
	f.Add(slices.Concat(data[:stepSize], data[2*stepSize:], acks, data))
	f.Add(append([]byte{0, 0}, AppendStop(nil, m)[24:36]...))

	f.Fuzz(func(t *testing.T, script []byte) {
		var (
			a         Assembly
			r         Receiver
			s, now    = newSender(t, m), epoch
			delivered bool
		)
		for i := 0; len(script) >= stepSize; i, script = i+1, script[stepSize:] {
			now = now.Add(time.Duration(script[0]) * time.Second / 10)
			p := AppendSegment(nil, m, 2)
			copy(p[24:], script[2:stepSize])
			p = p[:mad.Size-int(script[1])]

			a.Add(p)
			s.Handle(now, p)
			if got := r.Handle(now, p); got != nil {
				claimed := got.RMPP().Length
				if delivered || claimed != 0 && int(claimed) < len(got.Data()) {
					t.Fatalf("delivered %d bytes with PayloadLength %d; a second time: %v", len(got), claimed, delivered)
				}
				delivered = true
			}
			if held := max(a.Len(), r.Len(), len(a.Message())); held > (i+1)*mad.Size {
				t.Fatalf("holds %d bytes after %d packets", held, i+1)
			}
			sent := append(drain(s.Poll, now), drain(r.Poll, now)...)
			if len(sent) > int(Count(m))+2 {
				t.Fatalf("one packet caused %d", len(sent))
			}
			for _, wake := range []time.Time{s.Wake(), r.Wake()} {
				if !wake.IsZero() && !wake.After(now) {
					t.Fatalf("asks to be woken %v ago", now.Sub(wake))
				}
			}
		}
	})
}
