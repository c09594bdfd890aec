package smview

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Engine is an SM's routing engines, as in OpenSM's routing_engine option. An empty one is the
// SM's default, which is minhop, or NVIDIA's ar_updn.
type Engine string

const separators = ", \t"

type engineKind int

const (
	unknownEngine engineKind = iota
	plain
	plainNVIDIA // taken to be like the engine that it extends
	slPerPair
)

var engines = map[string]engineKind{
	"minhop": plain, "updn": plain, "dnup": plain, "file": plain, "ftree": plain, "dor": plain, "sssp": plain, "no_fallback": plain,
	"ar_minhop": plainNVIDIA, "ar_updn": plainNVIDIA, "ar_ftree": plainNVIDIA, "pqft": plainNVIDIA,
	"lash": slPerPair, "torus-2QoS": slPerPair, "dfsssp": slPerPair, "nue": slPerPair, "ar_torus": slPerPair,
}

// EngineNames lists the engines of which it is known whether they give each pair an SL.
func EngineNames() []string { return slices.Sorted(maps.Keys(engines)) }

// ParseEngine takes only those, as any other name could give no coverage.
func ParseEngine(text string) (Engine, error) {
	if e := Engine(text); e.Known() && (text == "" || strings.Trim(text, separators) != "") {
		return e, nil
	}
	return "", fmt.Errorf("%q is not among the engines that are known: %s", text, strings.Join(EngineNames(), ", "))
}

func (e Engine) has(kind engineKind) bool {
	for name := range strings.FieldsFuncSeq(string(e), func(r rune) bool { return strings.ContainsRune(separators, r) }) {
		if engines[name] == kind {
			return true
		}
	}
	return false
}

// SLPerPair reports whether one of the engines gives each pair of ports an SL of its own.
func (e Engine) SLPerPair() bool { return e.has(slPerPair) }

// Known reports whether that is known of all of them.
func (e Engine) Known() bool { return !e.has(unknownEngine) }

// Upstream reports whether all are upstream OpenSM's own, and give no SL per pair.
func (e Engine) Upstream() bool { return e.Known() && !e.SLPerPair() && !e.has(plainNVIDIA) }
