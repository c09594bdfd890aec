package service

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/history"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/names"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/target"
	"github.com/saproxy/saproxy/mad"
)

// night collects events, by the time since 03:00.
type night struct{ history.Log }

func hca(host, n int) history.Port {
	id := 8*host + n
	return history.Port{
		GUID: mad.GUID(0x100000 + id), Node: mad.GUID(0x200000 + id), LIDs: mad.LIDRange{First: mad.LID(id), Last: mad.LID(id)},
		Name: fmt.Sprintf("gpu%03d mlx5_%d", host, n),
	}
}

func (n *night) add(at time.Duration, kind history.Kind, dropped history.Dropped, cause string, ports ...history.Port) {
	n.Events = append(n.Events, history.Event{Time: time.Date(2026, 3, 4, 3, 0, 0, 0, time.UTC).Add(at), Kind: kind, Cause: cause, Ports: ports, Dropped: dropped})
}

// bounce takes a port off the fabric for a while, or with no while for good.
func (n *night) bounce(at, while time.Duration, p history.Port) {
	n.add(at, history.Left, history.Paths, "a notice", p)
	if while > 0 {
		n.add(at+while, history.Came, history.Paths, "a notice", p)
	}
}

func (n *night) print(v LogView) string {
	slices.SortStableFunc(n.Events, func(a, b history.Event) int { return a.Time.Compare(b.Time) })
	var out strings.Builder
	v.Zone = time.UTC
	v.Print(&out, n.Log)
	return out.String()
}

func TestFiveHundredRebootsHideNothing(t *testing.T) {
	var n night
	for host := 1; host <= 500; host++ {
		at := 12*time.Minute + time.Duration(host)*2*time.Second
		for i := range 8 {
			n.bounce(at, map[bool]time.Duration{true: 4 * time.Minute}[host != 77], hca(host, i))
		}
		n.add(at+time.Second, history.Sweep, history.Nothing, "a heavy sweep")
	}
	for i := range 100 {
		n.bounce(time.Duration(i)*time.Minute, 5*time.Second, hca(900, 3))
	}
	n.add(20*time.Minute, history.Edit, history.Everything, "an edit of qos-policy.conf\x1b")
	n.bounce(22*time.Hour, time.Minute, hca(901, 0))
	const want = `TIME      EVENT    DROPPED     Wed 2026-03-04 UTC
03:00:00  flapped  paths       gpu900 mlx5_3 (LID 7203): left and came, 100 times, until 04:39:05
03:12:02  left     paths       gpu[001-500] (4,000 ports): a notice, until 03:28:40
03:12:03  sweep    -           a heavy sweep, 500 times, until 03:28:41
03:16:02  came     paths       gpu[001-076,078-500] (3,992 ports): a notice, until 03:32:40
03:20:00  edit     everything  an edit of qos-policy.conf\x1b
TIME      EVENT    DROPPED     Thu 2026-03-05 UTC
01:00:00  left     paths       gpu901 mlx5_0 (LID 7208): a notice
01:01:00  came     paths       gpu901 mlx5_0 (LID 7208): a notice

not back: gpu077 mlx5_[0-7] (8 ports)

--all lists each event. A TARGET or --since narrows the log.
`
	if diff := cmp.Diff(want, n.print(LogView{})); diff != "" {
		t.Error(diff)
	}
	if lines := strings.Count(n.print(LogView{All: true}), "\n"); lines != len(n.Events)+2 {
		t.Errorf("%d events make %d lines", len(n.Events), lines)
	}
}

func TestATargetFindsAPortThatIsDown(t *testing.T) {
	var n night
	booting := hca(7, 1)
	booting.Name, booting.LIDs = "MT4123 ConnectX6", mad.LIDRange{First: 600, Last: 603}
	n.add(1, history.Changed, history.Paths, "its routes changed", hca(6, 0), hca(7, 1), hca(70, 1))
	n.add(2, history.Sweep, history.Nothing, "a heavy sweep")
	n.add(3, history.SM, history.Everything, "a failover")
	n.bounce(4, 0, booting)
	n.bounce(5, 0, hca(8, 0))
	mapped := names.Map{hca(7, 1).Node: "rack3-u12 (gpu)"}
	parser := target.Parser{Map: func() (names.Map, error) { return mapped, nil }, Neighbors: target.Neighbors}
	for _, word := range []string{"gpu007", "GPU007.example.org", "gpu007 mlx5_1", "rack3-u12", "57", "602", "0x100039", "0x200039", "fe80::10:39"} {
		meant, err := parser.Parse(word)
		if err != nil {
			t.Fatal(err)
		}
		about, named := n.About(func(p history.Port) bool { return meant.Means(p.Node, p.GUID, p.LIDs, p.Name) })
		want := `TIME      EVENT    DROPPED     Wed 2026-03-04 UTC
03:00:00  changed  paths       rack3-u12 (gpu) (LID 57): its routes changed
03:00:00  sm       everything  a failover
03:00:00  left     paths       rack3-u12 (gpu) (LID 600): a notice

not back: rack3-u12 (gpu) (LID 600)
`
		if diff := cmp.Diff(want, (&night{about}).print(LogView{Names: mapped})); diff != "" || !named {
			t.Errorf("%s: %s", word, diff)
		}
	}
}
