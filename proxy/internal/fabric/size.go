package fabric

import (
	"math/rand/v2"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/loop"
	"github.com/saproxy/saproxy/proxy/sa"
)

// sizeLife is how long a measurement stands, even if higher LIDs are seen.
const sizeLife = time.Hour

// Sizer finds out how far the fabric's LIDs are in use. SMs hand LIDs out from the bottom,
// but a job may see only the first of them, and one port may have been given any. So it
// climbs a ladder of LIDs that double, until one is vacant.
type Sizer struct {
	m       *Monitor
	query   loop.Call
	gate    loop.Gate
	from    int // the lowest rung that was climbed from; 0 before the first time
	climbed loop.Time
	byPath  bool // the SA does not answer NodeRecord queries
}

// Sure reports whether the budget's estimate is known to be more than half the fabric's size,
// if that is at least twice the given number of ports.
func (s *Sizer) Sure(ports int) bool {
	return s.m.Budget.told > 0 || !s.query.Pending() && s.from != 0 && s.from <= s.rung(ports) && s.m.loop.Now()-s.climbed < sizeLife
}

func (*Sizer) rung(ports int) int { return min(2*max(1, ports), firstRung) }

// Measure makes Sure true, and then has done run.
func (s *Sizer) Measure(ports int, done func()) {
	if s.Sure(ports) {
		s.m.loop.Soon(done)
		return
	}
	s.gate.Wait(done)
	if !s.query.Pending() {
		s.from, s.climbed = s.rung(ports), s.m.loop.Now()
		s.climb(s.from, false)
	}
}

// measureIfInDoubt measures once a LID has been seen that the estimate leaves out.
func (s *Sizer) measureIfInDoubt() {
	if b := &s.m.Budget; b.highest(len(b.seen)) > b.Ports() {
		s.Measure(firstRung, func() {})
	}
}

// climb asks whether the rung is in use. A second try asks for a neighbour, as one port may be down.
func (s *Sizer) climb(rung int, second bool) {
	m, index := s.m, rung
	if second {
		index += 1 + rand.N(rung/16+1)
	}
	lid := index << m.view.Port.LMC
	if lid >= 0xc000 {
		m.loop.Open(&s.gate)
		return
	}
	m.sa.Ask(&s.query, s.request(mad.LID(lid)), sa.Options{Lane: loop.LaneTables, Retries: -1}, func(r sa.Reply, err error) {
		switch {
		case err == nil && r.Message.Status() == mad.StatusOK:
			m.Budget.reached(index)
			s.climb(nextRung(rung), false)
		case (err != nil || r.Message.Status() != mad.StatusNoRecords) && !s.byPath:
			s.byPath = true
			s.climb(rung, second)
		case !second && m.Budget.highest(len(m.Budget.seen)) > rung:
			s.climb(rung, true)
		default:
			m.loop.Open(&s.gate)
		}
	})
}

func nextRung(rung int) int {
	if rung < firstRung {
		return min(2*rung, firstRung)
	}
	return 2 * rung
}

func (s *Sizer) request(lid mad.LID) mad.Message {
	if s.byPath {
		path := mad.PathRecord{SLID: s.m.view.Port.LID, DLID: lid}
		return mad.NewRequest(mad.Get, mad.AttrPathRecord, mad.PathSLID|mad.PathDLID, path.Append(nil))
	}
	return mad.NewRequest(mad.Get, mad.AttrNodeRecord, mad.NodeLID, mad.NodeRecord{LID: lid}.Append(nil))
}
