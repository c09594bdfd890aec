package qospolicy

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

type kind uint8

const (
	end     kind = iota // of the file
	keyword             // its text is spelled as in the grammar
	number
	mark     // one of - : , *
	nodeType // only on a node-type line
	text     // a piece of a string: whatever is nothing else
)

type token struct {
	kind kind
	text string
	line int
}

// mode is what the keys seen so far on a line make of its rest.
type mode uint8

const (
	inDescription mode = 1 << iota // all is text
	inString                       // numbers and marks but the comma are text
	inNodeTypes
)

var modes = map[string]mode{
	"use:": inDescription, "node-type:": inNodeTypes,
	"name:": inString, "port-name:": inString, "partition:": inString, "qos-level-name:": inString,
	"group:": inString, "across:": inString, "across-to:": inString, "across-from:": inString,
	"source:": inString, "destination:": inString,
}

// word matches the longest keyword, number, node type or quoted text. Like OpenSM's lexer
// it heeds no word boundaries. Only a ULP's name may be in either case.
var word = func() *regexp.Regexp {
	patterns := []string{`0[xX][[:xdigit:]]+`, `[0-9]+`, `"[^"]*"`}
	blanks := strings.NewReplacer(":", `[ \t]*:[ \t]*`, ",", `[ \t]*,[ \t]*`)
	for _, name := range nodeTypes {
		patterns = append(patterns, anyCase(name))
	}
	for _, k := range keywords("", grammar) {
		patterns = append(patterns, blanks.Replace(k))
	}
	for k := range ulps {
		i := strings.IndexAny(k, ":,")
		patterns = append(patterns, anyCase(k[:i])+blanks.Replace(k[i:]))
	}
	re := regexp.MustCompile("^(?:" + strings.Join(patterns, "|") + ")")
	re.Longest()
	return re
}()

var nodeTypes = []string{"router", "ca", "switch", "self", "all"}

// anyCase differs from the flag i in that it knows only ASCII.
func anyCase(name string) (pattern string) {
	for _, r := range name {
		pattern += fmt.Sprintf("[%c%c]", r, r-'a'+'A')
	}
	return pattern
}

type lexer struct {
	rest string
	line int
	mode mode
}

func (l *lexer) next() token {
	l.skip()
	t := token{line: l.line}
	if l.rest == "" {
		return t
	}
	t.text = word.FindString(l.rest)
	matched := t.text != ""
	if !matched {
		t.text = l.rest[:1]
	}
	l.rest, l.line = l.rest[len(t.text):], l.line+strings.Count(t.text, "\n")

	plain := strings.ToLower(strings.Join(strings.Fields(t.text), ""))
	switch first := t.text[0]; {
	case matched && first == '"':
		t.kind, t.text = text, t.text[1:len(t.text)-1]
	case l.mode&inDescription != 0:
		t.kind = text
	case first >= '0' && first <= '9' && l.mode&inString == 0:
		t.kind = number
	case first == ',', strings.Contains("-:*", t.text) && !matched && l.mode&inString == 0:
		t.kind = mark
	case matched && strings.ContainsAny(plain, "-:,"):
		t.kind, t.text = keyword, plain
		l.mode |= modes[plain]
	case matched && first > '9' && l.mode&inNodeTypes != 0:
		t.kind = nodeType
	default:
		t.kind = text
	}
	return t
}

// skip passes over blanks, line ends and comments. A comment needs its line end.
func (l *lexer) skip() {
	for {
		l.rest = strings.TrimLeft(l.rest, " \t")
		if !strings.HasPrefix(l.rest, "#") && !strings.HasPrefix(l.rest, "\n") {
			return
		}
		_, after, found := strings.Cut(l.rest, "\n")
		if !found {
			return
		}
		l.rest, l.line, l.mode = after, l.line+1, 0
	}
}

// value reads a number as strtoull does with base 0: octal ends at an 8 or a 9, and a
// number that is too large becomes the largest.
func value(digits string) uint64 {
	if i := strings.IndexAny(digits, "89"); i >= 0 && digits[0] == '0' && !strings.ContainsAny(digits, "xX") {
		digits = digits[:i]
	}
	n, err := strconv.ParseUint(digits, 0, 64)
	if err != nil {
		return math.MaxUint64
	}
	return n
}
