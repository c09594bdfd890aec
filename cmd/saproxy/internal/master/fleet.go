package master

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/config"
	"github.com/saproxy/saproxy/mad"
)

const (
	// A port may send this many requests a second. A busy node sends two, and several
	// virtual functions may share one LID.
	requestRate  = 100
	requestBurst = 200
	// bytesPerRequest is how much of a long reply counts as one more request.
	bytesPerRequest = 2048

	maxNodesPerLID = 16
	maxNodes       = 1 << 16
	silentAfter    = 3 * time.Minute // an idle node reports about once a minute
	forgottenAfter = 24 * time.Hour
)

// Node is a port of a node, as it last reported itself. All but the LID and the time is
// its own word: escape the texts before printing.
type Node struct {
	Name        string    `json:"name"`
	GUID        mad.GUID  `json:"guid"`
	LID         mad.LID   `json:"lid"`
	Version     string    `json:"version"`
	Policy      string    `json:"policy"` // the digest of its configuration
	Rules       string    `json:"rules"`  // that of the master's rules that it holds
	Hits        uint64    `json:"hits"`
	LastContact time.Time `json:"last_contact"`
	Silent      bool      `json:"silent"`
	Degraded    string    `json:"degraded,omitempty"`
}

func shortDigest(d mad.Digest) string {
	if d == (mad.Digest{}) {
		return ""
	}
	return config.ShortDigest(d)
}

// fleet knows the nodes by the LID that their requests come from, which an HCA does not
// let them choose. So a node that floods or lies uses up only its own share.
type fleet struct {
	mu      sync.Mutex
	senders map[mad.LID]*sender
	nodes   int
}

type sender struct {
	limiter *rate.Limiter
	reports []report
}

type report struct {
	mad.VoucherRequest
	time time.Time
}

func newFleet() *fleet { return &fleet{senders: map[mad.LID]*sender{}} }

func (f *fleet) sender(lid mad.LID) *sender {
	s := f.senders[lid]
	if s == nil {
		s = &sender{limiter: rate.NewLimiter(requestRate, requestBurst)}
		f.senders[lid] = s
	}
	return s
}

// admit reports whether a LID has a request left.
func (f *fleet) admit(lid mad.LID, now time.Time) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.sender(lid).limiter.AllowN(now, 1)
}

// charge takes a long reply out of a LID's share.
func (f *fleet) charge(lid mad.LID, bytes int, now time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.sender(lid).limiter.ReserveN(now, min(bytes/bytesPerRequest, requestBurst))
}

// note keeps a node's report, if need be in place of the oldest from its LID.
func (f *fleet) note(lid mad.LID, r mad.VoucherRequest, now time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	s := f.sender(lid)
	i := slices.IndexFunc(s.reports, func(old report) bool { return old.GUID == r.GUID })
	full := len(s.reports) >= maxNodesPerLID || len(s.reports) > 0 && f.nodes >= maxNodes
	switch {
	case i >= 0:
		s.reports = slices.Delete(s.reports, i, i+1)
	case full:
		s.reports = slices.Delete(s.reports, 0, 1)
	default:
		f.nodes++
	}
	s.reports = append(s.reports, report{r, now})
}

// list returns the nodes by name. One that has moved to another LID is listed there alone
// once it is silent at the old one.
func (f *fleet) list(now time.Time) []Node {
	nodes, latest := []Node{}, map[mad.GUID]time.Time{}
	f.mu.Lock()
	for lid, s := range f.senders {
		f.nodes -= len(s.reports)
		s.reports = slices.DeleteFunc(s.reports, func(r report) bool { return now.Sub(r.time) > forgottenAfter })
		f.nodes += len(s.reports)
		for _, r := range s.reports {
			nodes = append(nodes, Node{
				Name: r.Name, GUID: r.GUID, LID: lid, Version: r.Version, Policy: shortDigest(r.Policy), Rules: shortDigest(r.Rules),
				Hits: r.Hits, LastContact: r.time, Silent: now.Sub(r.time) > silentAfter, Degraded: r.Degraded,
			})
			if r.time.After(latest[r.GUID]) {
				latest[r.GUID] = r.time
			}
		}
	}
	f.mu.Unlock()
	nodes = slices.DeleteFunc(nodes, func(n Node) bool { return n.Silent && latest[n.GUID].After(n.LastContact) })
	slices.SortFunc(nodes, func(a, b Node) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.LID, b.LID), cmp.Compare(a.GUID, b.GUID))
	})
	return nodes
}
