package fabric

import (
	"math/rand/v2"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/loop"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/sa"
)

// sizeLife is how long a measurement stands, even if higher LIDs are seen.
const sizeLife = time.Hour

// Sizer finds out how far the fabric's LIDs are in use. SMs hand LIDs out from the bottom,
// but a job may see only the first of them, and one port may have been given any. So it
// climbs a ladder of LIDs that double, until one is vacant.
type Sizer struct {
	sa     loop.SA
	budget *Budget
	local  *port.Info

	query   loop.Call
	gate    loop.Gate
	from    int // the lowest rung that was climbed from; 0 before the first time
	climbed loop.Time
	byPath  bool // the SA does not answer NodeRecord queries
}

// Sure reports whether the budget's estimate is known to be more than half the fabric's size,
// if that is at least twice the given number of ports.
func (s *Sizer) Sure(ports int) bool {
	return s.budget.told > 0 || !s.query.Pending() && s.from != 0 && s.from <= s.rung(ports) && s.sa.Loop.Now()-s.climbed < sizeLife
}

func (*Sizer) rung(ports int) int { return min(2*max(1, ports), firstRung) }

// Measure makes Sure true, and then has done run.
func (s *Sizer) Measure(ports int, done func()) {
	if s.Sure(ports) {
		s.sa.Loop.Soon(done)
		return
	}
	s.gate.Wait(done)
	if !s.query.Pending() {
		s.from, s.climbed = s.rung(ports), s.sa.Loop.Now()
		s.climb(s.from, false)
	}
}

// measureIfInDoubt measures once a LID has been seen that the estimate leaves out.
func (s *Sizer) measureIfInDoubt() {
	if b := s.budget; b.highest(len(b.seen)) > b.Ports() {
		s.Measure(firstRung, func() {})
	}
}

// climb asks whether the rung is in use. A second try asks for a neighbour, as one port may be down.
func (s *Sizer) climb(rung int, second bool) {
	index := rung
	if second {
		index += 1 + rand.N(rung/16+1)
	}
	lid := index << s.local.LMC
	if lid >= 0xc000 {
		s.sa.Loop.Open(&s.gate)
		return
	}
	s.sa.Ask(&s.query, s.request(mad.LID(lid)), sa.Options{Lane: loop.LaneTables, Retries: -1}, func(r sa.Reply, err error) {
		switch {
		case err == nil && r.Message.Status() == mad.StatusOK:
			s.budget.reached(index)
			s.climb(nextRung(rung), false)
		case (err != nil || r.Message.Status() != mad.StatusNoRecords) && !s.byPath:
			s.byPath = true
			s.climb(rung, second)
		case !second && s.budget.highest(len(s.budget.seen)) > rung:
			s.climb(rung, true)
		default:
			s.sa.Loop.Open(&s.gate)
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
		path := mad.PathRecord{SLID: s.local.LID, DLID: lid}
		return mad.NewRequest(mad.Get, mad.AttrPathRecord, mad.PathSLID|mad.PathDLID, path.Append(nil))
	}
	return mad.NewRequest(mad.Get, mad.AttrNodeRecord, mad.NodeLID, mad.NodeRecord{LID: lid}.Append(nil))
}
