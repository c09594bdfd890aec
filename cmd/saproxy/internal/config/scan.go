package config

import (
	"strconv"
	"strings"
)

// A path names a place in the file, as in "/rule/2/match/pkey/0".
type path string

func (p path) key(k string) path { return p + "/" + path(k) }
func (p path) index(i int) path  { return p.key(strconv.Itoa(i)) }

// maxPath bounds a path's length, and so its depth. The grammar's longest has 40 bytes.
// Both scan and the TOML library take memory for the whole path of every key and part of one.
const maxPath = 128

// scan supplies the two things that the TOML library lacks. It finds the line of every
// key and list element. And it puts quotes around bare values, because operators write
// 64-bit ServiceIDs, 0XFFFF and GUIDs that are no TOML integers. Lines stay where they
// are, and whatever scan cannot follow is left for the library to refuse.
//
// If tooDeep is not 0, it is the line of a path over maxPath, and scan stopped there.
func scan(text string) (quoted string, lines map[path]int, tooDeep int) {
	s := scanner{rest: text, line: 1, lines: map[path]int{}, tables: map[path]int{}}
	var table path
	for s.skip(" \t\n"); s.rest != ""; s.skip(" \t\n") {
		switch {
		case s.accept("[["):
			table = s.key("", true)
			s.accept("]]")
		case s.accept("["):
			table = s.key("", false)
			s.accept("]")
		case !s.pair(table):
			s.copy(len(s.rest))
		}
	}
	return s.out.String(), s.lines, s.tooDeep
}

type scanner struct {
	rest    string
	out     strings.Builder
	line    int
	lines   map[path]int
	tables  map[path]int // how many each [[array]] has so far
	tooDeep int
}

func (s *scanner) copy(n int) string {
	text := s.rest[:n]
	s.rest = s.rest[n:]
	s.out.WriteString(text)
	s.line += strings.Count(text, "\n")
	return text
}

func (s *scanner) accept(token string) bool {
	ok := strings.HasPrefix(s.rest, token)
	if ok {
		s.copy(len(token))
	}
	return ok
}

// until returns the length of the text before the first of chars.
func (s *scanner) until(chars string) int {
	if n := strings.IndexAny(s.rest, chars); n >= 0 {
		return n
	}
	return len(s.rest)
}

// skip passes chars and comments. A comment is dropped, so it may be in any encoding.
func (s *scanner) skip(chars string) {
	for {
		s.copy(len(s.rest) - len(strings.TrimLeft(s.rest, chars)))
		if !strings.HasPrefix(s.rest, "#") {
			return
		}
		s.rest = s.rest[s.until("\n"):]
	}
}

func (s *scanner) mark(p path) {
	if len(p) > maxPath {
		s.tooDeep, s.rest = s.line, ""
	} else if s.lines[p] == 0 {
		s.lines[p] = s.line
	}
}

// key passes a dotted key below p. With adds, it starts a new table of an array.
func (s *scanner) key(p path, adds bool) path {
	for {
		s.skip(" \t")
		name, ok := s.quoted()
		if !ok {
			name = s.copy(s.until(" \t\n.=[]{},#"))
		}
		p = p.key(name)
		s.mark(p)
		s.skip(" \t")
		more := s.accept(".")
		if adds && !more {
			s.tables[p]++
		}
		if n := s.tables[p]; n > 0 {
			p = p.index(n - 1)
			s.mark(p)
		}
		if !more {
			return p
		}
	}
}

// quoted passes a string if one starts here, and returns it with its escapes.
func (s *scanner) quoted() (string, bool) {
	for _, quote := range []string{`"""`, `'''`, `"`, `'`} {
		if !s.accept(quote) {
			continue
		}
		n := 0
		for n < len(s.rest) && !strings.HasPrefix(s.rest[n:], quote) {
			if s.rest[n] == '\\' && quote[0] == '"' {
				n++
			}
			n++
		}
		text := s.copy(min(n, len(s.rest)))
		s.accept(quote)
		for len(quote) > 1 && s.accept(quote[:1]) { // a long string may end in quotes of its own
		}
		return text, true
	}
	return "", false
}

func (s *scanner) pair(table path) bool {
	p := s.key(table, false)
	return s.accept("=") && s.value(p)
}

func (s *scanner) value(p path) bool {
	s.skip(" \t")
	s.mark(p)
	switch {
	case s.accept("["):
		return s.list("]", func(i int) bool { return s.value(p.index(i)) })
	case s.accept("{"):
		return s.list("}", func(int) bool { return s.pair(p) })
	}
	if _, ok := s.quoted(); ok {
		return true
	}
	bare := strings.TrimRight(s.rest[:s.until("\n,=[]{}#\"'\\")], " \t")
	if bare == "" {
		return false
	}
	s.rest = s.rest[len(bare):]
	s.out.WriteString(`"` + bare + `"`)
	return true
}

func (s *scanner) list(end string, element func(int) bool) bool {
	for i := 0; ; i++ {
		if s.skip(" \t\n,"); s.accept(end) {
			return true
		}
		if !element(i) {
			return false
		}
	}
}
