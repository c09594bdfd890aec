package metrics

import (
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port"
)

// Label values come from the daemon's ports and rules, and from fixed sets.
var (
	buildInfo      = describe("build_info", "The running version.", "version")
	daemonDegraded = describe("daemon_degraded", "Problems that status lists for the daemon as a whole.")
	configInfo     = describe("config_info", "The digest of the configuration in force.", "digest")
	logDropped     = describe("log_dropped_total", "Log lines dropped because the log's reader was too slow.")
	portActive     = describe("port_active", "Whether the port is open and active.", "port")
	portDegraded   = describe("port_degraded", "Problems that status lists for the port.", "port")
	wayIn          = describe("way_in", "A way by which clients reach the port.", "port", "way")
	queries        = describe("queries_total", "Clients' queries.", "port", "client", "outcome")
	drops          = describe("drops_total", "Messages that were dropped.", "port", "reason")
	invalidations  = describe("invalidations_total", "Invalidations of what is held.", "port", "reason")
	ruleQueries    = describe("rule_queries_total", "Queries that a rule decided.", "port", "rule")
	masterVouched  = describe("vouched", "Whether the master vouches for what is held.", "port")
	masterCoverage = describe("full_coverage", "Whether the master sees every change of the fabric.", "port")
	vouchers       = describe("vouchers_total", "Requests to the master, and its replies that were refused.", "port", "result")
	saLatency      = describe("sa_latency_seconds", "Time that the SA took to answer.", "port")
)

type portValue struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
	read func(*control.PortStatus) float64
}

type status = control.PortStatus

var portValues = append([]portValue{
	counter("hits_total", "Queries answered from what is held.", func(s *status) uint64 { return s.Hits }),
	counter("misses_total", "Cacheable queries that were not held.", func(s *status) uint64 { return s.Misses }),
	counter("notices_total", "Notices received.", func(s *status) uint64 { return s.Notices }),
	counter("sa_queries_total", "Requests sent to the SA, retries and the proxy's own included.", func(s *status) uint64 { return s.SAQueries }),
	counter("sa_retries_total", "Queries sent to the SA again.", func(s *status) uint64 { return s.SA.Retries }),
	counter("sa_timeouts_total", "Queries that the SA never answered.", func(s *status) uint64 { return s.SA.Timeouts }),
	counter("sa_busy_total", "BUSY responses of the SA.", func(s *status) uint64 { return s.SA.Busy }),
	counter("sa_coalesced_total", "Queries that shared an equal one in flight.", func(s *status) uint64 { return s.SA.Coalesced }),
	counter("sa_shed_total", "Queries refused because the queue to the SA was full.", func(s *status) uint64 { return s.SA.Shed }),
	counter("sa_records_total", "Records received from the SA.", func(s *status) uint64 { return s.SA.Records }),
	gauge("sa_in_flight", "Queries that await the SA's answer.", func(s *status) int { return s.SA.InFlight }),
	gauge("sa_queued", "Queries that wait to be sent.", func(s *status) int { return s.SA.Queued }),
	gauge("sa_silent", "Whether the SA has stopped answering.", func(s *status) int { return truth(s.SASilent) }),
	gauge("subscribed", "Whether the cache is subscribed to notices.", func(s *status) int { return truth(s.Subscribed) }),
	gauge("subscriptions", "Subscriptions held at the SA.", func(s *status) int { return s.Subscriptions }),
	gauge("subscribers", "Local subscribers.", func(s *status) int { return s.Subscribers }),
	gauge("port_warnings", "Warnings that status lists for the port.", func(s *status) int { return len(s.Warnings) }),
	gauge("cache_entries", "Entries in the cache.", func(s *status) int { return s.Entries }),
	gauge("cache_bytes", "Size of the cache.", func(s *status) int { return s.Bytes }),
	gauge("replica_tables", "Tables in the replica.", func(s *status) int { return s.Tables }),
	gauge("replica_paths", "Paths in the replica.", func(s *status) int { return s.TablePaths }),
	gauge("replica_bytes", "Size of the replica.", func(s *status) int { return s.TableBytes }),
	gauge("replica_age_seconds", "Age of the replica's oldest table.", func(s *status) float64 { return s.ReplicaAge }),
}, evidenceValues...)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("saproxy_"+name, help, labels, nil)
}

func counter(name, help string, read func(*status) uint64) portValue {
	return portValue{describe(name, help, "port"), prometheus.CounterValue, func(s *status) float64 { return float64(read(s)) }}
}

func gauge[N int | float64](name, help string, read func(*status) N) portValue {
	return portValue{describe(name, help, "port"), prometheus.GaugeValue, func(s *status) float64 { return float64(read(s)) }}
}

func truth(b bool) int {
	if b {
		return 1
	}
	return 0
}

type collector func() control.Status

func (collector) Describe(out chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{buildInfo, configInfo, logDropped, daemonDegraded, portActive, portDegraded, wayIn, queries, drops, invalidations, ruleQueries, masterVouched, masterCoverage, vouchers, saLatency} {
		out <- d
	}
	for _, v := range portValues {
		out <- v.desc
	}
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	all := c()
	out <- prometheus.MustNewConstMetric(buildInfo, prometheus.GaugeValue, 1, all.Version)
	out <- prometheus.MustNewConstMetric(daemonDegraded, prometheus.GaugeValue, float64(len(all.Degraded)))
	out <- prometheus.MustNewConstMetric(configInfo, prometheus.GaugeValue, 1, all.ConfigDigest)
	out <- prometheus.MustNewConstMetric(logDropped, prometheus.CounterValue, float64(all.LogDropped))
	for i := range all.Ports {
		collectPort(out, &all.Ports[i])
	}
}

func collectPort(out chan<- prometheus.Metric, s *status) {
	name := strings.ToValidUTF8(s.Name, "\uFFFD")
	emit := func(d *prometheus.Desc, kind prometheus.ValueType, v float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(d, kind, v, append([]string{name}, labels...)...)
	}
	emit(portActive, prometheus.GaugeValue, float64(truth(s.State == port.Active.String())))
	emit(portDegraded, prometheus.GaugeValue, float64(len(s.Degraded)))
	if s.State == control.Unavailable {
		return
	}
	for _, v := range portValues {
		emit(v.desc, v.kind, v.read(s))
	}
	for _, way := range s.WaysIn {
		emit(wayIn, prometheus.GaugeValue, 1, way)
	}
	for _, q := range s.Queries {
		emit(queries, prometheus.CounterValue, float64(q.Count), q.Client.String(), q.Outcome.String())
	}
	// Without a zero to start from, an alert on the rate would miss the first losses.
	for client := policy.MAD; client <= policy.API; client++ {
		for _, lost := range []proxy.Outcome{proxy.OutcomeUnanswered, proxy.OutcomeShed} {
			if !slices.ContainsFunc(s.Queries, func(q proxy.QueryCount) bool { return q.Client == client && q.Outcome == lost }) {
				emit(queries, prometheus.CounterValue, 0, client.String(), lost.String())
			}
		}
	}
	for reason, n := range s.Drops {
		emit(drops, prometheus.CounterValue, float64(n), reason)
	}
	for reason, n := range s.Invalidations {
		emit(invalidations, prometheus.CounterValue, float64(n), reason)
	}
	byName := map[string]uint64{} // a rule of the master's may be named like a local one
	for _, r := range s.Rules {
		byName[strings.ToValidUTF8(r.Rule, "\uFFFD")] += r.Count
	}
	for rule, n := range byName {
		emit(ruleQueries, prometheus.CounterValue, float64(n), rule)
	}
	if m := s.Master; m != nil {
		emit(masterVouched, prometheus.GaugeValue, float64(truth(m.Vouched)))
		emit(masterCoverage, prometheus.GaugeValue, float64(truth(m.FullCoverage)))
		for result, n := range map[string]uint64{"ok": m.Vouchers, "failed": m.Failures, "forged": m.Forged, "replayed": m.Replayed, "malformed": m.Malformed} {
			emit(vouchers, prometheus.CounterValue, float64(n), result)
		}
	}
	buckets := make(map[float64]uint64, len(s.SA.Latency.Buckets))
	for bound, n := range s.SA.Latency.Buckets {
		buckets[bound.Seconds()] = n
	}
	out <- prometheus.MustNewConstHistogram(saLatency, s.SA.Latency.Count, s.SA.Latency.Sum.Seconds(), buckets, name)
}
