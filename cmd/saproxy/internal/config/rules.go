package config

import (
	"errors"
	"math"
	"slices"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
)

// rules reads the [[rule]] tables.
func (c *Config) rules(d *decoder) setter {
	return func(n node) error {
		if _, ok := n.value.(map[string]any); ok {
			return errors.New("start each rule with [[rule]], in double brackets")
		}
		var rules []policy.Rule
		named := map[string]int{}
		for _, table := range n.elements() {
			r, line := d.rule(table), d.line(table.path)
			if first := named[r.Name]; first > 0 && r.Name != "" {
				d.reportf(table.path.key("name"), "rule.name: the rule at line %d is named %q too", first, r.Name)
			}
			named[r.Name] = line
			rules, c.RuleLines = append(rules, r), append(c.RuleLines, line)
		}
		if len(d.problems) > 0 {
			return nil
		}
		var err error
		c.Rules, err = policy.NewRules(rules...)
		return err
	}
}

func (d *decoder) rule(n node) (r policy.Rule) {
	var equivalent []string
	before, m := len(d.problems), &r.Match
	d.set(d.table(keys{
		"name": one(&r.Name, parseText),
		"match": d.table(keys{
			"client":     many(d, &m.Clients, unmarshal[policy.Client]),
			"port":       many(d, &m.Ports, parseText),
			"attribute":  many(d, &m.Attrs, mad.ParseAttr),
			"method":     many(d, &m.Methods, mad.ParseMethod),
			"pkey":       many(d, &m.PKeys, upTo[mad.PKey](math.MaxUint16)),
			"service_id": many(d, &m.ServiceIDs, ranges[mad.ServiceID](math.MaxUint64)),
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
	r.EquivalentServiceIDs = slices.Contains(equivalent, "service_id")
	r.EquivalentQoSClasses = slices.Contains(equivalent, "qos_class")
	if len(d.problems) == before {
		if _, err := policy.NewRules(r); err != nil {
			d.reportf(n.path, "rule: %v", errors.Unwrap(err))
		}
	}
	return r
}
