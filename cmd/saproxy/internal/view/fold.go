package view

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var number = regexp.MustCompile(`[0-9]{1,9}`)

// Fold writes names as Slurm and clush do, as in "gpu[01-16,20],login1". Of the numbers in
// a name it folds the one that gives the shortest text. The result is not escaped.
func Fold(names []string) string {
	const mostNumbers = 4
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	best := ""
	for nth := range mostNumbers {
		if text := foldAt(names, nth); best == "" || len(text) < len(best) {
			best = text
		}
	}
	return best
}

// foldAt folds the nth number of each name, or its last if it has fewer.
func foldAt(names []string, nth int) string {
	type pattern struct {
		before, after string
		numbered      bool
	}
	var numbers Groups[pattern]
	for _, name := range names {
		if found := number.FindAllStringIndex(name, nth+1); found != nil {
			at := found[len(found)-1]
			numbers.Add(pattern{name[:at[0]], name[at[1]:], true}, name[at[0]:at[1]])
		} else {
			numbers.Add(pattern{before: name}, "")
		}
	}
	var parts []string
	for _, p := range numbers.Keys {
		parts = append(parts, p.before+ranges(numbers.Of(p))+p.after)
	}
	return strings.Join(parts, ",")
}

// ranges writes distinct numbers, which may have leading zeros.
func ranges(numbers []string) string {
	if len(numbers) == 1 {
		return numbers[0]
	}
	slices.SortFunc(numbers, func(a, b string) int { return cmp.Or(len(a)-len(b), cmp.Compare(a, b)) })
	follows := func(a, b string) bool {
		n, _ := strconv.Atoi(a)
		return b == fmt.Sprintf("%0*d", len(a), n+1)
	}
	var parts []string
	for first, i := 0, 0; i < len(numbers); i++ {
		if i+1 < len(numbers) && follows(numbers[i], numbers[i+1]) {
			continue
		}
		part := numbers[first]
		if i > first {
			part += "-" + numbers[i]
		}
		parts, first = append(parts, part), i+1
	}
	return "[" + strings.Join(parts, ",") + "]"
}

// Groups collects the names of things that are alike. The zero value has none.
type Groups[Key comparable] struct {
	Keys  []Key // in the order of their first names
	names map[Key][]string
}

// Add puts a name into the group of key.
func (g *Groups[Key]) Add(key Key, name string) {
	if g.names == nil {
		g.names = map[Key][]string{}
	}
	if g.names[key] == nil {
		g.Keys = append(g.Keys, key)
	}
	g.names[key] = append(g.names[key], name)
}

// Of returns the names in the group of key.
func (g *Groups[Key]) Of(key Key) []string { return g.names[key] }
