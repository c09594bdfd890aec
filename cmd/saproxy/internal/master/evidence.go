package master

import (
	"encoding/hex"
	"slices"
	"strings"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy"
)

// denyingFor is how long a denied query counts as a trouble of its node.
const denyingFor = 5 * time.Minute

// Evidence is what a node tells of how far its cache and its rules can be trusted. The counts
// are those of its own status. A node that speaks only the first protocol tells none of it.
type Evidence struct {
	Denied      uint64              `json:"denied"`
	LastDenied  time.Time           `json:"last_denied,omitzero"` // when the master saw that count rise
	Denying     bool                `json:"denying,omitempty"`    // that was within denyingFor
	Comparisons uint64              `json:"comparisons"`
	Differences uint64              `json:"differences"`
	Shadow      *proxy.ShadowStatus `json:"shadow,omitempty"` // its counts alone
	Keys        []string            `json:"keys,omitempty"`   // the fingerprints of those that it takes

	// OldProtocol also means that it cannot read a rule with match.host.
	OldProtocol bool `json:"old_protocol,omitempty"`
}

func (r *report) evidence(now time.Time) Evidence {
	e := Evidence{Denied: r.Denied, LastDenied: r.lastDenied, Comparisons: r.Comparisons, Differences: r.Differences, OldProtocol: r.Port == ""}
	e.Denying = now.Sub(r.lastDenied) < denyingFor
	if s := &r.Shadow; s.On {
		e.Shadow = &proxy.ShadowStatus{
			Queries: s.Queries, WouldHit: s.WouldHit, WouldDiffer: s.WouldDiffer, WouldRewrite: s.WouldRewrite, WouldDeny: s.WouldDeny,
			SavedSeconds: (time.Duration(s.SavedMicroseconds) * time.Microsecond).Seconds(),
		}
	}
	for key := range slices.Chunk(r.Keys, mad.KeyFingerprintSize) {
		e.Keys = append(e.Keys, hex.EncodeToString(key))
	}
	return e
}

// follow takes over from the same port's former report, and returns how many queries were denied since.
func (r *report) follow(former *report) (denied uint64) {
	r.lastDenied, denied = former.lastDenied, r.Denied
	if r.Denied >= former.Denied { // else its daemon has restarted
		denied -= former.Denied
	}
	if denied > 0 {
		r.lastDenied = r.time
	}
	return denied
}

// deniedQueries returns how many queries nodes have denied while this master knew them.
func (f *fleet) deniedQueries() uint64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.denied
}

// explainHostRules gives the nodes that cannot read match.host the reason. Their own report
// has room only for the start of it, and a worse problem may have pushed that out.
func explainHostRules(nodes []Node) {
	const theirs, ours = "cannot read the master's rules", "keeps its former rules, as its release cannot read match.host: upgrade it"
	for i := range nodes {
		if n := &nodes[i]; n.OldProtocol {
			others := slices.DeleteFunc(slices.Clone(n.Problems), func(p string) bool { return p == "" || strings.HasPrefix(p, theirs) })
			n.Problems = append([]string{ours}, others...)
			n.Degraded = strings.Join(n.Problems, "; ")
		}
	}
}
