package master

import (
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/saproxy/saproxy/mad"
)

const (
	// A port may send this many requests a second. A busy node sends two, and several
	// virtual functions may share one LID.
	requestRate  = 100
	requestBurst = 200
	// bytesPerRequest is how much of a long reply counts as one more request.
	bytesPerRequest = 2048
)

// shares limits requests by the LID that they come from, which an HCA does not let a node
// choose. So one that floods uses up only its own share. The zero value is ready for use.
type shares struct {
	mu       sync.Mutex
	limiters map[mad.LID]*rate.Limiter
}

func (s *shares) of(lid mad.LID) *rate.Limiter {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.limiters == nil {
		s.limiters = map[mad.LID]*rate.Limiter{}
	}
	if s.limiters[lid] == nil {
		s.limiters[lid] = rate.NewLimiter(requestRate, requestBurst)
	}
	return s.limiters[lid]
}

// admit reports whether a LID has a request left.
func (s *shares) admit(lid mad.LID, now time.Time) bool { return s.of(lid).AllowN(now, 1) }

// charge takes a long reply out of a LID's share.
func (s *shares) charge(lid mad.LID, bytes int, now time.Time) {
	if bytes >= bytesPerRequest {
		s.of(lid).ReserveN(now, min(bytes/bytesPerRequest, requestBurst))
	}
}
