package config

import (
	"cmp"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
)

// Warnings returns what is valid in the rules, but probably not what their author meant.
func (s RuleSet) Warnings() []Problem {
	found := slices.Clone(s.slips)
	for i, r := range s.RuleList {
		if r.Action == policy.Deny && reflect.ValueOf(r.Match).IsZero() {
			message := fmt.Sprintf("%q has no match, so it denies every query that no earlier rule takes", s.name(i))
			found = append(found, Problem{s.RuleLines[i], message})
		} else if client, all := takesAllLookups(r.Match); r.Action == policy.Deny && all {
			message := fmt.Sprintf("%q denies every path lookup of %v that no earlier rule takes, so its connections fail", s.name(i), client)
			found = append(found, Problem{s.RuleLines[i], message})
		}
	}
	for later, earlier := range s.Rules.Preempted() {
		message := fmt.Sprintf("%q does not set the SL of all that it matches: %q at line %d comes first, and takes some of those queries",
			s.name(later), s.name(earlier), s.RuleLines[earlier])
		found = append(found, Problem{s.RuleLines[later], message})
	}
	return byLine(found)
}

// takesAllLookups reports whether m, on some host and port, takes every path lookup of rdma_cm or IPoIB.
func takesAllLookups(m policy.Match) (policy.Client, bool) {
	paths, clients := allows(m.Attrs, mad.AttrPathRecord) && allows(m.Methods, mad.Get), m.Clients
	m.Hosts, m.Ports, m.Clients, m.Attrs, m.Methods = nil, nil, nil, nil, nil
	for _, client := range []policy.Client{policy.RDMACM, policy.IPoIB} {
		if paths && allows(clients, client) && reflect.ValueOf(m).IsZero() {
			return client, true
		}
	}
	return 0, false
}

// allows reports whether a value meets a condition, which an empty list is not.
func allows[T comparable](condition []T, value T) bool {
	return len(condition) == 0 || slices.Contains(condition, value)
}

// Unreachable returns the rules that can never match.
func (s RuleSet) Unreachable() (found []Problem) {
	for _, u := range s.Rules.Unreachable() {
		found = append(found, Problem{s.RuleLines[u.Index], fmt.Sprintf("%q can never match: %s", u.Rule, u.Reason)})
	}
	return found
}

// SettingSL returns the names of the rules that set an SL, which they do only while the SA has QoS on.
func (s RuleSet) SettingSL() (names []string) {
	for i, r := range s.RuleList {
		if r.SL != nil {
			names = append(names, s.name(i))
		}
	}
	return names
}

func (s RuleSet) name(i int) string { return cmp.Or(s.RuleList[i].Name, fmt.Sprint("rule ", i+1)) }

// shortDecimal matches the numbers that would be another, valid P_Key in hex.
var shortDecimal = regexp.MustCompile(`^[0-9]{2,4}$`)

func pkeySlip(text string) string {
	if !shortDecimal.MatchString(text) {
		return ""
	}
	n, _ := strconv.Atoi(text)
	return fmt.Sprintf("%s is decimal, and means %v: did you mean 0x%[1]s?", text, mad.PKey(n))
}

func portSlip(text string) string {
	if _, err := strconv.Atoi(text); err != nil {
		return ""
	}
	return fmt.Sprintf(`this is the HCA's port, as in "mlx5_0:1", and none is called %s: did you mean tcp_port = %[1]s?`, text)
}

func serviceIDSlip(text string) string {
	if r, err := parseTCPPorts(text); err != nil || r.Last == mad.TCPService(0) {
		return ""
	}
	return fmt.Sprintf("%s looks like a port number, and rdma_cm's ServiceIDs start at %#x: did you mean tcp_port = %[1]q?", text, uint64(mad.TCPService(0)))
}
