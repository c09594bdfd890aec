package lab_test

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
)

var brokenRules = flag.String("broken-rules", "", "run masters that each lack a part of the rule of kinds, if its name matches this `pattern`")

// brokenRule is a master that lacks one part of what a pair's kind depends on.
type brokenRule struct {
	part, file string
	edits      []string // pairs of a text in that file of package share, and its replacement
}

var ruleParts = []brokenRule{
	{"P_Keys", "kinds.go", []string{"pkeys: fmt.Sprint(pkeys), fullMember: highest != highest.Partition()", `pkeys: fmt.Sprint(highest > 0), fullMember: true`}},
	{"port groups", "kinds.go", []string{"groups: groups(p)", "groups: groups(p)[:0]"}},
	{"Tavor", "kinds.go", []string{"p.DeviceID == tavor", "false"}},
	{"2X and HDR bits", "kinds.go", []string{"p.Info.Capabilities2,", "0,"}},
	{"the source's link", "kinds.go", []string{"k.hosts[h].link}", "0}"}},
	{"the destination's link", "fabric.go", []string{"s.link = w.to.link", "s.link = w.hosts[0].link"}},
	{"links between switches", "fabric.go", []string{"w.links.join(t.link, rest.link)", "rest.link"}},
	{"width", "bottleneck.go", []string{"key.capabilities}: lanes}", "key.capabilities}: 1}"}},
	{"speed", "bottleneck.go", []string{"{l.Speed, l.ExtSpeed, l.ExtSpeed2, key.capabilities}", "{}"}},
	{"MTU", "bottleneck.go", []string{"l.MTUCap, l.NeighborMTU}", "0, 0}"}},
	{"the way there", "fabric.go", []string{
		"= w.from(sw).link", "= cmp.Or(w.from(sw).link, f.hosts[i].link)", "if !yield(", "if out == mad.NoRoute || !yield(",
	}},
	{"the way back", "fabric.go", []string{"\tf.requireWayBack()\n", ""}},
}

// build returns the path of that saproxy.
func (r brokenRule) build(t *testing.T) string {
	dir, source := t.TempDir(), must(filepath.Abs("../../master/share/"+r.file))(t)
	text := string(must(os.ReadFile(source))(t))
	broken := strings.NewReplacer(r.edits...).Replace(text)
	if broken == text {
		t.Fatalf("%s no longer has %q", r.file, r.edits[0])
	}
	file, overlay := filepath.Join(dir, r.file), filepath.Join(dir, "overlay.json")
	check(t, os.WriteFile(file, []byte(broken), 0o600))
	check(t, os.WriteFile(overlay, must(json.Marshal(map[string]map[string]string{"Replace": {source: file}}))(t), 0o600))
	if output, err := exec.Command("go", "build", "-buildvcs=false", "-overlay", overlay, "-o", dir, "../../..").CombinedOutput(); err != nil {
		t.Fatalf("without %s: %v\n%s", r.part, err, output)
	}
	return filepath.Join(dir, "saproxy")
}

// TestEachPartOfTheRuleIsNeeded shows that TestSharedAnswersAreOpenSMs fails without any one of
// them, and counts the fabrics on which the master's audit finds that before a node holds a wrong path.
func TestEachPartOfTheRuleIsNeeded(t *testing.T) {
	if *brokenRules == "" {
		t.Skip("it takes minutes: give -broken-rules . -shared-fabrics 16")
	}
	type outcome struct {
		part, binary   string
		audited, wrong atomic.Int64
	}
	var outcomes []*outcome
	for _, r := range ruleParts {
		if must(regexp.MatchString(*brokenRules, r.part))(t) {
			outcomes = append(outcomes, &outcome{part: r.part, binary: r.build(t)})
		}
	}
	t.Cleanup(func() { // once all fabrics have ended
		for _, o := range outcomes {
			audited, wrong := o.audited.Load(), o.wrong.Load()
			t.Logf("without %s, %d fabrics failed: the audit was first on %d", o.part, audited+wrong, audited)
			if audited+wrong == 0 {
				t.Errorf("no fabric needs %s", o.part)
			}
		}
	})
	forEachFabric(t, func(t *testing.T, s *sharing) {
		for _, o := range outcomes {
			s.master = s.WithBinary(o.binary).StartMaster(sharingHost, s.sm, "--share-tables")
			err := s.compareAll(nil)
			if _, audited := errors.AsType[auditError](err); audited {
				o.audited.Add(1)
			} else if err != nil {
				o.wrong.Add(1)
			}
			t.Logf("without %s: %.60s", o.part, fmt.Sprint(err))
			s.master.Stop()
		}
	})
}
