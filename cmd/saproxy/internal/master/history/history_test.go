package history

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/logs"
	"github.com/saproxy/saproxy/mad"
)

var night = time.Date(2026, 3, 4, 3, 0, 0, 0, time.UTC)

func host(n int) Port {
	return Port{GUID: mad.GUID(0x1000 + n), Node: mad.GUID(0x2000 + n), LIDs: mad.LIDRange{First: mad.LID(n), Last: mad.LID(n)}, Name: fmt.Sprintf("gpu%03d mlx5_0", n)}
}

func TestFlappingLinkCannotPushAnEditOut(t *testing.T) {
	h := New(slog.New(slog.DiscardHandler))
	h.Add(Event{Time: night, Kind: Edit})
	const extra = 10
	for i := range maxRoutine/2 + extra {
		h.Add(Event{Time: night.Add(time.Duration(i+1) * time.Second), Kind: Left, Ports: []Port{host(1), host(2)}})
	}
	l := h.Since(time.Time{})
	if len(l.Events) != 1+maxRoutine/2 || l.Events[0].Kind != Edit || !l.Forgotten.Equal(night.Add(extra*time.Second)) {
		t.Errorf("%d events from a %q on, forgotten until %v", len(l.Events), l.Events[0].Kind, l.Forgotten)
	}
	if l := h.Since(night.Add((extra + 2) * time.Second)); len(l.Events) != maxRoutine/2-1 || !l.Forgotten.IsZero() {
		t.Errorf("a part that is whole has %d events, and is forgotten until %v", len(l.Events), l.Forgotten)
	}
}

func TestLogNamesEveryPortUntilItIsFlooded(t *testing.T) { synctest.Test(t, logNamesEveryPort) }

func logNamesEveryPort(t *testing.T) {
	var out strings.Builder
	log := logs.New(&out, false, slog.LevelInfo)
	h := New(log.Logger)
	var all []Port
	for n := 1; n <= 500; n++ {
		h.Add(Event{Time: night, Kind: Left, Ports: []Port{host(n)}})
		all = append(all, host(n))
	}
	h.Add(Event{Time: night, Kind: Came, Ports: all})
	synctest.Wait() // for the log's queue
	for _, p := range all {
		if n := strings.Count(out.String(), p.Name); n != 2 {
			t.Fatalf("the log names %s %d times, not twice", p.Name, n)
		}
	}
	for range logBurst + 1000 {
		h.Add(Event{Time: night, Kind: Sweep})
		synctest.Wait()
	}
	log.Flush()
	if lines := strings.Count(out.String(), "\n"); lines > logBurst+10 || !strings.Contains(out.String(), "suppressed=") {
		t.Errorf("a flood made %d lines", lines)
	}
}

func TestParseSince(t *testing.T) {
	zone := time.FixedZone("east", 2*3600)
	now := time.Date(2026, 3, 4, 9, 30, 0, 0, zone)
	for text, want := range map[string]string{
		"90m": "03-04 08:00", "-1h": "03-04 08:30", "3:12": "03-04 03:12", " 22:00:00": "03-03 22:00", "2026-03-01": "03-01 00:00",
		"2026-03-01 03:12": "03-01 03:12", "2026-03-01T03:12:00Z": "03-01 05:12", "1": "", "25:00": "", "": "",
	} {
		got, err := ParseSince(text, now)
		if (err != nil) != (want == "") || err == nil && got.In(zone).Format("01-02 15:04") != want {
			t.Errorf("%q: %v, %v", text, got, err)
		}
	}
}
