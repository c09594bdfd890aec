package watch

import "time"

const (
	// restFactor is how many times its cost to the SA a kind of work rests, however many sweeps come.
	restFactor = 250
	// leastCredit is how much rest may be owed when urgent work begins.
	leastCredit = 30 * time.Second
)

// budget holds one kind of work to its share of the SA's time. Routine work waits until all
// rest is taken, which keeps the credit for what a sweep calls for.
type budget struct {
	rested time.Time
	credit time.Duration
}

func (b *budget) spend(s *session) {
	rest := restFactor * s.cost()
	b.rested, b.credit = later(b.rested, time.Now()).Add(rest), max(leastCredit, rest)
}

func (b *budget) repaid(now time.Time) bool { return !now.Before(b.rested) }

// urgent returns when urgent work may begin.
func (b *budget) urgent() time.Time { return b.rested.Add(-b.credit) }

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
