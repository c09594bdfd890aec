package policy

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

// OnHost returns the rules as they apply on the host with the given name. Until then, a rule
// with Match.Hosts matches nothing. Globs are matched here, once, so they cost a query no time.
func (r *Rules) OnHost(name string) *Rules {
	list := slices.Clone(r.list)
	for i := range list {
		list[i].conditions = slices.Clone(list[i].conditions)
		if c := list[i].on(fieldHost); c != nil {
			c.host, c.onHost = name, matchesHost(c.names, name)
		}
	}
	return &Rules{list}
}

// AppliesOn reports whether m can match on the host with the given name.
func (m *Match) AppliesOn(host string) bool { return len(m.Hosts) == 0 || matchesHost(m.Hosts, host) }

// matchesHost tries a name with its domain and without, since sites set it either way.
func matchesHost(globs []string, name string) bool {
	short, _, _ := strings.Cut(name, ".")
	return name != "" && slices.ContainsFunc(globs, func(glob string) bool { return matchGlob(glob, name) || matchGlob(glob, short) })
}

func matchGlob(glob, name string) bool {
	matched, _ := path.Match(goGlob(glob), strings.ToLower(name)) // checkGlob has seen it
	return matched
}

// goGlob turns a shell's glob into one for path.Match that ignores case.
func goGlob(glob string) string { return strings.ReplaceAll(strings.ToLower(glob), "[!", "[^") }

func checkGlob(glob string) error {
	if _, err := path.Match(goGlob(glob), ""); err != nil || glob == "" {
		return fmt.Errorf(`the host %q is neither a name nor a glob such as "gpu0*" or "gpu0[1-4]"`, glob)
	}
	return nil
}

// includesHosts reports whether the globs surely match every host that another one does.
func includesHosts(globs []string, other string) bool {
	const special = `*?[\`
	if !strings.ContainsAny(other, special) {
		return matchesHost(globs, other)
	}
	return slices.ContainsFunc(globs, func(glob string) bool {
		prefix, open := strings.CutSuffix(goGlob(glob), "*")
		return strings.EqualFold(glob, other) || open && !strings.ContainsAny(prefix, special) && strings.HasPrefix(goGlob(other), prefix)
	})
}
