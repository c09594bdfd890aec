package daemon

import (
	"testing"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
)

func TestRulesFollowTheHostsName(t *testing.T) {
	const canaries = "[[rule]]\nmatch = { host = 'gpu0*' }\naction = 'deny'\n"
	f := newFixture(t, "a:1")
	f.configure(canaries)
	f.mustStart()
	masters, err := f.parseMasterRules(canaries)
	if err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct {
		name   string
		denied bool
	}{{"localhost", false}, {"gpu07.example.org", true}, {"gpu17", false}} {
		f.name.Store(&step.name)
		f.rescan()
		own := f.lookUp("a:1", 0, 5) == mad.StatusDenied
		theirs := masters.Decide(policy.Query{Request: mad.NewRequest(mad.Get, mad.AttrPathRecord, 0, nil)}).Action == policy.Deny
		if own != step.denied || theirs != step.denied {
			t.Errorf("on %s, the node's rule denies: %v, and the master's: %v", step.name, own, theirs)
		}
	}
}
