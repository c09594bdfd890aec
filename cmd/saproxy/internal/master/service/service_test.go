package service

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master"
)

func largeFleet() master.Status {
	s := master.Status{Watching: true, FullCoverage: true, Rules: "0000000a"}
	for i := range 5000 {
		s.Nodes = append(s.Nodes, master.Node{Name: fmt.Sprintf("n%04d", i), Version: fmt.Sprint("v", i%7), Rules: s.Rules, Hits: 2, Silent: i >= 4900})
	}
	s.Nodes[70].Degraded, s.Nodes[71].Rules = "\x1b[2J\nno kernel front", ""
	return s
}

func TestALargeFleetFitsAScreen(t *testing.T) {
	var short, all strings.Builder
	PrintStatus(&short, largeFleet(), time.Now(), false)
	PrintStatus(&all, largeFleet(), time.Now(), true)
	for _, want := range []string{"4,900 in contact, 100 silent, 1 degraded, 1 with other rules; 9,800 hits", "n0070", `\x1b[2J\nno kernel`, "other rules: none", "and 4 more", "other 4,990 nodes"} {
		if !strings.Contains(short.String(), want) {
			t.Errorf("%q is not in:\n%s", want, &short)
		}
	}
	if lines := strings.Count(short.String(), "\n"); lines > 24 || strings.Count(all.String(), "\n") < 5000 {
		t.Errorf("the summary has %d lines, and the list %d", lines, strings.Count(all.String(), "\n"))
	}
}

func TestMetricsAreThoseOfTheManual(t *testing.T) {
	c := collector(largeFleet)
	if problems, err := testutil.CollectAndLint(c); err != nil || len(problems) > 0 {
		t.Errorf("%v, %v", problems, err)
	}
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(c)
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	read := func(name string) string {
		text, err := os.ReadFile("../../../../../docs/" + name)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	manual, exists := read("master.md"), map[string]bool{}
	for _, f := range families {
		exists[f.GetName()] = true
		if !strings.Contains(manual, "`"+f.GetName()+"`") {
			t.Errorf("master.md does not describe %s", f.GetName())
		}
	}
	for _, name := range regexp.MustCompile(`\bsaproxy_master_[a-z_]+`).FindAllString(manual+read("deploy/master-alerts.yml"), -1) {
		if !exists[name] {
			t.Errorf("the docs name %s, which does not exist", name)
		}
	}
}
