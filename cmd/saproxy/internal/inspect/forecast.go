package inspect

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy"
)

const (
	// slowSA is a p99 latency at which clients, who wait about a second, are no longer far from giving up.
	slowSA = 250 * time.Millisecond
	// worthwhile is the least share of the SA's time that is worth a daemon on every node.
	worthwhile = 0.2
)

// forecastTable is the forecast as text, with a column for each scenario. Its first row is the heading.
func (s *Summary) forecastTable() [][]string {
	f := &s.Forecast
	rows := [][]string{{"", "queries", "QoS off", "QoS on", "under a master"}}
	add := func(name, queries string, cell func(*proxy.Scenario) string) {
		rows = append(rows, []string{name, queries, cell(&f.QoSOff), cell(&f.QoSOn), cell(&f.Master)})
	}
	for _, client := range slices.Sorted(maps.Keys(f.Queries)) {
		n := f.Queries[client]
		add("hits of "+client.String(), count(n), func(c *proxy.Scenario) string { return percent(c.Hits[client], n) })
	}
	all := total(f.Queries)
	add("hits in all", count(all), func(c *proxy.Scenario) string { return percent(total(c.Hits), all) })
	inSeconds := func(s float64) string { return short(time.Duration(s * float64(time.Second))) }
	add("SA time without saproxy", "", func(c *proxy.Scenario) string { return inSeconds(c.DirectSeconds) })
	add("SA time with it", "", func(c *proxy.Scenario) string { return inSeconds(c.ProxiedSeconds) })
	return rows
}

// forecastNotes says what the forecast takes for granted.
func (s *Summary) forecastNotes() []string {
	notes := []string{"The capture does not show whether the SA has QoS on; 'saproxy doctor' does."}
	if s.Forecast.QoS != "unknown" {
		notes[0] = "The SA has QoS " + s.Forecast.QoS + "."
	}
	if s.Forecast.QoS != "off" {
		notes = append(notes, "Under a master, QoS is taken to be on, with a policy that treats these ServiceIDs alike.")
	}
	if s.Predicted.Sampled {
		notes = append(notes, "Only the first "+count(maxPredicted)+" requesters count.")
	}
	return append(notes, "Times are at OpenSM's costs, and include the proxies' own queries.")
}

func total(counts map[policy.Client]uint64) (sum uint64) {
	for _, n := range counts {
		sum += n
	}
	return sum
}

// verdict says whether the SA needs help, and whether saproxy would give it.
func (s *Summary) verdict() string {
	if s.Predicted.Queries == 0 {
		return "There is no client's query to judge by."
	}
	return s.need() + " " + s.benefit()
}

func (s *Summary) need() string {
	c := &s.Clients
	switch {
	case c.Answered == 0:
		return "No query has its answer here, so the SA was silent, or the capture lacks one direction."
	case c.Unanswered+c.Repeats > 0:
		return fmt.Sprintf("Clients were kept waiting: of %s queries, %s went unanswered and %s were sent again.", count(c.Queries), count(c.Unanswered), count(c.Repeats))
	case c.Latency.P99 >= slowSA:
		return "Clients were kept waiting: the slowest hundredth took " + short(c.Latency.P99) + " or more."
	}
	return "Every query was answered in time, so this load needs no more help."
}

func (s *Summary) benefit() string {
	f := &s.Forecast
	saved := func(c *proxy.Scenario) float64 { return 1 - c.ProxiedSeconds/c.DirectSeconds }
	says := func(c *proxy.Scenario) string {
		if saved(c) <= 0 {
			return "none"
		}
		return fmt.Sprintf("%d%%", int(100*saved(c)))
	}
	alone, text := min(saved(&f.QoSOff), saved(&f.QoSOn)), fmt.Sprintf("%s with QoS off, %s with QoS on,", says(&f.QoSOff), says(&f.QoSOn))
	switch f.QoS {
	case "off":
		alone, text = saved(&f.QoSOff), says(&f.QoSOff)+" alone,"
	case "on":
		alone, text = saved(&f.QoSOn), says(&f.QoSOn)+" alone,"
	}
	text = fmt.Sprintf("Of the SA's time, saproxy would have saved %s and %s under a master.", text, says(&f.Master))
	switch master := saved(&f.Master); {
	case max(alone, master) < worthwhile:
		return text + " It would hardly help with this traffic."
	case master-alone >= worthwhile:
		return text + " To confirm that, run it in shadow mode, with a master."
	}
	return text + " To confirm that, run it in shadow mode."
}
