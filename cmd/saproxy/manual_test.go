package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/config"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
)

// A sample is a fenced block of the manual.
type sample struct {
	file     string
	line     int
	language string
	text     string
}

func (s sample) String() string { return fmt.Sprintf("%s:%d", s.file, s.line) }

// readFiles returns the contents of the files that match, by name.
func readFiles(t *testing.T, patterns ...string) map[string]string {
	files := map[string]string{}
	for _, pattern := range patterns {
		names, _ := filepath.Glob(pattern)
		for _, name := range names {
			text, err := os.ReadFile(name)
			if err != nil {
				t.Fatal(err)
			}
			files[name] = string(text)
		}
	}
	return files
}

// manualSamples returns the blocks in these languages, and moves to the top of the tree.
func manualSamples(t *testing.T, languages ...string) (samples []sample) {
	t.Chdir("../..")
	fence := regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```$")
	for name, text := range readFiles(t, "README.md", "docs/*.md") {
		for _, m := range fence.FindAllStringSubmatchIndex(text, -1) {
			if language := text[m[2]:m[3]]; slices.Contains(languages, language) {
				samples = append(samples, sample{name, 1 + strings.Count(text[:m[0]], "\n"), language, text[m[4]:m[5]]})
			}
		}
	}
	if len(samples) == 0 {
		t.Fatalf("the manual has no samples in %q", languages)
	}
	slices.SortStableFunc(samples, func(a, b sample) int { return strings.Compare(a.file, b.file) })
	return samples
}

func TestManualConfigurationsLoad(t *testing.T) {
	samples := manualSamples(t, "toml")
	for name, text := range readFiles(t, "docs/deploy/*.toml") {
		samples = append(samples, sample{file: name, text: text})
	}
	for _, s := range samples {
		if cfg, err := config.Parse(s.String(), []byte(s.text)); err != nil {
			t.Error(err)
		} else if dead := cfg.Rules.Unreachable(); len(dead) > 0 {
			t.Errorf("%v: %+v", s, dead)
		} else if slips := cfg.Warnings(); len(slips) > 0 {
			t.Errorf("%v: %+v", s, slips)
		}
	}
}

// Each sample of the API's page is a whole program, which is built as a reader would: in a module of its own.
func TestManualGoSamplesRun(t *testing.T) {
	samples, module := manualSamples(t, "go"), t.TempDir()
	clone, _ := os.Getwd()
	inModule := func(args ...string) string {
		cmd := exec.Command("go", args...)
		cmd.Dir, cmd.Env = module, append(os.Environ(), "GOPROXY=off", "GOWORK=off")
		out, err := cmd.Output()
		if failed, ok := errors.AsType[*exec.ExitError](err); ok {
			t.Fatalf("go %q: %s", args, failed.Stderr)
		}
		return string(out)
	}
	write := func(name, text string) {
		if err := os.WriteFile(filepath.Join(module, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	inModule("mod", "init", "example.org/lookup")
	inModule("mod", "edit", "-replace", "github.com/saproxy/saproxy="+clone)
	write("go.sum", readFiles(t, "go.sum")["go.sum"]) // which spares the network
	for _, s := range slices.DeleteFunc(samples, func(s sample) bool { return s.file != "docs/api.md" }) {
		write("main.go", s.text)
		want := ""
		for _, m := range regexp.MustCompile(`// Prints: (.*\n)`).FindAllStringSubmatch(s.text, -1) {
			want += m[1]
		}
		if got := inModule("run", "-mod=mod", "."); got != want || want == "" {
			t.Errorf("%v prints %q, and says that it prints %q", s, got, want)
		}
	}
}

// An invocation is a command line of saproxy in a sample.
type invocation struct {
	args   []string
	output string // that the sample shows
}

var (
	shellWord = regexp.MustCompile(`#.*|[0-9]?[<>]+&?\s*[^\s;|]+|[|&;()]+|(?:"[^"]*"|'[^']*'|[^\s|&;()<>"'])+`)
	// runsNext matches the words that may come before a command.
	runsNext = regexp.MustCompile(`^(sudo|env|exec|time|timeout|srun|mpirun|go|run|if|then|do|!|-.*|[0-9]+|\w+=.*)$`)
)

func (s sample) invocations() (found []invocation) {
	text := strings.ReplaceAll(s.text, "\\\n", " ")
	commands := strings.Split(text, "\n")
	if prompt := regexp.MustCompile(`(?m)^ *[\w-]*\$ `); prompt.MatchString(text) {
		commands = prompt.Split(text, -1)[1:]
	} else if s.language == "console" {
		commands = regexp.MustCompile(`(?m)^# `).Split(text, -1)[1:]
	}
	for _, command := range commands {
		line, output, _ := strings.Cut(command, "\n")
		atStart, within := true, false
		for _, word := range shellWord.FindAllString(line, -1) {
			switch {
			case strings.ContainsAny(word[:1], "#|&;()"):
				atStart, within = true, false
			case strings.ContainsAny(strings.TrimLeft(word, "12")+" ", "<>") && !strings.ContainsAny(word, `"'`):
			case within:
				last := &found[len(found)-1]
				last.args = append(last.args, strings.NewReplacer(`"`, "", "'", "").Replace(word))
			case atStart && filepath.Base(word) == "saproxy" && !strings.Contains(word, "="):
				found, within = append(found, invocation{[]string{}, output}), true
			default:
				atStart = atStart && runsNext.MatchString(word)
			}
		}
	}
	return found
}

// resolve checks a command line as running it would, and returns its command.
func resolve(args []string) (*cobra.Command, error) {
	root := newRootCommand()
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	cmd, rest, err := root.Find(args)
	if err != nil {
		return nil, err
	}
	cmd.InitDefaultHelpFlag()
	cmd.InitDefaultVersionFlag()
	if err := cmd.ParseFlags(rest); err != nil || cmd.Flags().Changed("help") || cmd.Flags().Changed("version") {
		return cmd, err
	}
	if !cmd.Runnable() {
		return nil, fmt.Errorf("%q needs one of its subcommands", cmd.CommandPath())
	}
	return cmd, errors.Join(cmd.ValidateArgs(cmd.Flags().Args()), cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
}

// runsOnSim reports whether a command line ends by itself, and needs only a daemon on sim.
func runsOnSim(cmd *cobra.Command, args []string) bool {
	top := strings.Fields(cmd.CommandPath() + " help")[1]
	if !slices.Contains([]string{"status", "cache", "verify", "flush", "preload", "reload", "query", "policy", "version", "completion", "help"}, top) {
		return false
	}
	if top == "policy" { // needs its file
		return slices.ContainsFunc(args, func(a string) bool { return strings.HasPrefix(a, "docs/") })
	}
	flags := cmd.Flags()
	onSim := flags.Changed("port") && flags.Lookup("port").Value.String() == "sim"
	return !flags.Changed("watch") && !flags.Changed("control") && (onSim || !flags.Changed("port") && !flags.Changed("direct")) &&
		!strings.Contains(strings.Join(args, ""), "$")
}

// runInProcess runs a command line, and returns its output and exit status.
func runInProcess(ctx context.Context, args ...string) (string, int) {
	var out strings.Builder
	root := newRootCommand()
	root.SetContext(ctx)
	root.SetArgs(args)
	root.SetOut(&out)
	root.SetErr(&out)
	status := execute(root, &out)
	return out.String(), status
}

// startSimDaemon runs a daemon on the embedded fabric, where commands find it by default.
func startSimDaemon(t *testing.T, configuration string) {
	dir, err := os.MkdirTemp("", "saproxy") // a socket's path must be short
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	file, socket := filepath.Join(dir, "saproxy.toml"), filepath.Join(dir, "control")
	if err := os.WriteFile(file, []byte(configuration), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv(control.SocketEnv, socket)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		if out, status := runInProcess(t.Context(), "run", "--port=sim", "--config", file, "--control", socket, "--log-level=error"); status != 0 {
			t.Errorf("the daemon ended with status %d: %s", status, out)
		}
	}()
	t.Cleanup(func() { <-ended })
	for {
		if s, err := (control.Client{Path: socket}).Status(t.Context()); err == nil && len(s.Ports) > 0 && s.Ports[0].LID != 0 {
			return
		}
		select {
		case <-ended:
			t.FailNow()
		case <-time.After(5 * time.Millisecond):
		}
	}
}

func TestManualCommandLines(t *testing.T) {
	samples, ran := manualSamples(t, "sh", "bash", "shell", "console", ""), 0
	startSimDaemon(t, "[access]\napi_override = true")
	site := strings.NewReplacer(config.DefaultPath, "docs/deploy/saproxy.toml", "$SLURM_JOB_NUM_NODES", "16")
	for _, s := range samples {
		for _, c := range s.invocations() {
			for i, arg := range c.args {
				c.args[i] = site.Replace(arg)
			}
			cmd, err := resolve(c.args)
			if err != nil {
				t.Errorf("%v: saproxy %q: %v", s, c.args, err)
			}
			if err != nil || !runsOnSim(cmd, c.args) {
				continue
			}
			ran++
			out, status := runInProcess(t.Context(), c.args...)
			// Other pages show other fabrics, and figures that vary.
			exact := s.file == "docs/configuration.md" || c.args[0] == "query" && s.file == "docs/operating.md"
			if status != 0 && (exact || !strings.Contains(out, "no such record") && !strings.Contains(out, "not an IPoIB neighbour")) {
				t.Errorf("%v: saproxy %q: status %d: %s", s, c.args, status, out)
			} else if diff := cmp.Diff(c.output, out); exact && c.output != "" && diff != "" {
				t.Errorf("%v: saproxy %q prints something else:\n%s", s, c.args, diff)
			}
		}
	}
	if ran < 5 {
		t.Errorf("only %d command lines ran", ran)
	}
}

func TestManualLinks(t *testing.T) {
	t.Chdir("../..")
	pages := readFiles(t, "README.md", "docs/*.md")
	link, heading := regexp.MustCompile(`\]\(([^):#]*)#?([^):]*)\)`), regexp.MustCompile(`(?m)^#+ (.*)`)
	punctuation := regexp.MustCompile(`[^\w -]`)
	for name, text := range pages {
		for _, m := range link.FindAllStringSubmatch(text, -1) {
			file, anchor := filepath.Join(filepath.Dir(name), m[1]), m[2]
			if m[1] == "" {
				file = name
			}
			page, inManual := pages[file]
			_, err := os.Stat(file)
			if err != nil || inManual && anchor != "" && !slices.ContainsFunc(heading.FindAllStringSubmatch(page, -1), func(h []string) bool {
				return strings.ReplaceAll(strings.ToLower(punctuation.ReplaceAllString(h[1], "")), " ", "-") == anchor
			}) {
				t.Errorf("%s: the link %s leads nowhere", name, m[0])
			}
		}
	}
}
