package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Error lists what is wrong with a file.
type Error struct {
	File     string
	Problems []Problem // by line
}

// Problem is one mistake.
type Problem struct {
	Line    int    `json:"line"`
	Message string `json:"message"`
}

// maxProblems bounds an Error, for the file that is no configuration at all.
const maxProblems = 50

func (e *Error) Error() string {
	lines := make([]string, len(e.Problems))
	for i, p := range e.Problems {
		lines[i] = fmt.Sprintf("%s: line %d: %s", e.File, p.Line, p.Message)
	}
	return strings.Join(lines, "\n")
}

// A node is a value of the file. After scan, every single value is a string.
type node struct {
	path  path
	name  string // as the manual writes it, such as "cache.ttl"
	value any
}

// elements returns a list's elements, or else n itself.
func (n node) elements() []node {
	var list []node
	add := func(v any) { list = append(list, node{n.path.index(len(list)), n.name, v}) }
	switch values := n.value.(type) {
	case []any:
		for _, v := range values {
			add(v)
		}
	case []map[string]any:
		for _, v := range values {
			add(v)
		}
	default:
		return []node{n}
	}
	return list
}

// A setter stores a node where it belongs.
type setter func(node) error

// keys are the keys that a table may have.
type keys map[string]setter

type decoder struct {
	lines    map[path]int
	problems []Problem
	warnings []Problem
}

// line returns where p is, or else the nearest thing that holds it.
func (d *decoder) line(p path) int {
	for ; p != ""; p = p[:strings.LastIndexByte(string(p), '/')] {
		if line := d.lines[p]; line > 0 {
			return line
		}
	}
	return 1
}

func (d *decoder) reportf(p path, format string, args ...any) {
	d.problems = append(d.problems, Problem{d.line(p), fmt.Sprintf(format, args...)})
}

func (d *decoder) warnf(p path, format string, args ...any) {
	d.warnings = append(d.warnings, Problem{d.line(p), fmt.Sprintf(format, args...)})
}

// byLine sorts problems, and returns the first maxProblems.
func byLine(problems []Problem) []Problem {
	slices.SortStableFunc(problems, func(a, b Problem) int { return a.Line - b.Line })
	return problems[:min(len(problems), maxProblems)]
}

func (d *decoder) set(set setter, n node) {
	if err := set(n); err != nil {
		d.reportf(n.path, "%s: %v", n.name, err)
	}
}

func (d *decoder) table(known keys) setter {
	return func(n node) error {
		table, ok := n.value.(map[string]any)
		choices := strings.Join(slices.Sorted(maps.Keys(known)), ", ")
		if !ok {
			return fmt.Errorf("must be one table, with keys among %s", choices)
		}
		for _, key := range slices.Sorted(maps.Keys(table)) {
			child := node{n.path.key(key), strings.TrimPrefix(n.name+"."+key, "."), table[key]}
			switch set := known[key]; {
			case set != nil:
				d.set(set, child)
			case n.name == "":
				d.reportf(child.path, "unknown key %q: the sections are %s", key, choices)
			default:
				d.reportf(child.path, "unknown key %q: %s takes %s", child.name, n.name, choices)
			}
		}
		return nil
	}
}

// one stores a single value.
func one[T any](dst *T, parse func(string) (T, error)) setter {
	return func(n node) error {
		text, ok := n.value.(string)
		if !ok {
			return errors.New("takes one value, not a list or a table")
		}
		v, err := parse(strings.TrimSpace(text))
		if err == nil {
			*dst = v
		}
		return err
	}
}

// many stores a value or a list of them.
func many[T any](d *decoder, dst *[]T, parse func(string) (T, error)) setter {
	return func(n node) error {
		elements := n.elements()
		if len(elements) == 0 {
			return errors.New("the list is empty: give a value, or leave the key out")
		}
		*dst = make([]T, len(elements))
		for i, e := range elements {
			d.set(one(&(*dst)[i], parse), e)
		}
		return nil
	}
}

// suspect adds a warning to set for each value in which slip sees a likely mistake.
func (d *decoder) suspect(set setter, slip func(string) string) setter {
	return func(n node) error {
		for _, e := range n.elements() {
			text, _ := e.value.(string)
			if warning := slip(strings.TrimSpace(text)); warning != "" {
				d.warnf(e.path, "%s: %s", n.name, warning)
			}
		}
		return set(n)
	}
}
