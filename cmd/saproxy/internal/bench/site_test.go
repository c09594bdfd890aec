package bench_test

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/cluster"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/simmaster"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

// ruledPorts have an SL of their own each. All other port numbers are the tenth class.
var ruledPorts = []uint16{111, 445, 988, 2049, 3260, 4420, 8003, 18634, 20049}

// tenClasses returns a QoS policy for OpenSM, and what the embedded SA makes of it.
func tenClasses(defaultSL mad.SL) (text string, rules []sim.QoSRule) {
	text = fmt.Sprintf("qos-ulps\ndefault : %d\n", defaultSL)
	for i, port := range ruledPorts {
		rule := sim.QoSRule{FirstID: mad.TCPService(port), SL: mad.SL(1 + i%7)}
		text, rules = text+fmt.Sprintf("any, service-id %v : %d\n", rule.FirstID, rule.SL), append(rules, rule)
	}
	return text + "end-qos-ulps\n", append(rules, sim.QoSRule{SL: defaultSL})
}

// siteConfig describes a cluster whose SM has files.
type siteConfig struct {
	nodes, asking int
	engine        *proxy.Config
	qos, master   bool
	share         bool // tables, on an uneven fabric
}

// site is such a cluster.
type site struct {
	*cluster.Cluster
	files  *simmaster.Site
	master *master.Master
	weight float64

	queries, pathQueries atomic.Int64 // that the engines have sent to the SA
}

// startSite returns once the master, if there is one, has full coverage.
func startSite(t *testing.T, cfg siteConfig) *site {
	fabric := sampled(cfg.nodes, cfg.asking)
	fabric.Switches = cfg.master
	s := &site{weight: fabric.Weight}
	var err error
	s.Cluster, err = cluster.New(cluster.Config{Fabric: fabric, Proxy: cfg.engine, Sample: cfg.asking, Prepare: func(f *sim.Fabric) {
		s.files = newFiles(f, cfg.qos)
		p := f.Port(f.SM())
		if cfg.share {
			makeUneven(f)
			p = slowPort{p, s.weight}
		}
		if cfg.master {
			s.master = startMaster(t, f, s.files, cfg.share, p)
			cfg.engine.Master = &proxy.MasterConfig{PublicKey: s.files.PublicKey}
		}
	}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if s.master != nil {
			s.master.Close()
		}
		s.Close()
	})
	for _, n := range s.Nodes {
		if n.Engine != nil {
			n.Engine.SetTap(s.count)
		}
	}
	return s
}

func newFiles(f *sim.Fabric, qos bool) *simmaster.Site {
	if !qos {
		return simmaster.New(f, "")
	}
	text, rules := tenClasses(0)
	return simmaster.New(f, text, rules...)
}

func startMaster(t testing.TB, f *sim.Fabric, files *simmaster.Site, share bool, p port.Port) *master.Master {
	cfg := files.Config(f.SM())
	cfg.ShareTables = share
	m, err := master.Start(p, cfg)
	if err != nil {
		t.Fatal(err)
	}
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(100 * time.Millisecond) {
		status := m.Status()
		if status.FullCoverage && status.QoS == (status.Classes > 0) && (!share || status.Sharing.Off == "") {
			return m
		}
		if time.Now().After(deadline) {
			t.Fatalf("the master does not see all: %+v", status)
		}
	}
}

func (s *site) count(e proxy.Event) {
	if !e.Upstream || !e.Sent || e.Message.Check() != nil || e.Message.Method().IsResponse() {
		return
	}
	s.queries.Add(1)
	if e.Message.Attr() == mad.AttrPathRecord {
		s.pathQueries.Add(1)
	}
}
