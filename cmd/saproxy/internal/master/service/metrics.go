package service

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master"
)

// collector shows a master's status to Prometheus. No label value comes from the fabric.
type collector func() master.Status

// Describe implements prometheus.Collector.
func (c collector) Describe(out chan<- *prometheus.Desc) { prometheus.DescribeByCollect(c, out) }

// Collect implements prometheus.Collector.
func (c collector) Collect(out chan<- prometheus.Metric) {
	s := c()
	fleet, hosts := countPorts(s), countHosts(hostsOf(s))
	describe := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc("saproxy_master_"+name, help, labels, nil)
	}
	gauge := func(d *prometheus.Desc, value int, labels ...string) {
		out <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, float64(value), labels...)
	}
	counter := func(d *prometheus.Desc, value uint64, labels ...string) {
		out <- prometheus.MustNewConstMetric(d, prometheus.CounterValue, float64(value), labels...)
	}
	truth := map[bool]int{true: 1}

	gauge(describe("build_info", "The running version.", "version"), 1, s.Version)
	gauge(describe("watching", "Whether the master hears the SA, and so gives vouchers."), truth[s.Watching])
	gauge(describe("standby", "Whether nodes ask another master, as this host's SM is not the active one."), truth[standsBy(s)])
	gauge(describe("full_coverage", "Whether it sees every kind of change."), truth[s.FullCoverage])
	gauge(describe("ports", "Ports on the fabric."), s.Ports)
	gauge(describe("qos", "Whether QoS is on."), truth[s.QoS])
	gauge(describe("classes", "Classes of ServiceIDs; 0 while keys are exact."), s.Classes)
	gauge(describe("sharing", "Whether it shares tables now."), truth[s.Sharing != nil && s.Sharing.Off == ""])
	gauge(describe("sharing_ended", "Whether the audit has found a mismatch, and ended sharing."), truth[s.Sharing != nil && s.Sharing.Ended])
	counter(describe("sweeps_total", "Heavy sweeps seen."), s.Sweeps)
	counter(describe("contrary_total", "Changes of a path that no sweep, table or edit explained."), s.Contrary)
	counter(describe("notices_total", "Notices received."), s.Notices)

	nodes := describe("nodes", "Nodes' ports that have reported in the last day.", "state")
	gauge(nodes, fleet.InContact, "in_contact")
	gauge(nodes, fleet.Silent, "silent")
	gauge(describe("nodes_degraded", "Nodes in contact that report a problem."), fleet.Degraded)
	gauge(describe("nodes_other_rules", "Nodes in contact that last reported other rules than the master's."), fleet.OtherRules)

	e := evidenceOf(s)
	counter(describe("denied_total", "Queries that the nodes' rules denied."), s.Denied)
	gauge(describe("hosts_differing", "Hosts whose cache has differed from the SA unannounced."), len(e.differing))
	gauge(describe("hosts_in_shadow", "Hosts in shadow mode."), len(e.inShadow))

	byState := describe("hosts", "Hosts that have reported in the last day.", "state")
	gauge(byState, hosts.InContact, "in_contact")
	gauge(byState, hosts.Silent, "silent")

	changes := describe("changes_total", "What nodes were told to forget.", "kind")
	counter(changes, s.Changes.Ports, "port")
	counter(changes, s.Changes.Recheck, "recheck")
	counter(changes, s.Changes.Everything, "everything")

	r := s.Requests
	requests := describe("requests_total", "Nodes' requests.", "outcome")
	for outcome, n := range map[string]uint64{
		"voucher": r.Vouchers, "document": r.Documents, "refused": r.Refused, "limited": r.Limited, "overload": r.Overload, "malformed": r.Malformed,
	} {
		counter(requests, n, outcome)
	}
	counter(describe("send_errors_total", "Replies that the port did not take."), r.Unsent)
}
