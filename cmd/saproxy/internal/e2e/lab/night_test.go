package lab_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/lab"
)

// An operator who has only 'fleet log' must be able to tell what happened.
func TestTheLogTellsTheStoryOfANight(t *testing.T) {
	t.Parallel()
	const rebooted, flapping, dead lab.Host = 4, 5, 2
	f := &fabric{Lab: lab.New(t, 8)}
	f.sm = f.StartSM(lab.SMConfig{Priority: 10, QoSPolicy: qosPolicy})
	m := f.StartMaster(masterHost, f.sm)
	m.Await("full coverage", func() bool { return m.Status().FullCoverage })

	count := func(pattern string) int {
		out, _ := m.Fleet("log", "--all")
		return len(regexp.MustCompile(pattern).FindAllString(out, -1))
	}
	stage := func(pattern string, event func()) {
		before := count(pattern)
		event()
		m.Await(pattern+" in its log", func() bool { return count(pattern) > before })
	}
	pull := func(h lab.Host) { stage(fmt.Sprintf(` left .* %v `, h), func() { f.Unlink(h) }) }
	plug := func(h lab.Host) { stage(fmt.Sprintf(` came .* %v `, h), func() { f.Relink(h) }) }

	pull(dead)
	pull(rebooted)
	plug(rebooted)
	for range 4 {
		pull(flapping)
		plug(flapping)
	}
	stage(` edit +everything `, func() { f.editPolicy(t, editedPolicy); f.sm.Sweep() })
	startStandby(f) // no sooner: under ibsim its start can stall the SM's sweeps
	stage(` sm +everything `, f.sm.Crash)

	tells := func(story string, args ...string) string {
		t.Helper()
		out, status := m.Fleet(append([]string{"log"}, args...)...)
		t.Logf("fleet log %s\n%s", strings.Join(args, " "), out)
		if status != 0 || !regexp.MustCompile(`(?s)`+strings.ReplaceAll(story, "\n", `.*`)).MatchString(out) {
			t.Errorf("that does not tell, in this order:\n%s", story)
		}
		return out
	}
	night := tells(` left +paths +host\[?2
 came +paths +host4 \(LID
 flapped +paths +host5 \(LID \d+\): left and came, 4 times
 edit +everything +[^\n]*qos-policy.conf
 sm +everything +[^\n]*host3
not back: host2 `)
	if !strings.Contains(night, " sweep ") || strings.Contains(night, " difference ") || strings.Count(night, "\n") > 30 {
		t.Error("the night has no sweep, or an unexplained difference, or is too long")
	}
	if out := tells(" left +paths +host2 \nnot back", dead.String()); strings.Contains(out, "host4") {
		t.Error("the log of one host names another")
	}
	if n := len(regexp.MustCompile(`kind=left .*host5 `).FindAllString(m.Output(), -1)); n != 4 {
		t.Errorf("the master's own log has host5 leave %d times", n)
	}
}
