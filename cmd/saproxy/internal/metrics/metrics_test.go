package metrics

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/harness"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

const docs = "../../../../docs/"

// workingStatus is that of a real engine after a miss and two hits, and of a port without one.
func workingStatus(t *testing.T) func() control.Status {
	fabric := sim.New(sim.Config{})
	t.Cleanup(func() { fabric.Close() })
	engine, err := proxy.New(fabric.Port(0), proxy.DefaultConfig())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { engine.Close() })
	path := mad.PathRecord{SGID: fabric.GID(0), DGID: fabric.GID(1)}
	for range 3 {
		req := mad.NewRequest(mad.Get, mad.AttrPathRecord, mad.PathSGID|mad.PathDGID, path.Append(nil))
		if _, err := engine.Ask(t.Context(), policy.RDMACM, req); err != nil {
			t.Fatal(err)
		}
		harness.Await(t, "the path to be held", func() bool {
			s := engine.Status()
			return s.Subscribed && s.QoS == "off" && s.Entries > 0
		})
	}
	return func() control.Status {
		working := engine.Status()
		working.Master = &proxy.MasterStatus{Vouched: true, Forged: 3}
		working.Denied, working.Comparisons, working.Differences = 11, 12, 13
		working.Shadow = &proxy.ShadowStatus{WouldHit: 21, WouldDiffer: 22, SavedSeconds: 0.5}
		working.Rules = []proxy.RuleCount{{Rule: "rule 1", Count: 1}, {Rule: "rule 1", Count: 2}}
		return control.Status{Version: "v1", ConfigDigest: "d", LogDropped: 7, Ports: []control.PortStatus{
			{Status: working, WaysIn: []string{"agent"}},
			{Status: proxy.Status{Name: "odd\"\n\xff:1", State: control.Unavailable, Degraded: []string{"gone"}}},
		}}
	}
}

func scrape(t *testing.T) string {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	status := workingStatus(t)
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- Serve(ctx, ln, status, slog.New(slog.DiscardHandler)) }()
	defer func() {
		stop()
		if err := <-ended; err != nil {
			t.Error(err)
		}
	}()
	client := http.Client{Timeout: time.Minute}
	response, err := client.Get("http://" + ln.Addr().String() + "/metrics")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		t.Fatalf("%s, %v: %s", response.Status, err, body)
	}
	return string(body)
}

func TestScrape(t *testing.T) {
	page := scrape(t)
	for _, want := range []string{
		`saproxy_queries_total{client="rdma_cm",outcome="hit",port="sim"} 2`,
		`saproxy_queries_total{client="rdma_cm",outcome="miss",port="sim"} 1`,
		`saproxy_config_info{digest="d"} 1`,
		`saproxy_log_dropped_total 7`,
		`saproxy_rule_queries_total{port="sim",rule="rule 1"} 3`,
		`saproxy_vouchers_total{port="sim",result="forged"} 3`,
		`saproxy_hits_total{port="sim"} 2`,
		`saproxy_denied_total{port="sim"} 11`, `saproxy_comparisons_total{port="sim"} 12`, `saproxy_differences_total{port="sim"} 13`,
		`saproxy_shadow_would_hit_total{port="sim"} 21`, `saproxy_shadow_would_differ_total{port="sim"} 22`, `saproxy_shadow_saved_seconds{port="sim"} 0.5`,
		`saproxy_cache_entries{port="sim"} 1`,
		`saproxy_port_active{port="sim"} 1`,
		`saproxy_port_active{port="odd\"\n` + "\uFFFD" + `:1"} 0`,
		`saproxy_queries_total{client="rdma_cm",outcome="unanswered",port="sim"} 0`,
	} {
		if !strings.Contains(page, "\n"+want+"\n") {
			t.Errorf("missing: %s", want)
		}
	}
}

func TestConventions(t *testing.T) {
	problems, err := testutil.CollectAndLint(collector(workingStatus(t)))
	if err != nil || len(problems) > 0 {
		t.Errorf("%v, %v", problems, err)
	}
}

func read(t *testing.T, name string) string {
	text, err := os.ReadFile(docs + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

var metricName = regexp.MustCompile(`\bsaproxy_[a-z_]+`)

func TestWhatTheDocsNameExists(t *testing.T) {
	page := scrape(t)
	for _, file := range []string{"deploy/alerts.yml", "deploy/dashboard.json", "operating.md", "troubleshooting.md"} {
		names := metricName.FindAllString(read(t, file), -1)
		if len(names) == 0 {
			t.Errorf("%s names no metric", file)
		}
		for _, name := range names {
			if strings.HasPrefix(name, "saproxy_master_") {
				continue // the master's own test looks for it
			}
			if !regexp.MustCompile(`(?m)^(# TYPE )?` + name + `[{ ]`).MatchString(page) {
				t.Errorf("%s names %s, which does not exist", file, name)
			}
		}
	}
	if !json.Valid([]byte(read(t, "deploy/dashboard.json"))) {
		t.Error("the dashboard is not JSON")
	}
}

func TestEveryMetricIsInTheManual(t *testing.T) {
	manual := read(t, "operating.md")
	for _, match := range regexp.MustCompile(`# TYPE (saproxy_\S+)`).FindAllStringSubmatch(scrape(t), -1) {
		if !strings.Contains(manual, "`"+match[1]+"`") {
			t.Errorf("operating.md does not describe %s", match[1])
		}
	}
}
