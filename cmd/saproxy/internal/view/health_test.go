package view

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/proxy"
)

func TestHealth(t *testing.T) {
	up := proxy.Status{Name: "a", State: "active"}
	spare := proxy.Status{Name: "b", State: "down", Degraded: []string{"down"}}
	lost, silent := spare, up
	lost.Hits, silent.Degraded = 1, []string{"silent\n"}
	for want, ports := range map[string][]proxy.Status{
		"ok: saproxy 1, digest d, serving a":                                               {up, spare},
		"ok: saproxy 1, digest d, serving a in shadow mode; its rules have DENIED queries": {{Name: "a", State: "active", Denied: 1, Shadow: new(proxy.ShadowStatus)}},

		"DEGRADED: b: down":     {up, lost},
		"DEGRADED: b,c: down":   {spare, {Name: "c", State: "down", Degraded: spare.Degraded}},
		`DEGRADED: a: silent\n`: {silent},
	} {
		status := control.Status{Version: "1", ConfigDigest: "d"}
		for _, p := range ports {
			status.Ports = append(status.Ports, control.PortStatus{Status: p})
		}
		if h := HealthOf(status, nil); h.String() != want || h.OK != strings.HasPrefix(want, "ok") {
			t.Errorf("got %q, OK %v; want %q", h, h.OK, want)
		}
	}
	if h := HealthOf(control.Status{}, errors.New("no daemon")); h.OK || h.String() != "DEGRADED: no daemon" {
		t.Errorf("without a daemon: %v", h)
	}
}

func TestJSONIsSafeOnATerminal(t *testing.T) {
	const text = "é\x1b\x7f\u009b\u202e\U000e0001"
	var out strings.Builder
	NewJSONEncoder(&out).Encode(text)
	var back string
	if err := json.Unmarshal([]byte(out.String()), &back); err != nil || back != text || out.String() != `"é\u001b\u007f\u009b\u202e\udb40\udc01"`+"\n" {
		t.Errorf("got %q, %v", out.String(), err)
	}
}
