package config

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
)

// RuleSet is the [[rule]] tables of a file.
type RuleSet struct {
	Rules     *policy.Rules
	RuleList  []policy.Rule // what Rules was made of
	RuleLines []int         // where each rule starts in the file
	slips     []Problem     // in single values
}

func noRules() RuleSet { return RuleSet{Rules: new(policy.Rules)} }

// ParseRules reads a text that has [[rule]] tables and nothing else, as the master's
// rules are. Its error is an *Error, which names file.
func ParseRules(file string, text []byte) (RuleSet, error) {
	s := noRules()
	if len(text) > maxFileSize {
		return s, &Error{File: file, Problems: []Problem{{1, fmt.Sprintf("the rules are over %d bytes long", maxFileSize)}}}
	}
	if err := decode(file, text, func(d *decoder) keys { return keys{"rule": s.setter(d)} }); err != nil {
		return noRules(), err
	}
	return s, nil
}

func (s *RuleSet) setter(d *decoder) setter {
	return func(n node) error {
		if _, ok := n.value.(map[string]any); ok {
			return errors.New("start each rule with [[rule]], in double brackets")
		}
		named := map[string]int{}
		for _, table := range n.elements() {
			r, line := d.rule(table), d.line(table.path)
			if first := named[r.Name]; first > 0 && r.Name != "" {
				d.reportf(table.path.key("name"), "rule.name: the rule at line %d is named %q too", first, r.Name)
			}
			named[r.Name] = line
			s.RuleList, s.RuleLines = append(s.RuleList, r), append(s.RuleLines, line)
		}
		if len(d.problems) > 0 {
			return nil
		}
		var err error
		s.slips = d.warnings
		s.Rules, err = policy.NewRules(s.RuleList...)
		return err
	}
}

func (d *decoder) rule(n node) (r policy.Rule) {
	var equivalent []string
	var hosts [][]string
	var tcpPorts []policy.Range[mad.ServiceID]
	before, m := len(d.problems), &r.Match
	d.set(d.table(keys{
		"name": one(&r.Name, parseText),
		"match": d.table(keys{
			"client":     many(d, &m.Clients, unmarshal[policy.Client]),
			"port":       d.suspect(many(d, &m.Ports, parseText), portSlip),
			"host":       many(d, &hosts, parseHosts),
			"attribute":  many(d, &m.Attrs, mad.ParseAttr),
			"method":     many(d, &m.Methods, mad.ParseMethod),
			"pkey":       d.suspect(many(d, &m.PKeys, upTo[mad.PKey](math.MaxUint16)), pkeySlip),
			"service_id": d.suspect(many(d, &m.ServiceIDs, ranges[mad.ServiceID](math.MaxUint64)), serviceIDSlip),
			"tcp_port":   many(d, &tcpPorts, parseTCPPorts),
			"qos_class":  many(d, &m.QoSClasses, ranges[mad.QoSClass](0xfff)),
			"tclass":     many(d, &m.TClasses, ranges[uint8](math.MaxUint8)),
			"sgid":       many(d, &m.SGIDs, parsePrefix),
			"dgid":       many(d, &m.DGIDs, parsePrefix),
			"dguid":      many(d, &m.DGUIDs, mad.ParseGUID),
		}),
		"action":     one(&r.Action, unmarshal[policy.Action]),
		"ttl":        one(&r.TTL, duration(time.Millisecond, year)),
		"spread":     one(&r.Spread, parseBool),
		"equivalent": many(d, &equivalent, oneOf("service_id", "qos_class")),
		"sl": one(&r.SL, func(s string) (*mad.SL, error) {
			sl, err := Number[mad.SL](s, 15)
			return &sl, err
		}),
		"mtu":  one(&r.MTU, parseMTU),
		"rate": one(&r.Rate, parseRate),
	}), n)
	if tcpPorts != nil && m.ServiceIDs != nil {
		d.reportf(n.path.key("match").key("tcp_port"), "rule.match.tcp_port: a port number is a ServiceID, so give either tcp_port or service_id")
	}
	m.ServiceIDs, m.Hosts = append(m.ServiceIDs, tcpPorts...), slices.Concat(hosts...)
	r.EquivalentServiceIDs = slices.Contains(equivalent, "service_id")
	r.EquivalentQoSClasses = slices.Contains(equivalent, "qos_class")
	if len(d.problems) == before {
		if _, err := policy.NewRules(r); err != nil {
			d.reportf(n.path, "rule: %v", errors.Unwrap(err))
		}
	}
	return r
}
