package config

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

func TestHostsAsPeopleWriteThem(t *testing.T) {
	all := strings.Fields("gpu0 gpu1 gpu2 gpu6 gpu10 gpu16 gpu17 gpu01 gpu02 gpu09 gpua r1n08 r2n10 r3n10 login1")
	for value, want := range map[string]string{
		`"gpu0*"`:                    "gpu0 gpu01 gpu02 gpu09",
		`"gpu[1-4]"`:                 "gpu1 gpu2",
		`"gpu[0-25-9a]"`:             "gpu0 gpu1 gpu2 gpu6 gpua",
		`"gpu[01-02]"`:               "gpu01 gpu02",
		`"gpu[2-16]"`:                "gpu2 gpu6 gpu10 gpu16",
		`"gpu[1,09-10], login1"`:     "gpu1 gpu10 gpu09 login1",
		`"gpu01 gpu02"`:              "gpu01 gpu02",
		`["r[1,2]n[08-10]", "log*"]`: "r1n08 r2n10 login1",
	} {
		match, got := mustParse(t, "[[rule]]\nmatch.host = "+value).RuleList[0].Match, []string{}
		for _, host := range all {
			if match.AppliesOn(host) {
				got = append(got, host)
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s matches %q, want %s", value, got, want)
		}
	}
	for value, want := range map[string]string{
		"gpu[12]":                   "one number to Slurm",
		"gpu[16-01]":                "count down",
		"gpu0{1,2}":                 "write a glob",
		"@compute":                  "write a glob",
		" , ":                       "give a host's name",
		"gpu[01":                    "neither a name nor a glob",
		strings.Repeat("[1,2]", 40): "more than 1024",
	} {
		if _, err := Parse("f", fmt.Appendf(nil, "[[rule]]\nmatch.host = %q", value)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", value, err, want)
		}
	}
}

func TestARangeOfHostsMatchesJustItsNumbers(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 0))
	for range 40 {
		first, width := r.IntN(1+r.IntN(300))/(1+r.IntN(50)), r.IntN(5)
		last := first + r.IntN(900)
		text := fmt.Sprintf("[[rule]]\nmatch.host = 'n[%0*d-%0*d]'", width, first, width, last)
		match := mustParse(t, text).RuleList[0].Match
		for n := range 1300 {
			if host := fmt.Sprintf("n%0*d", width, n); match.AppliesOn(host) != (first <= n && n <= last) {
				t.Fatalf("%s is wrong about %s: %q", text, host, match.Hosts)
			}
		}
	}
}
