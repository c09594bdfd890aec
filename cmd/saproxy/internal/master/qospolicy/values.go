package qospolicy

import (
	"fmt"
	"strings"
)

// entry is the values that a block gives one key.
type entry struct {
	strings []string
	set     set
}

// entry reads what follows a key, and adds it to e.
func (p *parser) entry(s syntax, e entry) entry {
	if s == rangeListOrAll && p.accept(mark, "*") {
		return e
	}
	for more := true; more; more = s > oneNumber && p.accept(mark, ",") {
		switch s {
		case oneString, stringList:
			e.strings = append(e.strings, p.string())
		case nodeTypeList:
			e.strings = append(e.strings, strings.ToLower(p.token.text))
			if !p.accept(nodeType, p.token.text) {
				p.unexpected("a node type")
			}
		case pairList:
			p.number()
			p.expect(":")
			p.number()
		default:
			a := p.number()
			b := a
			if s >= rangeList && p.accept(mark, "-") {
				b = p.number()
			}
			e.set = append(e.set, span{min(a, b), max(a, b)})
		}
	}
	return e
}

// string ends with its line. OpenSM would add an unknown word on the next line to it, but
// to another SM that word may be a key.
func (p *parser) string() string {
	if p.token.kind != text {
		p.unexpected("a name")
	}
	var b strings.Builder
	for line := p.token.line; p.token.kind == text && p.token.line == line; p.advance() {
		b.WriteString(p.token.text)
		line = p.lexer.line
	}
	return strings.TrimSpace(b.String())
}

func (p *parser) number() uint64 {
	digits := p.token.text
	if !p.accept(number, digits) {
		p.unexpected("a number")
		return 0
	}
	return value(digits)
}

func (p *parser) expect(m string) {
	if !p.accept(mark, m) {
		p.unexpected(fmt.Sprintf("%q", m))
	}
}

func (p *parser) accept(k kind, text string) bool {
	if p.token.kind != k || p.token.text != text {
		return false
	}
	p.advance()
	return true
}

func (p *parser) advance() {
	if p.err == nil {
		p.token = p.lexer.next()
	}
}

func (p *parser) unexpected(want string) {
	t := p.token
	switch {
	case p.err != nil:
	case t.kind == end:
		p.fail(t.line, "the file ends where %s should follow", want)
	case t.text == "\r":
		p.fail(t.line, "OpenSM rejects CRLF line ends: convert the file with dos2unix")
	case t.text == "#":
		p.fail(t.line, "OpenSM rejects a comment without a line end")
	case t.text == "\xef" && t.line == 1:
		p.fail(t.line, "OpenSM rejects a byte order mark: save the file without one")
	default:
		lines := strings.Split(p.source, "\n")
		p.fail(t.line, "expected %s in %.80q", want, strings.TrimSpace(lines[min(t.line, len(lines))-1]))
	}
}

func (p *parser) fail(line int, format string, args ...any) {
	if p.err == nil {
		p.err = fmt.Errorf("line %d: %s", line, fmt.Sprintf(format, args...))
		p.token = token{line: line}
	}
}
