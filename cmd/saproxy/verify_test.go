package main

import (
	"testing"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/proxy"
)

func TestAnOutageIsNoAgreement(t *testing.T) {
	status := control.Status{Ports: []control.PortStatus{{Status: proxy.Status{Name: "a:1"}}, {Status: proxy.Status{Name: "b:1", SASilent: true}}}}
	if all, other := silentSA(status, control.Ports{}), silentSA(status, control.Ports{Port: "a"}); all == nil || other != nil {
		t.Errorf("for all ports: %v; for the one that is well: %v", all, other)
	}
}

func TestVerifyCommand(t *testing.T) {
	startSimDaemon(t, "[[rule]]\nname = 'lustre'\nmatch.tcp_port = 988\nsl = 1")
	wakeDaemon(t)
	defer func(period time.Duration) { progressPeriod = period }(progressPeriod)
	progressPeriod = 0
	checkCommands(t, []commandCase{
		{"verify node3", 0, []string{"nothing is held"}},
		{"query path node3 --as rdma_cm --tcp-port 988", 0, nil},
		{"query path fe80::99 --as srp", 1, nil},
		{"verify node3", 0, []string{"sim: checked 1 of 1", "the SA agrees"}},
		{"verify fe80::99", 0, []string{"failed lookup: fe80::99", "for srp"}},
		{"verify node3 --json", 0, []string{`"complete": true`, `"differing": []`, `"failed_lookups": []`}},
		{"status", 0, []string{"rules     lustre 1", "failed    fe80::99", `warning   rule "lustre" is idle`}},
		{"cache node3", 0, []string{"lru     rdma_cm", "from fe80::200:0:10:1"}},
		{"preload --only rdma_cm", 0, nil},
		{"cache node9", 0, []string{"replica", "DLID 11"}},
		{"cache --rows", 0, []string{"DLID 11", "DLID 12"}},
		{"verify --port mlx5_0", 2, []string{`no port "mlx5_0"`}},
		{"policy explain /dev/null --class", 1, []string{"no QoS classes"}},
	})
}
