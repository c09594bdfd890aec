package lab_test

import (
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/lab"
	"github.com/saproxy/saproxy/mad"
)

// randomPolicy is a QoS policy file for OpenSM.
type randomPolicy struct {
	*rand.Rand
	text    string
	damaged bool
	// The values at which the policy's answers may change, as its writer knows them.
	serviceIDs []mad.ServiceID
	qosClasses []mad.QoSClass
}

// The ServiceIDs of port 0 of SDP, and of rdma_cm's TCP.
const sdpServices, tcpServices = 0x1_0000, 0x106_0000

func (p *randomPolicy) oneOf(choices ...string) string { return choices[p.IntN(len(choices))] }

// newPolicy writes a policy in the full syntax, that of qos-ulps, or both.
func newPolicy(r *rand.Rand, damaged bool) *randomPolicy {
	p := &randomPolicy{Rand: r, damaged: damaged, qosClasses: []mad.QoSClass{0, 0xfff}}
	p.serviceIDs = []mad.ServiceID{0, 1<<64 - 1, sdpServices, sdpServices + 0xffff, tcpServices + 3260, tcpServices + 18634}
	var lines []string
	syntax := p.IntN(3)
	if syntax != 0 {
		lines = p.fullSyntax()
	}
	if syntax != 1 {
		lines = append(lines, "qos-ulps", "default : 1")
		for range 2 + p.IntN(8) {
			lines = append(lines, p.ulp()+p.oneOf(":", " : ")+p.number(p.Uint64N(8)))
		}
		lines = append(lines, "end-qos-ulps")
	}
	for _, line := range lines {
		end := p.oneOf("\n", "\n", " \t\n\n", " # any, service-id 5 : 5\n", "#\r\n")
		if strings.HasPrefix(line, "use:") {
			end = "\n"
		}
		p.text += p.oneOf("", "  ", "\t") + line + end
	}
	if damaged {
		p.damage()
	}
	return p
}

func (p *randomPolicy) fullSyntax() []string {
	lines := []string{
		"port-groups", "port-group", "name: Storage", "use: service-id: 1-9, and other words",
		"port-guid: " + p.guids(), "end-port-group", "port-group", "name: Compute nodes",
		p.oneOf("node-type: CA, self", "pkey: 0x10", "partition: Default"), "end-port-group", "end-port-groups", "qos-levels",
	}
	for level := range 8 {
		name := fmt.Sprint("level", level)
		if level == 0 {
			name = "DEFAULT"
		}
		lines = append(lines, "qos-level", "name: "+name, "sl: "+p.number(uint64(level)),
			p.oneOf("", "", "mtu-limit: 3", "rate-limit: 3", "packet-life: 12"), "end-qos-level")
	}
	lines = append(lines, "end-qos-levels", "qos-match-rules")
	for range 1 + p.IntN(6) {
		lines = append(lines, "qos-match-rule", fmt.Sprint("qos-level-name: level", 1+p.IntN(7)))
		for range 1 + p.IntN(3) {
			switch p.IntN(6) {
			default:
				lines = append(lines, "service-id: "+p.services(tcpServices, tcpServices))
			case 0, 1:
				lines = append(lines, "qos-class: "+p.ranges(20, func(v uint64) { p.qosClasses = append(p.qosClasses, mad.QoSClass(v)) }, 0))
			case 2:
				lines = append(lines, p.oneOf("source: compute nodes", "destination: Storage", "pkey: 0x8010", "pkey: 0x7fff"))
			}
		}
		lines = append(lines, "end-qos-match-rule")
	}
	return append(lines, "end-qos-match-rules")
}

func (p *randomPolicy) ulp() string {
	comma := p.oneOf(",", ", ", " , ")
	switch p.IntN(8) {
	case 0:
		return p.oneOf("sdp", "RDS", "iSER", "ipoib")
	case 1:
		return "SDP" + comma + "port-num " + p.services(sdpServices, 0)
	case 2, 3:
		return p.oneOf("rds", "iser") + comma + "port-num " + p.services(tcpServices, 0)
	case 4:
		return p.oneOf("any", "ipoib") + comma + "pkey " + p.oneOf("0x10", "0x8010", "32767")
	case 5:
		if p.damaged {
			break // OpenSM would keep the rule, free its port group, and crash on the next policy
		}
		return p.oneOf("srp,target-port-guid ", "any,target-port-guid ", "any,source-port-guid ", "any,source-target-port-guid ") + p.guids()
	}
	return "any" + comma + "service-id " + p.services(tcpServices, tcpServices)
}

func (p *randomPolicy) guids() string {
	return p.number(uint64(lab.Host(2 + p.IntN(2)).GUID()))
}

// services writes ranges of port numbers, with an offset, that stand for the ServiceIDs from base on.
func (p *randomPolicy) services(base, offset uint64) string {
	return p.ranges(1000, func(v uint64) { p.serviceIDs = append(p.serviceIDs, mad.ServiceID(base+v)) }, offset)
}

// ranges writes a list from few numbers, so that ranges overlap, touch and run backwards.
func (p *randomPolicy) ranges(first uint64, note func(uint64), offset uint64) string {
	var list []string
	for range 1 + p.IntN(3) {
		var ends []string
		for range 1 + p.IntN(2) {
			v := first + p.Uint64N(24)
			note(v)
			ends = append(ends, p.number(offset+v))
		}
		list = append(list, strings.Join(ends, p.oneOf("-", " - ")))
	}
	return strings.Join(list, p.oneOf(",", ", "))
}

func (p *randomPolicy) number(v uint64) string {
	return fmt.Sprintf(p.oneOf("%d", "%d", "%#x", "0X%X", "0%o"), v)
}

// damage makes a slip that may or may not be an error to OpenSM.
func (p *randomPolicy) damage() {
	at := p.IntN(len(p.text))
	switch p.IntN(5) {
	case 0:
		p.text = strings.ReplaceAll(p.text, "\n", "\r\n")
	case 1:
		p.text = p.text[:at]
	case 2:
		p.text = p.text[:at] + p.text[at+1:]
	case 3:
		p.text = strings.Replace(p.text, "end-qos-ulps", "lustre : 3\nend-qos-ulps", 1)
	default:
		p.text = p.text[:at] + p.oneOf(" ", "\n", ",", "#", ":", "x", "\"") + p.text[at:]
	}
}

// probes returns path queries with every value at which answers may change, and with its neighbours.
func probes(policies ...*randomPolicy) (all []mad.PathRecord) {
	seen := map[mad.PathRecord]bool{}
	for _, p := range policies {
		for i := range 3 * len(p.serviceIDs) {
			class := p.qosClasses[p.IntN(len(p.qosClasses))] + mad.QoSClass(p.IntN(3)) - 1
			for _, to := range []lab.Host{peer, spare} {
				r := mad.PathRecord{
					ServiceID: p.serviceIDs[i/3] + mad.ServiceID(i%3) - 1, QoSClass: class & 0xfff, SGID: local.GID(), DGID: to.GID(),
					NumbPath: 1, Reversible: true, PKey: []mad.PKey{mad.DefaultPKey, mad.DefaultPKey, 0x8010}[p.IntN(3)],
				}
				if !seen[r] {
					seen[r], all = true, append(all, r)
				}
			}
		}
	}
	return all
}
