//go:build compat

package compat

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// leaves calls visit with the place and the value of each scalar in a stream of JSON values.
func leaves(t *testing.T, stream string, visit func(place string, value any)) {
	var walk func(place string, value any)
	walk = func(place string, value any) {
		switch value := value.(type) {
		case map[string]any:
			for key, v := range value {
				walk(place+"."+key, v)
			}
		case []any:
			for i, v := range value {
				walk(fmt.Sprintf("%s[%d]", place, i), v)
			}
		default:
			visit(place, value)
		}
	}
	for i, decoder := 0, json.NewDecoder(strings.NewReader(stream)); decoder.More(); i++ {
		var value any
		if err := decoder.Decode(&value); err != nil {
			t.Fatalf("%v in %.200q", err, stream)
		}
		walk(fmt.Sprintf("[%d]", i), value)
	}
}

func TestJSONOutput(t *testing.T) {
	const capture, rules = " cmd/saproxy/internal/inspect/testdata/daemon.pcapng", " cmd/saproxy/internal/config/testdata/first-release.toml"
	index := regexp.MustCompile(`\[\d+\]`)
	keepsAll(t, 200, func(t *testing.T, v version) set {
		defer v.startDaemon(t).Stop(t)
		found := set{}
		for _, command := range []string{
			"version", "query path 5", "query node 5", "preload", "cache", "status", "reload", "flush",
			"policy check" + rules, "policy explain --client ipoib" + rules, "dump" + capture, "dump --summary" + capture,
			"demo --nodes 8 --ranks 1", "bench --port sim --duration 20ms --rounds 1 --peers 4 --shape rdma_cm",
		} {
			leaves(t, v.saproxy(t, strings.Fields(command+" --json")...), func(place string, value any) {
				found[fmt.Sprintf("%s as a %T in %q", index.ReplaceAllString(place, "[]"), value, command)] = true
			})
		}
		return found
	})
}

func TestStoredCapturesReadTheSame(t *testing.T) {
	eachRelease(t, func(t *testing.T, released, current version) {
		recorded := filepath.Join(t.TempDir(), "recorded.pcapng")
		daemon := released.startDaemon(t, "--capture", recorded)
		released.saproxy(t, "preload")
		daemon.Stop(t)
		for _, file := range append(released.files(t, ".pcap"), recorded) {
			keeps(t, released, current, 50, func(t *testing.T, v version) set {
				found := set{}
				leaves(t, v.saproxy(t, "dump", "--json", file), func(place string, value any) {
					found[fmt.Sprintf("%s = %v in %s", place, value, filepath.Base(file))] = true
				})
				return found
			})
		}
	})
}

// configs returns the configurations that v ships, and those in its manual.
func (v version) configs(t *testing.T) (texts []string) {
	for _, file := range v.files(t, ".toml") {
		text := readFile(t, file)
		texts = append(texts, text, regexp.MustCompile(`(?m)^#(\w+ = )`).ReplaceAllString(text, "$1"))
	}
	for _, page := range v.files(t, ".md") {
		for _, m := range regexp.MustCompile("(?s)```toml\n(.*?)```").FindAllStringSubmatch(readFile(t, page), -1) {
			texts = append(texts, m[1])
		}
	}
	return texts
}

func TestStoredConfigsLoad(t *testing.T) {
	eachRelease(t, func(t *testing.T, released, current version) {
		file := filepath.Join(t.TempDir(), "saproxy.toml")
		for _, text := range released.configs(t) {
			if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
			keeps(t, released, current, 2, func(t *testing.T, v version) set {
				found := set{}
				leaves(t, v.saproxy(t, "policy", "check", "--json", file), func(place string, value any) {
					found[fmt.Sprintf("%s = %v for %.60q", place, value, text)] = true
				})
				return found
			})
		}
	})
}
