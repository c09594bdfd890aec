package qospolicy

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/saproxy/saproxy/mad"
)

// parser stops at the first error, after which it sees only the end of the file.
type parser struct {
	Policy
	lexer  lexer
	token  token
	source string
	err    error

	// By name, in lower case. The first of a name counts.
	groups map[string]group
	levels map[string]level

	matchRules []matchRule
	ulpRules   []rule
	ulpDefault *level
}

// matchRule is a qos-match-rule whose names are not looked up yet.
type matchRule struct {
	values map[string]entry
	line   int
}

// Parse reads a policy file. An empty one has no rules.
func Parse(file []byte) *Policy {
	if len(file) > MaxSize {
		return &Policy{Err: fmt.Errorf("the file has %d bytes, and the limit is %d", len(file), MaxSize), LeavesRules: true, unseen: true}
	}
	p := parser{lexer: lexer{rest: string(file), line: 1}, source: string(file), groups: map[string]group{}, levels: map[string]level{}}
	p.advance()
	if p.token.kind == end {
		return new(Policy)
	}
	p.block("", grammar)
	if p.err != nil {
		p.mayFailHere()
	}
	p.resolve()
	p.Err = p.err
	return new(p.Policy)
}

// resolve puts the rules into the order in which OpenSM tries them.
func (p *parser) resolve() {
	for _, m := range p.matchRules {
		r := rule{serviceIDs: m.values["service-id:"].set, qosClasses: m.values["qos-class:"].set, partitions: partitions(m.values["pkey:"].set)}
		for _, name := range m.values["qos-level-name:"].strings {
			r.level = lookUp(p, p.levels, "qos-level", name, m.line)
		}
		for _, name := range m.values["source:"].strings {
			r.sources = append(r.sources, lookUp(p, p.groups, "port-group", name, m.line))
		}
		for _, name := range m.values["destination:"].strings {
			r.destinations = append(r.destinations, lookUp(p, p.groups, "port-group", name, m.line))
		}
		p.rules = append(p.rules, r)
	}
	p.rules = append(p.rules, p.ulpRules...)
	if l, ok := p.levels["default"]; ok {
		p.rules = append(p.rules, rule{level: l})
	} else if p.ulpDefault != nil {
		p.rules = append(p.rules, rule{level: *p.ulpDefault})
	} else if p.err == nil {
		p.err = errors.New("there is neither a qos-level named default nor a default in qos-ulps, so OpenSM ignores the policy")
	}
}

func lookUp[T any](p *parser, defined map[string]T, title, name string, line int) T {
	v, ok := defined[strings.ToLower(name)]
	if !ok {
		p.fail(line, "there is no %s named %q", title, name)
	}
	return v
}

func define[T any](defined map[string]T, name entry, v T) {
	for _, name := range name.strings {
		if _, ok := defined[strings.ToLower(name)]; !ok {
			defined[strings.ToLower(name)] = v
		}
	}
}

// partitions takes the bit of full membership out of ranges of P_Keys.
func partitions(pkeys set) (s set) {
	for _, r := range pkeys {
		a, b := r.first&0x7fff, r.last&0x7fff
		s = append(s, span{min(a, b), max(a, b)})
	}
	return s
}

// mayFailHere notes that OpenSM may give up at this point, and keep the ULP rules so far.
func (p *parser) mayFailHere() {
	p.LeavesRules, p.leftovers = len(p.ulpRules) > 0, nil
	for _, r := range p.ulpRules {
		p.leftovers = append(p.leftovers, r.serviceIDs)
	}
}

func (p *parser) block(title string, b block) {
	line := p.token.line
	values := map[string]entry{}
	if b.notEmpty && p.accept(keyword, "end-"+title) {
		p.fail(line, "OpenSM rejects an empty %s", title)
	}
	for p.err == nil && !(title == "" && p.token.kind == end) && !p.accept(keyword, "end-"+title) {
		word := p.token.text
		inner, isBlock := b.blocks[word]
		syntax, isKey := b.keys[word]
		_, isULP := ulps[word]
		_, repeated := values[word]
		switch {
		case p.token.kind == keyword && isBlock:
			p.advance()
			p.block(word, inner)
		case p.token.kind == keyword && isULP && title == ulpBlock:
			p.ulp()
		case p.token.kind != keyword || !isKey:
			p.unexpected("a keyword of " + cmp.Or(title, "the policy"))
		case repeated && syntax <= oneNumber:
			p.fail(p.token.line, "a %s takes one %s", title, word)
		default:
			p.advance()
			values[word] = p.entry(syntax, values[word])
		}
	}
	for _, key := range b.required {
		if _, ok := values[key]; !ok {
			p.fail(line, "this %s has no %s", title, key)
		}
	}
	p.note(title, line, values)
}

// note keeps what a finished block defines and uses.
func (p *parser) note(title string, line int, values map[string]entry) {
	switch title {
	case "port-group":
		define(p.groups, values["name:"], group{
			guids: values["port-guid:"].set, partitions: partitions(values["pkey:"].set), names: values["port-name:"].strings,
			types: values["node-type:"].strings, partitionNames: values["partition:"].strings,
		})
	case "qos-level":
		l := level{partitions: partitions(values["pkey:"].set)}
		for _, sl := range values["sl:"].set {
			l.sl = mad.SL(sl.first)
		}
		l.limits = [...]set{values["mtu-limit:"].set, values["rate-limit:"].set, values["packet-life:"].set, values["path-bits:"].set}
		define(p.levels, values["name:"], l)
	case "qos-match-rule":
		p.matchRules = append(p.matchRules, matchRule{values, line})
	}
	for _, mtu := range values["mtu-limit:"].set {
		if mtu.first < 1 || mtu.first > 5 {
			p.fail(line, "this qos-level has an mtu-limit of %d, and the codes are 1 to 5", mtu.first)
		}
	}
	// OpenSM checks these against the fabric, or against limits that differ by version.
	if values["port-name:"].strings != nil || values["rate-limit:"].set != nil || strings.HasSuffix(title, "-scope") {
		p.mayFailHere()
	}
}

func (p *parser) ulp() {
	word, line := p.token.text, p.token.line
	kind := ulps[word]
	ranges := kind.implied
	p.advance()
	if strings.HasPrefix(word, "ipoib") {
		p.mayFailHere() // unless the partition has two full members
	}
	if !strings.HasSuffix(word, ":") {
		ranges = p.entry(rangeList, entry{}).set
		p.expect(":")
	}
	for i := 0; kind.base != 0 && i < len(ranges); i++ {
		if ranges[i].last > lastPort {
			p.fail(line, "%d is not a port number", ranges[i].last)
		}
		ranges[i] = span{ranges[i].first + kind.base, ranges[i].last + kind.base}
	}
	sl := p.number()
	if sl > 15 {
		p.fail(line, "%d is not an SL", sl)
	}
	r := rule{level: level{sl: mad.SL(sl)}}
	switch kind.of {
	case ofNothing:
		p.ulpDefault = &r.level
		return
	case ofServiceIDs:
		r.serviceIDs = ranges
	case ofPKeys:
		r.partitions = partitions(ranges)
	case ofSources:
		r.sources = []group{{guids: ranges}}
	case ofTargets:
		r.destinations = []group{{guids: ranges}}
	case ofBothEnds:
		r.sources, r.destinations = []group{{guids: ranges}}, []group{{guids: ranges}}
	}
	if p.err == nil {
		p.ulpRules = append(p.ulpRules, r)
	}
}
