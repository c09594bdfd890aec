package lab_test

import (
	"flag"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/lab"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/qospolicy"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/sa"
)

var policyCount = flag.Int("policies", 24, "how many random QoS policies OpenSM is given")

const qosPartitions = "Default=0x7fff, ipoib : ALL=full;\nBlue=0x10, ipoib : ALL=full;\n"

func withPolicy(text string) lab.SMConfig {
	return lab.SMConfig{Partitions: qosPartitions, QoSPolicy: text + "\n"}
}

func classOf(ranges []qospolicy.Range, v uint64) uint64 {
	return ranges[slices.IndexFunc(ranges, func(r qospolicy.Range) bool { return v <= r.Last })].Class
}

// pathOf asks as rdma_cm does.
func pathOf(t *testing.T, c *sa.Client, p mad.PathRecord) mad.PathRecord {
	t.Helper()
	return onlyPath(t, must(c.Do(t.Context(), mad.NewRequest(mad.Get, mad.AttrPathRecord, rdmaCMMask|mad.PathSGID|mad.PathDGID, p.Append(nil))))(t))
}

func TestOpenSMAnswersAClassAlike(t *testing.T) {
	t.Parallel()
	l := lab.New(t, 4)
	sm := l.StartSM(withPolicy("qos-ulps\ndefault: 0\nend-qos-ulps"))
	client, r := newClient(t, l.Port(local)), rand.New(rand.NewPCG(*differentialSeed, 0))

	var recent []*randomPolicy // back to the last that OpenSM accepted, and then the present one
	var earlier []*qospolicy.Policy
	rejections, sls := 0, map[mad.SL]bool{}
	for range *policyCount {
		p := newPolicy(r, r.IntN(3) == 0)
		cfg, seen := withPolicy(p.text), len(sm.Output())
		sm.Reconfigure(cfg)
		log := sm.Output()[seen:]
		rejected := strings.Contains(log, "ERR AC03") || strings.Contains(log, "ERR AC04")
		parsed := qospolicy.Parse([]byte(cfg.QoSPolicy))
		classes, err := qospolicy.Divide([]*qospolicy.Policy{parsed}, earlier)
		recent, earlier = append(recent, p), append(earlier, parsed)
		if rejected != (err != nil) {
			t.Fatalf("OpenSM logged:\n%s\nbut the reason for no classes is %v, under:\n%s", log, err, p.text)
		}
		if rejected || err != nil {
			rejections++
			continue
		}
		for _, probe := range probes(recent...) {
			standIn := probe
			standIn.ServiceID = mad.ServiceID(classOf(classes.ServiceIDs, uint64(probe.ServiceID)))
			standIn.QoSClass = mad.QoSClass(classOf(classes.QoSClasses, uint64(probe.QoSClass)))
			got, want := pathOf(t, client, standIn), pathOf(t, client, probe)
			if got != want {
				t.Fatalf("%v and class %d: %+v\nbut %v and class %d: %+v\nunder:\n%s", probe.ServiceID, probe.QoSClass, want,
					standIn.ServiceID, standIn.QoSClass, got, p.text)
			}
			query := qospolicy.Query{
				From: qospolicy.Port{GUID: probe.SGID.GUID(), Type: mad.NodeCA}, To: qospolicy.Port{GUID: probe.DGID.GUID(), Type: mad.NodeCA},
				Mask: rdmaCMMask, ServiceID: probe.ServiceID, QoSClass: probe.QoSClass, PKey: probe.PKey,
			}
			if sl, sure := parsed.SL(query); sure && len(recent) == 1 && sl != want.SL {
				t.Fatalf("OpenSM gives %+v SL %d, not %d, under:\n%s", probe, want.SL, sl, p.text)
			}
			sls[want.SL] = true
		}
		recent, earlier = nil, nil
	}
	if rejections == 0 || len(sls) < 8 {
		t.Errorf("the policies are too tame: %d were rejected, and they gave the SLs %v", rejections, sls)
	}
}

func TestOpenSMKeepsRulesOfAPolicyThatItRejected(t *testing.T) {
	t.Parallel()
	const good, bad = "qos-ulps\ndefault: 0\nend-qos-ulps", "qos-ulps\ndefault: 0\nany, service-id 5: 3\noops\nend-qos-ulps"
	l := lab.New(t, 4)
	sm := l.StartSM(withPolicy(good))
	client := newClient(t, l.Port(local))
	for i, step := range []struct {
		policy string
		sl     mad.SL
	}{{bad, 0}, {good, 3}, {good, 0}} {
		sm.Reconfigure(withPolicy(step.policy))
		if got := pathOf(t, client, mad.PathRecord{ServiceID: 5, SGID: local.GID(), DGID: peer.GID(), PKey: mad.DefaultPKey}).SL; got != step.sl {
			t.Errorf("after sweep %d: SL %d, want %d", i+1, got, step.sl)
		}
	}
}
