package control

import (
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/time/rate"
)

// Bounds on connections. Every rank of a job under "saproxy exec" holds one.
const (
	maxPerProcess = 64
	maxPerUser    = 1024
	maxShared     = 2048 // of all users together, except root and the daemon's own
)

// The pace of an unprivileged user's calls. Further calls wait.
const (
	guestRate   = 50 // a second
	guestBurst  = 2 * maxPerUser
	pacedGuests = 256 // users whose pace is remembered
)

// quota keeps one client from using up what the others need.
type quota struct {
	perProcess, perUser, maxShared int

	mu        sync.Mutex
	processes map[int32]int
	users     map[uint32]int
	shared    int
	paces     *simplelru.LRU[uint32, *rate.Limiter]
}

func newQuota() *quota {
	paces, _ := simplelru.NewLRU[uint32, *rate.Limiter](pacedGuests, nil) // fails only for a size below 1
	return &quota{
		perProcess: maxPerProcess, perUser: maxPerUser, maxShared: maxShared,
		processes: map[int32]int{}, users: map[uint32]int{}, paces: paces,
	}
}

// admit counts a connection until release is called. An owner does not draw on the
// shared bound, so that no number of other users can lock it out.
func (q *quota) admit(p peer, owner bool) (release func(), err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case p.pid != 0 && q.processes[p.pid] >= q.perProcess:
		return nil, Errorf(Busy, "this process already has %d connections to the daemon", q.perProcess)
	case q.users[p.uid] >= q.perUser:
		return nil, Errorf(Busy, "user %d already has %d connections to the daemon", p.uid, q.perUser)
	case !owner && q.shared >= q.maxShared:
		return nil, Errorf(Busy, "the daemon already has %d connections: try again, or as root", q.maxShared)
	}
	add := func(n int) {
		count(q.processes, p.pid, n)
		count(q.users, p.uid, n)
		if !owner {
			q.shared += n
		}
	}
	add(1)
	return func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		add(-1)
	}, nil
}

func count[K comparable](m map[K]int, key K, n int) {
	if m[key] += n; m[key] == 0 {
		delete(m, key)
	}
}

func (q *quota) pace(uid uint32) *rate.Limiter {
	q.mu.Lock()
	defer q.mu.Unlock()
	l, ok := q.paces.Get(uid)
	if !ok {
		l = rate.NewLimiter(guestRate, guestBurst)
		q.paces.Add(uid, l)
	}
	return l
}
