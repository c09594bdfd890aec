package master

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/config"
	"github.com/saproxy/saproxy/mad"
)

const (
	maxNodesPerLID = 16
	maxNodes       = 1 << 16
	silentAfter    = 3 * time.Minute // an idle node reports about once a minute
	forgottenAfter = 24 * time.Hour
)

// Node is a port of a node, as it last reported itself. All but the LID and the time is
// its own word: escape the texts before printing.
type Node struct {
	Name        string    `json:"name"`
	Port        string    `json:"port,omitempty"` // a node of the first protocol does not tell
	GUID        mad.GUID  `json:"guid"`
	LID         mad.LID   `json:"lid"`
	Version     string    `json:"version"`
	Policy      string    `json:"policy"` // the digest of its configuration
	Rules       string    `json:"rules"`  // that of the master's rules that it holds
	Hits        uint64    `json:"hits"`
	LastContact time.Time `json:"last_contact"`
	Silent      bool      `json:"silent"`
	Degraded    string    `json:"degraded,omitempty"`
	Problems    []string  `json:"problems,omitempty"` // Degraded in its parts, the worst first
	// Elsewhere means that the SM has moved, and the node's next request may go to another master.
	Elsewhere bool `json:"elsewhere,omitempty"`

	Evidence
}

func shortDigest(d mad.Digest) string {
	if d == (mad.Digest{}) {
		return ""
	}
	return config.ShortDigest(d)
}

// fleet knows the nodes by the LID that their requests come from, which an HCA does not
// let them choose. So a node that lies uses up only its own share of the list.
type fleet struct {
	own      mad.GUID // the master's port
	activeSM func() mad.GUID

	mu      sync.Mutex
	reports map[mad.LID][]report
	nodes   int
	denied  uint64 // see deniedQueries
	wasSM   bool   // a node has asked while the SM ran on the master's port
}

type report struct {
	mad.NodeReport
	guid       mad.GUID
	time       time.Time
	lastDenied time.Time
	sm         mad.GUID // that was active when the node last asked
}

func newFleet(own mad.GUID, activeSM func() mad.GUID) *fleet {
	return &fleet{own: own, activeSM: activeSM, reports: map[mad.LID][]report{}}
}

// elsewhere reports whether a node may be with another master, now that sm is active. An idle
// node that follows the SM still reports at its old LID, but reads its port before it next needs a voucher.
func (f *fleet) elsewhere(r *report, sm mad.GUID) bool {
	if tells := r.Port != ""; !r.ByAddress && (tells || f.wasSM) {
		return sm != f.own
	}
	return r.sm != 0 && r.sm != sm
}

// note keeps a node's report, if need be in place of the oldest from its LID. A check-in
// without a report renews the last one.
func (f *fleet) note(lid mad.LID, c mad.CheckIn, now time.Time) {
	sm := f.activeSM()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.wasSM = f.wasSM || sm == f.own
	reports := f.reports[lid]
	i := slices.IndexFunc(reports, func(old report) bool { return old.guid == c.GUID })
	full := len(reports) >= maxNodesPerLID || len(reports) > 0 && f.nodes >= maxNodes
	if c.Report == nil {
		if i >= 0 {
			reports[i].time, reports[i].sm = now, sm
		}
		return
	}
	latest := report{NodeReport: *c.Report, guid: c.GUID, time: now, sm: sm}
	switch {
	case i >= 0:
		f.denied += latest.follow(&reports[i])
		reports = slices.Delete(reports, i, i+1)
	case full:
		reports = slices.Delete(reports, 0, 1)
	default:
		f.nodes++
	}
	f.reports[lid] = append(reports, latest)
}

// list returns the nodes by name. One that has moved to another LID is listed there alone
// once it is silent at the old one.
func (f *fleet) list(now time.Time) []Node {
	nodes, latest, sm := []Node{}, map[mad.GUID]time.Time{}, f.activeSM()
	f.mu.Lock()
	for lid, all := range f.reports {
		kept := slices.DeleteFunc(all, func(r report) bool { return now.Sub(r.time) > forgottenAfter })
		f.reports[lid], f.nodes = kept, f.nodes-len(all)+len(kept)
		for _, r := range kept {
			nodes = append(nodes, Node{
				Name: r.Host, GUID: r.guid, LID: lid, Version: r.Version, Policy: shortDigest(r.Policy), Rules: shortDigest(r.Rules),
				Hits: r.Hits, LastContact: r.time, Silent: now.Sub(r.time) > silentAfter, Degraded: strings.Join(r.Problems, "; "),
				Port: r.Port, Problems: r.Problems, Elsewhere: f.elsewhere(&r, sm), Evidence: r.evidence(now),
			})
			if r.time.After(latest[r.guid]) {
				latest[r.guid] = r.time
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
