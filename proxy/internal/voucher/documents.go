package voucher

import (
	"time"

	"github.com/saproxy/saproxy/mad"
)

const (
	documentTimeout = 5 * time.Second // a long one may be slow while all nodes fetch it
	documentRetry   = 500 * time.Millisecond
)

// documents holds the master's rules and classes, and knows which ones it should hold.
type documents struct {
	rules, classes slot
	text           string
	parsed         *mad.Classes
}

type slot struct {
	wanted, held, delivered mad.Digest
	asked                   time.Time
	wait                    time.Duration // before asking again
}

// due notes the digest that is wanted, and reports whether to ask for it now.
func (s *slot) due(digest mad.Digest, now time.Time) bool {
	if digest != s.wanted {
		s.wanted, s.wait = digest, 0
	}
	if s.held == digest || now.Sub(s.asked) < s.wait {
		return false
	}
	s.asked, s.wait = now, min(max(2*s.wait, documentRetry), documentTimeout)
	return true
}

// deliver reports whether what is held differs from what was delivered before.
func (s *slot) deliver() bool {
	changed := s.held != s.delivered
	s.delivered = s.held
	return changed
}

// want returns the digests to ask for. Old rules stay until the new ones are here, but
// old classes would give wrong answers, and go at once.
func (d *documents) want(v mad.Voucher, now time.Time) (due []mad.Digest) {
	if v.Rules == (mad.Digest{}) {
		d.rules.held, d.text = v.Rules, ""
	}
	if v.Classes != d.classes.held {
		d.classes.held, d.parsed = mad.Digest{}, nil
	}
	if d.rules.due(v.Rules, now) {
		due = append(due, v.Rules)
	}
	if d.classes.due(v.Classes, now) {
		due = append(due, v.Classes)
	}
	return due
}

// take keeps a document whose body has its digest, and reports whether it was lacking.
func (d *documents) take(doc mad.Document) bool {
	switch doc.Digest {
	case d.rules.held, d.classes.held:
		return false
	case d.rules.wanted:
		d.rules.held, d.text = doc.Digest, string(doc.Body)
		return true
	case d.classes.wanted:
		classes, err := mad.ParseClasses(doc.Body)
		if err != nil {
			return false
		}
		d.classes.held, d.parsed = doc.Digest, classes
		return true
	}
	return false
}

func (d *documents) complete() bool {
	return d.rules.held == d.rules.wanted && d.classes.held == d.classes.wanted
}
