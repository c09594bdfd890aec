package qospolicy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// policy is what matters here of a file.
type policy struct {
	serviceIDs, qosClasses []set // by rule

	// What OpenSM may carry into its next policy.
	leavesRules      bool
	leftovers        []set // ServiceIDs
	leftoversUnknown bool
}

// parser stops at the first error, after which it sees only the end of the file.
type parser struct {
	policy
	lexer  lexer
	token  token
	source string
	err    error

	ulpRules int
	ulpIDs   []set
	defined  map[name]bool
	used     []reference
}

// name is that of a qos-level or a port-group, in lower case.
type name struct{ block, name string }

type reference struct {
	name
	line int
}

var defaultLevel = name{"qos-level", "default"}

// read returns as much of the policy as comes before an error.
func read(file []byte) (policy, error) {
	if len(file) > MaxSize {
		return policy{leftoversUnknown: true}, fmt.Errorf("the file has %d bytes, and the limit is %d", len(file), MaxSize)
	}
	p := parser{lexer: lexer{rest: string(file), line: 1}, source: string(file), defined: map[name]bool{}}
	p.advance()
	if p.token.kind == end {
		return policy{}, nil
	}
	p.block("", grammar)
	if p.err != nil {
		p.mayFailHere()
		return p.policy, p.err
	}
	if !p.defined[defaultLevel] {
		return p.policy, errors.New("there is neither a qos-level named default nor a default in qos-ulps, so OpenSM ignores the policy")
	}
	for _, r := range p.used {
		if !p.defined[r.name] {
			return p.policy, fmt.Errorf("line %d: there is no %s named %q", r.line, r.block, r.name.name)
		}
	}
	return p.policy, nil
}

// mayFailHere notes that OpenSM may give up at this point, and keep the ULP rules so far.
func (p *parser) mayFailHere() { p.leavesRules, p.leftovers = p.ulpRules > 0, p.ulpIDs }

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
	for _, own := range values["name:"].strings {
		p.defined[name{title, own}] = true
	}
	for _, level := range values["qos-level-name:"].strings {
		p.used = append(p.used, reference{name{"qos-level", level}, line})
	}
	for _, group := range slices.Concat(values["source:"].strings, values["destination:"].strings) {
		p.used = append(p.used, reference{name{"port-group", group}, line})
	}
	if ids := values["service-id:"].set; ids != nil {
		p.serviceIDs = append(p.serviceIDs, ids)
	}
	if classes := values["qos-class:"].set; classes != nil {
		p.qosClasses = append(p.qosClasses, classes)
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
	ids := kind.implied
	p.advance()
	if strings.HasPrefix(word, "ipoib") {
		p.mayFailHere() // unless the partition has two full members
	}
	if !strings.HasSuffix(word, ":") {
		ranges := p.entry(rangeList, entry{}).set
		p.expect(":")
		if kind.ids || kind.base != 0 {
			ids = ranges
		}
	}
	for i := 0; kind.base != 0 && i < len(ids); i++ {
		if ids[i].last > lastPort {
			p.fail(line, "%d is not a port number", ids[i].last)
		}
		ids[i] = span{ids[i].first + kind.base, ids[i].last + kind.base}
	}
	if sl := p.number(); sl > 15 {
		p.fail(line, "%d is not an SL", sl)
	}
	switch {
	case p.err != nil:
	case word == "default:":
		p.defined[defaultLevel] = true
	case ids == nil:
		p.ulpRules++
	default:
		p.ulpRules++
		p.serviceIDs, p.ulpIDs = append(p.serviceIDs, ids), append(p.ulpIDs, ids)
	}
}
