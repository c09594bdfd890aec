package view

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy"
)

func sample() Sample {
	started := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	return Sample{Time: started.Add(26 * time.Hour), Status: control.Status{Version: "v1", PID: 42, Started: started, Ports: []control.PortStatus{
		{WaysIn: []string{"kernel", "agent"}, Status: proxy.Status{
			Name: "mlx5_0:1", State: "active", LID: 12, SMLID: 1, GID: mad.NewGID(mad.DefaultPrefix, 0x12), QoS: "off",
			Reports: true, Subscriptions: 3, Notices: 7, Hits: 1_999_999, Misses: 1, SAQueries: 40, Saved: 1_999_960,
			Entries: 1, Bytes: 300, Tables: 2, TablePaths: 4000, TableBytes: 96_000, ReplicaAge: 75,
		}},
		{Status: proxy.Status{Name: "mlx5_1:1", State: "down", Degraded: []string{"a reason that goes on for long enough to need a second line\x1b[2J"}}},
	}}}
}

func TestStatus(t *testing.T) {
	want := `saproxy v1, pid 42, up 1d02h

mlx5_0:1  active  LID 12  SM LID 1  GID fe80::12
  ways in   kernel, agent
  queries   1,999,999 hits (99.9%), 1 miss
  SA        40 queries sent, 1,999,960 saved; QoS off
  notices   3 subscriptions at the SA, 0 local subscribers, 7 received
  cache     1 entry, 300 B
  replica   2 tables, 4,000 paths, 93.8 KiB, 1m15s old

mlx5_1:1  down
  DEGRADED  a reason that goes on for long enough to need a second
            line\x1b[2J
`
	if diff := cmp.Diff(want, Terminal{Width: 72}.Status(sample(), Sample{})); diff != "" {
		t.Error(diff)
	}
	colored := Terminal{Width: 72, Color: true}.Status(sample(), Sample{})
	if colored == want || regexp.MustCompile("\x1b\\[[0-9;]+m").ReplaceAllString(colored, "") != want {
		t.Errorf("color does not just add color:\n%q", colored)
	}
}

func TestRates(t *testing.T) {
	before, now := sample(), sample()
	now.Time = now.Time.Add(2 * time.Second)
	now.Ports[0].Hits += 5000
	now.Ports[0].SAQueries = 0 // the port was opened again
	if got := (Terminal{}).Status(now, before); !strings.Contains(got, "2,500 hits/s, 0 misses/s, 0 SA queries/s") {
		t.Error(got)
	}
	now.Started = now.Time
	if got := (Terminal{}).Status(now, before); strings.Contains(got, "hits/s") {
		t.Errorf("rates across a restart:\n%s", got)
	}
}

func TestRedrawDoesNotScroll(t *testing.T) {
	got := Terminal{Width: 80, Height: 5}.Redraw(strings.Repeat("line\n", 10))
	if strings.Count(got, "\n") != 4 || !strings.Contains(got, "7 more lines") {
		t.Errorf("%q", got)
	}
}

func TestText(t *testing.T) {
	for in, want := range map[string]string{
		`node "7" é`: `node "7" é`, "a\nb\x1b]0;": `a\nb\x1b]0;`, "\x9b1m": `\x9b1m`, "\u009b\u202e": `\u009b\u202e`,
	} {
		if got := Text(in); got != want {
			t.Errorf("%q: got %s, want %s", in, got, want)
		}
	}
}

func TestEvents(t *testing.T) {
	down := mad.Notice{Generic: true, Trap: mad.TrapPortDown}
	down.SetSubject(mad.NewGID(mad.DefaultPrefix, 7))
	for want, n := range map[string]mad.Notice{
		"trap 65   port-down      GID fe80::7": down,
		"trap 128  link-changed   LID 258":     {Generic: true, Trap: 128, Details: [54]byte{1, 2, 9, 9}},
		"trap 144  port-changed   LID 258":     {Generic: true, Trap: 144, Details: [54]byte{9, 9, 1, 2}},
		"trap 999  other          from LID 3":  {Generic: true, Trap: 999, IssuerLID: 3, Details: [54]byte{9, 9}},
		"trap 65   vendor         from LID 3":  {Trap: 65, IssuerLID: 3, Details: down.Details},
	} {
		if got := EventOf(control.Notice{Port: "sim", Notice: n}).String(); !strings.HasSuffix(got, "  sim  "+want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
