package service

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
	"github.com/saproxy/saproxy/proxy"
)

func TestFleetStatusNamesTheHostsThatDifferOrDeny(t *testing.T) {
	now, s := time.Now(), master.Status{Watching: true, FullCoverage: true, Key: "aa"}
	for i := range 2 * 100 { // two ports each
		host := i / 2
		n := master.Node{Name: fmt.Sprintf("n%03d", host), Silent: host == 99}
		n.Comparisons, n.Keys = 10, []string{"aa", "bb"}[:1+min(1, host)]
		switch {
		case host < 3, host == 99:
			n.Differences = 1
		case host == 7:
			n.Denied, n.LastDenied, n.Denying = 60, now.Add(-5*time.Second), true
		case host >= 90:
			n.Shadow = &proxy.ShadowStatus{Queries: 100, WouldHit: 90, WouldDiffer: uint64(host / 98), SavedSeconds: 0.5}
		}
		s.Nodes = append(s.Nodes, n)
	}
	var b strings.Builder
	PrintStatus(&b, view.Terminal{Width: 200}, s, now, true)
	for _, want := range []string{
		"1 silent, 1 degraded",
		"keys aa (99), bb (98)",
		"DENIED 120 queries by rules, the last 5s ago, on 1 host: n007",
		"1,980 held answers with the SA's, 6 differed unannounced, on 3 hosts: n[000-002]",
		"shadow on 9 hosts: of 1,800 queries, 1,620 would have hit (90.0%) and 2 differed; it would have saved the SA 9s",
		"would have differed on 1 host: n098",
		"ok, 2 differed n003", "ok, shadow, 2 would differ n099",
	} {
		if !strings.Contains(strings.Join(strings.Fields(b.String()), " "), want) {
			t.Errorf("no %q in\n%.1500s", want, &b)
		}
	}
	if h := HealthOf(s, nil).String(); !strings.Contains(h, "2 hosts need attention: n[007,099]") {
		t.Errorf("--check says %s", h)
	}
}
