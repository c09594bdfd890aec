package service

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
)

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
	for _, name := range regexp.MustCompile(`\bsaproxy_master_[a-z_]+`).FindAllString(manual+read("deploy/master-alerts.yml")+read("deploy/dashboard.json"), -1) {
		if !exists[name] {
			t.Errorf("the docs name %s, which does not exist", name)
		}
	}
}
