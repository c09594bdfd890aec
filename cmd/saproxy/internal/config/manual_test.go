package config

import (
	"os"
	"regexp"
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

	for name, text := range map[string]string{"saproxy.toml": packaged, "configuration.md": manual} {
		if diff := cmp.Diff(Default(), mustParse(t, text), allFields); diff != "" {
			t.Errorf("%s shows other defaults: %s", name, diff)
		}
		_, lines, _ := scan(text)
		for _, s := range new(Config).settings() {
			if lines[path("/"+strings.ReplaceAll(s.key, ".", "/"))] == 0 {
				t.Errorf("%s lacks %s", name, s.key)
			}
		}
	}
}
