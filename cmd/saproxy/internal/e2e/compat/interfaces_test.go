//go:build compat

package compat

import (
	"io"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/harness"
)

func TestGoAPI(t *testing.T) {
	const module = "github.com/saproxy/saproxy"
	if _, err := exec.LookPath("apidiff"); err != nil {
		harness.GiveUp(t, `apidiff is missing: "make compat" installs it`)
	}
	eachRelease(t, func(t *testing.T, released, current version) {
		api := filepath.Join(t.TempDir(), "api")
		run(t, released.tree, "apidiff", "-m", "-w", api, module)
		if report := run(t, current.tree, "apidiff", "-m", "-incompatible", api, module); report != "" {
			t.Errorf("incompatible changes:\n%s", report)
		}
	})
}

var (
	// flagLine matches a flag in a command's help, and the name of its value if it takes one.
	flagLine    = regexp.MustCompile(`(?m)^ +(?:(-\w), )?(--[\w-]+)( \S+)?  `)
	commandList = regexp.MustCompile(`(?s)\nAvailable Commands:\n(.*?)\n\n`)
)

func TestCommandsAndFlags(t *testing.T) {
	keepsAll(t, 150, func(t *testing.T, v version) set {
		found := set{}
		var visit func(command string)
		visit = func(command string) {
			found[command] = true
			help := v.saproxy(t, append(strings.Fields(command)[1:], "--help")...)
			for _, m := range flagLine.FindAllStringSubmatch(help, -1) {
				value := ""
				if m[3] != "" {
					value = " VALUE"
				}
				found[command+" "+m[2]+value] = true
				if m[1] != "" {
					found[command+" "+m[1]+" for "+m[2]] = true
				}
			}
			if m := commandList.FindStringSubmatch(help); m != nil {
				for line := range strings.Lines(m[1]) {
					visit(command + " " + strings.Fields(line)[0])
				}
			}
		}
		visit("saproxy")
		return found
	})
}

// The error for an unknown key lists the known ones.
func TestConfigKeys(t *testing.T) {
	known := regexp.MustCompile(`unknown key .*(?:are|takes) (.*)`)
	keepsAll(t, 45, func(t *testing.T, v version) set {
		keysBeside := func(text string) []string {
			check := exec.Command(v.binary, "policy", "check", "/dev/stdin")
			check.Stdin = strings.NewReader(text + "\nunknown = 1")
			out, _ := check.CombinedOutput()
			m := known.FindSubmatch(out)
			if m == nil {
				t.Fatalf("%q: %s", text, out)
			}
			return strings.Split(string(m[1]), ", ")
		}
		tables := []string{"[[rule]]", "[[rule]]\n[rule.match]"}
		for _, section := range keysBeside("") {
			if section != "rule" {
				tables = append(tables, "["+section+"]")
			}
		}
		found := set{}
		for _, table := range tables {
			for _, key := range keysBeside(table) {
				found[strings.ReplaceAll(table, "\n", " ")+" "+key] = true
			}
		}
		return found
	})
}

func TestMetrics(t *testing.T) {
	series := regexp.MustCompile(`(?m)^(?:# TYPE saproxy_.*|saproxy_\w+(?:\{.*\})?)`)
	// Of the labels, only these have values that may come and go.
	varying := regexp.MustCompile(`(version|le)=".*?"`)
	keepsAll(t, 70, func(t *testing.T, v version) set {
		daemon := v.startDaemon(t, "--metrics", "127.0.0.1:0")
		defer daemon.Stop(t)
		url := regexp.MustCompile(`http://127\.0\.0\.1:\d+/metrics`)
		daemon.Await(t, "the metrics' address", func() bool { return url.MatchString(daemon.Output()) })
		response, err := http.Get(url.FindString(daemon.Output()))
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		page, _ := io.ReadAll(response.Body)
		found := set{}
		for _, name := range series.FindAllString(string(page), -1) {
			found[varying.ReplaceAllString(name, "$1")] = true
		}
		return found
	})
}

// TestJSONOutput does not see a field that is left out while empty, so this looks in the source.
func TestJSONFieldNames(t *testing.T) {
	tag := regexp.MustCompile("`json:\"(\\w+)")
	keepsAll(t, 100, func(t *testing.T, v version) set {
		found := set{}
		for _, name := range v.files(t, ".go") {
			if !strings.HasSuffix(name, "_test.go") {
				for _, m := range tag.FindAllStringSubmatch(readFile(t, name), -1) {
					found["the field "+m[1]] = true
				}
			}
		}
		return found
	})
}

// files returns the files of v's tree whose extension starts with ext.
func (v version) files(t *testing.T, ext string) (names []string) {
	err := filepath.WalkDir(v.tree, func(name string, _ fs.DirEntry, err error) error {
		if strings.HasPrefix(filepath.Ext(name), ext) {
			names = append(names, name)
		}
		return err
	})
	if err != nil || len(names) == 0 {
		t.Fatalf("looking for %s files in %s: %v", ext, v.tree, err)
	}
	return names
}

func readFile(t *testing.T, name string) string {
	text, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}
