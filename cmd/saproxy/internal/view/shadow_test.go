package view

import (
	"strings"
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy"
)

func TestStatusShowsTheEvidence(t *testing.T) {
	s := sample()
	p := &s.Ports[0]
	p.Denied, p.Comparisons, p.Differences = 2, 1500, 1
	p.Shadow = &proxy.ShadowStatus{Since: s.Started, Queries: 1000, WouldHit: 999, WouldDiffer: 4, SavedSeconds: 1.2345, Latest: []proxy.ShadowDifference{{
		Time: s.Time.Add(-time.Minute), Client: 2, Differences: []proxy.Difference{{Field: "sl", Held: "0", SA: "5"}},
		Entry: proxy.Entry{Source: "replica", Age: 75, Hits: 9, Query: &mad.PathRecord{DLID: 7}},
	}}}
	wantIn := func(want ...string) {
		t.Helper()
		got := Terminal{Width: 200}.Status(s, Sample{})
		for _, line := range want {
			if !strings.Contains(got, line) {
				t.Errorf("no %q in\n%s", line, got)
			}
		}
	}
	wantIn("DENIED    2 queries, by rules", "1,500 held answers with the SA's, 1 differed unannounced",
		"for 1d02h: of 1,000 queries, 999 would have hit (99.9%) and 4 differed; it would have saved the SA 1.23s",
		"LID 7, for rdma_cm 1m00s ago: in a table fetched 1m15s before, 9 hits; sl: held 0, the SA says 5")

	p.Shadow.SavedSeconds, p.Shadow.WouldDeny = -0.001, 3
	s.Ports = append(s.Ports, *p, *p)
	wantIn("DENIED    6 queries", "4,500 held answers", "2,997 would have hit", "denied 9 and changed 0", "cost the SA 3ms")
}
