package config

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// Both the packaged file and the manual's table have every key, with its real default.
func TestEveryKeyIsDocumentedWithItsDefault(t *testing.T) {
	read := func(name string) string {
		text, err := os.ReadFile("../../../../docs/" + name)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	packaged := regexp.MustCompile(`(?m)^#(\w+ = )`).ReplaceAllString(read("deploy/saproxy.toml"), "$1")
	manual := ""
	for _, row := range regexp.MustCompile("(?m)^\\| `(\\w+\\.\\w+)` \\| `(.*?)` \\|").FindAllStringSubmatch(read("configuration.md"), -1) {
		manual += row[1] + " = " + row[2] + "\n"
	}

	// The error for an unknown key lists the known ones.
	var all []path
	for section := range new(Config).keys(new(decoder)) {
		if _, err := Parse("f", []byte(section+".unknown = 1")); section != "rule" {
			_, list, _ := strings.Cut(err.Error(), " takes ")
			for key := range strings.SplitSeq(list, ", ") {
				all = append(all, path("").key(section).key(key))
			}
		}
	}
	slices.Sort(all)
	for name, text := range map[string]string{"saproxy.toml": packaged, "configuration.md": manual} {
		if diff := cmp.Diff(Default(), mustParse(t, text), allFields); diff != "" {
			t.Errorf("%s shows other defaults: %s", name, diff)
		}
		_, lines := scan(text)
		for _, key := range all {
			if lines[key] == 0 {
				t.Errorf("%s lacks %s", name, key)
			}
		}
	}
}
