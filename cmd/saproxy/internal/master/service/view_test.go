package service

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/share"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
	"github.com/saproxy/saproxy/mad"
)

// fleetOf returns a healthy master's status, with eight ports for each host.
func fleetOf(hosts int) master.Status {
	s := master.Status{Watching: true, FullCoverage: true, Rules: "0000000a", SMLID: 9, SMHost: "sm2 mlx5_0"}
	for i := range 8 * hosts {
		s.Nodes = append(s.Nodes, master.Node{
			Name: fmt.Sprintf("n%04d", i/8), Port: fmt.Sprintf("mlx5_%d:1", i%8), LID: mad.LID(i + 1), Version: fmt.Sprint("v", i/8%7), Rules: s.Rules, Hits: 2,
		})
	}
	return s
}

func degrade(n *master.Node, problems ...string) {
	n.Problems, n.Degraded = problems, strings.Join(problems, "; ")
}

func largeFleet() master.Status {
	s := fleetOf(5000)
	for i := 8 * 4900; i < len(s.Nodes); i++ {
		s.Nodes[i].Silent = true
	}
	degrade(&s.Nodes[8*70+3], "\x1b[2J\nno kernel front")
	s.Nodes[8*71].Rules = ""
	return s
}

func printed(s master.Status, all bool) string {
	var out strings.Builder
	PrintStatus(&out, view.Terminal{}, s, time.Now(), all)
	return out.String()
}

func contains(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("%q is not in:\n%.3000s", want, text)
		}
	}
}

func TestALargeFleetFitsAScreen(t *testing.T) {
	short, all := printed(largeFleet(), false), printed(largeFleet(), true)
	contains(t, short, "4,900 in contact (39,200 ports), 100 silent, 1 degraded, 1 with other rules; 78,400 hits", "v0 (700)", "and 4 more",
		"n[4900-4999]: silent", `n0070: mlx5_3:1: \x1b[2J\nno kernel`, "n0071: mlx5_0:1: other rules: none")
	if short, all := strings.Count(short, "\n"), strings.Count(all, "\n"); short > 20 || all < 5000 || all > 5020 {
		t.Errorf("the summary has %d lines, and the list %d", short, all)
	}
	contains(t, HealthOf(largeFleet(), nil).String(), "DEGRADED: 102 hosts need attention: n[0070-0071,4900-4999]")
}

func TestAHostShowsItsWorstTroubleAndThePortsThatDiffer(t *testing.T) {
	s := fleetOf(3)
	for i := range 8 {
		degrade(&s.Nodes[i], "mild")
		s.Nodes[8+i].Port = "" // as a node of the first protocol
	}
	degrade(&s.Nodes[5], "grave", "mild")
	degrade(&s.Nodes[6], "grave", "mild")
	s.Nodes[9].Silent = true
	contains(t, printed(s, false), "n0000  8 ", "\n  mlx5_[5-6]:1: grave (and 1 more)\n", "\n  LID 10: silent\n", "3 in contact (23 ports), 0 silent, 1 degraded")
	contains(t, printed(s, true), "grave\n  mild\n")
}

func TestTheStatusOfSharing(t *testing.T) {
	s := fleetOf(1)
	s.Sharing = &share.Status{Kinds: 7, Tables: 2, Covered: 0.99999, Audited: 8000, LastAudit: time.Now()}
	contains(t, printed(s, false), "7 kinds in 2 tables, which cover 99.9% of all pairs", "8,000 paths compared")
	s.Sharing.Off = "an edit is pending"
	contains(t, printed(s, false)+HealthOf(s, nil).String(), "off: an edit is pending", "ok: ")
	s.Sharing.Ended = true
	contains(t, printed(s, false)+HealthOf(s, nil).String(), "NOT SHARING", "DEGRADED: the audit")
}

func TestAWrongKeyIsNotHiddenByCommonerTroubles(t *testing.T) {
	s := fleetOf(200)
	s.Key = "ours"
	for host := range 100 {
		degrade(&s.Nodes[8*host+host%8], fmt.Sprint("mild ", host%(listedTroubles+2)))
	}
	s.Nodes[8*150].Keys, s.Nodes[0].Keys = []string{"theirs"}, []string{"theirs", "ours"}
	degrade(&s.Nodes[8*150], "wrong key")
	contains(t, printed(s, false), "\n\n1 host    n0150: mlx5_0:1: wrong key\n15 hosts ", "]: on some ports: mild 0\n", "And 3 further troubles")
}

func TestAMasterWhoseSMHasDiedNamesTheHostToUse(t *testing.T) {
	s := fleetOf(2)
	for i := range s.Nodes {
		s.Nodes[i].Elsewhere, s.Nodes[i].Silent = true, true
	}
	for _, text := range []string{printed(s, false), HealthOf(s, nil).String()} {
		if contains(t, text, "no node has asked this master since the SM moved to sm2"); strings.Contains(text, "n000") {
			t.Errorf("it lists hosts that have left it:\n%s", text)
		}
	}
}

func TestAStandbyIsHealthyUnlessNodesAskIt(t *testing.T) {
	s := fleetOf(2)
	s.Standby, s.FullCoverage, s.Limits, s.Fixes = true, false, map[string]string{"files": "out of reach"}, map[string]string{"files": "move"}
	contains(t, printed(s, false), "partial", "fix: move")
	contains(t, HealthOf(s, nil).String(), "DEGRADED: partial coverage (files)")

	for i := range s.Nodes {
		s.Nodes[i].Elsewhere, s.Nodes[i].Silent = true, i > 3
	}
	if text := printed(s, false); strings.Contains(text, "partial") || strings.Contains(text, "silent") {
		t.Error(text)
	}
	contains(t, HealthOf(s, nil).String(), "ok: standby; nodes ask the master on sm2")
	s.Watching, s.Problem = false, "the port is down"
	contains(t, HealthOf(s, nil).String(), "DEGRADED: not watching: the port is down")
}
