package smview

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/opensm"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/qospolicy"
)

const policyFile, dumpFile = "/etc/opensm/qos-policy.conf", "/var/log/opensm-subnet.lst"

func policy(rules string) string { return "qos-ulps\n" + rules + "\ndefault: 0\nend-qos-ulps\n" }

// site is a host with an OpenSM that started after its policy was written, and a view of it.
type site struct {
	*View
	now, started time.Time
	actCount     uint32
	texts        map[string]string
	infos        map[string]opensm.FileInfo
}

func newSite(first string) *site {
	s := &site{now: time.Unix(1e9, 0), texts: map[string]string{}, infos: map[string]opensm.FileInfo{}}
	s.write(policyFile, first)
	s.started, s.now = s.now.Add(time.Second), s.now.Add(time.Minute)
	s.View = New(Config{Host: s})
	s.SetQoS(true)
	return s
}

func (s *site) write(path, text string) {
	s.now = s.now.Add(time.Millisecond)
	s.texts[path], s.infos[path] = text, opensm.FileInfo{Exists: true, Changed: s.now}
}

func (s *site) dump() { s.write(dumpFile, "{ CA-SM Ports:01 PortGUID:0000000000000007 }") }

func (s *site) poll(polls int) {
	for range polls {
		s.now = s.now.Add(250 * time.Millisecond)
		dumped := s.Dumped()
		s.Look(s.now)
		s.Observe(Poll{Time: s.now, SM: 7, Local: true, ActCount: s.actCount, Ports: 10, Dumped: dumped})
	}
}

func (s *site) Processes() []opensm.Process                  { return []opensm.Process{{Started: s.started}} }
func (s *site) Running(opensm.Process) bool                  { return true }
func (s *site) Stat(_, path string) (opensm.FileInfo, error) { return s.infos[path], nil }
func (s *site) Open(_, path string) (io.ReadCloser, error) {
	return io.NopCloser(strings.NewReader(s.texts[path])), nil
}

// Each step is a letter, after which the view has a state: . for settled, p for a pending policy
// and u for one that was never seen. A capital, or ! for ., says that a Load was reported too.
//
//	e, c, r  an edit: to other rules, of a comment, to what OpenSM rejects half way
//	w, h     a moment passes with the master running; an hour passes without it
//	s, f     a sweep, and one that fails and so leaves no dump
//	d        a dump, from before the master started
func TestWhenAPolicyIsInForce(t *testing.T) {
	for name, c := range map[string]struct{ first, steps, want string }{
		"older than the process":     {steps: "wss", want: "..."},
		"an edit":                    {steps: "wewss", want: "..p!."},
		"a SIGHUP at once":           {steps: "wesss", want: "..P!."},
		"a comment":                  {steps: "wcwss", want: "...!."},
		"a port fails every sweep":   {steps: "wewffffs", want: "..pPPPp!"},
		"a rejected version":         {steps: "wrwsewsss", want: "..p!.pP!."},
		"before the master started":  {steps: "ewsss", want: ".uU!."},
		"and long before a sweep":    {steps: "ehdwss", want: "...u!."},
		"and shortly before a sweep": {steps: "edwsss", want: "..uU!."},
		"while the master is frozen": {steps: "whchwsss", want: "....uU!."},
		"a port may have a new name": {
			first: "port-groups\nport-group\nname: g\nport-name: a/P1\nend-port-group\nend-port-groups\n" +
				"qos-levels\nqos-level\nname: default\nsl: 0\nend-qos-level\nend-qos-levels\n" +
				"qos-match-rules\nqos-match-rule\nsource: g\nqos-level-name: default\nend-qos-match-rule\nend-qos-match-rules\n",
			steps: "wss", want: "p!.",
		},
	} {
		s, got := newSite(c.first+policy("sdp: 1")), ""
		for _, step := range c.steps {
			switch step {
			case 'e':
				s.write(policyFile, policy("rds: 2"))
			case 'c':
				s.write(policyFile, policy("sdp: 1 # as before"))
			case 'r':
				s.write(policyFile, policy("iser: 3\noops"))
			case 'h':
				s.now = s.now.Add(time.Hour)
			case 'd':
				s.dump()
			case 's', 'f':
				if s.actCount += 1000; step == 's' {
					s.dump()
				}
				fallthrough
			case 'w':
				s.poll(8)
			}
			state, versions := ".!", s.State().Policy
			if _, err := qospolicy.Divide(versions.Earlier, versions.Leaving); err == qospolicy.Unseen.Err {
				state = "uU"
			} else if versions.Pending() {
				state = "pP"
			}
			got += state[len(s.Loads()):][:1]
		}
		if got != c.want {
			t.Errorf("%s: after %s, got %s, want %s", name, c.steps, got, c.want)
		}
	}
}

func TestALoadThatTheSAHasShownIsNotReportedAgain(t *testing.T) {
	s := newSite(policy("sdp: 1"))
	s.poll(8)
	s.write(policyFile, policy("rds: 2"))
	s.poll(8)
	asked := s.State().Policy
	s.actCount += 1000
	s.dump()
	s.poll(1)
	s.Retire(asked.Earlier[0], asked.Current, s.now)
	if loads := s.Loads(); len(loads) > 0 || s.State().Sweeps != 1 {
		t.Errorf("%+v after %d sweeps", loads, s.State().Sweeps)
	}
}

func TestEngines(t *testing.T) {
	for engine, want := range map[Engine][3]bool{ // known, SL per pair, upstream
		"": {true, false, true}, "ftree,no_fallback": {true, false, true}, "ar_updn": {true, false, false}, "ar_ftree, updn": {true, false, false},
		"lash,minhop": {true, true, false}, "ar_torus": {true, true, false}, "dfp": {false, false, false},
	} {
		if got := [3]bool{engine.Known(), engine.SLPerPair(), engine.Upstream()}; got != want {
			t.Errorf("%q: %v", engine, got)
		}
	}
}
