// Package config reads the daemon's configuration file: strict TOML, all of it optional.
package config

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/BurntSushi/toml"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/saproxy/saproxy/proxy"
)

// DefaultPath is where the packages put the file.
const DefaultPath = "/etc/saproxy/saproxy.toml"

const maxFileSize = 1 << 20

// Config is all that the file can say.
type Config struct {
	Engine  proxy.Config // its Policy is Rules, and its Agent is false only for AgentOff
	Agent   AgentMode
	Kernel  bool   // answer the kernel's path lookups over netlink
	Group   string // who else may use the control socket: a name or a number
	Steer   bool   // make each port name itself as the SM
	MKey    uint64 // for steering
	Metrics string // the address on which to serve them; empty is none
	Log     Log
	Master  Master // from which the daemon makes Engine.Master

	RuleSet
}

// AgentMode says whether a port registers as the SA class.
type AgentMode string

// The agent's modes.
const (
	AgentAuto AgentMode = "auto" // off for umad ports of a host with an enabled SM service
	AgentOn   AgentMode = "on"
	AgentOff  AgentMode = "off"
)

// Master says whose word on the fabric the node takes.
type Master struct {
	PublicKeys KeyFiles              // none means no master
	Addresses  []proxy.MasterAddress // none means the SM's port
	Ports      []string              // those that follow it; none means all
	TTL        time.Duration
}

// Log configures the daemon's log.
type Log struct {
	Format LogFormat
	Level  slog.Level
}

// LogFormat is LogText or LogJSON.
type LogFormat string

// The log's formats.
const (
	LogText LogFormat = "text"
	LogJSON LogFormat = "json"
)

// Default returns the configuration of a daemon that has no file.
func Default() Config {
	c := Config{
		Engine: proxy.DefaultConfig(), Agent: AgentAuto, Kernel: true,
		Log: Log{Format: LogText, Level: slog.LevelInfo}, Master: Master{TTL: proxy.DefaultMasterTTL}, RuleSet: noRules(),
	}
	c.Engine.Policy = c.Rules
	return c
}

// Load reads the file at path. If its content is wrong, the error is an *Error.
func Load(path string) (Config, error) {
	text, err := ReadFile(path)
	if err != nil {
		return Config{}, err
	}
	return Parse(path, text)
}

// LoadChecked is Load with a further check of some keys, such as "access.group", whose
// failures are reported at those keys' lines.
func LoadChecked(file string, checks map[string]func(*Config) error) (Config, error) {
	text, err := ReadFile(file)
	if err != nil {
		return Config{}, err
	}
	c, err := Parse(file, text)
	if err != nil {
		return Config{}, err
	}
	var d decoder
	_, d.lines, _ = scan(decodeText(text))
	for key, check := range checks {
		if err := check(&c); err != nil {
			section, name, _ := strings.Cut(key, ".")
			d.reportf(path("").key(section).key(name), "%s: %v", key, err)
		}
	}
	if len(d.problems) > 0 {
		return Config{}, &Error{File: file, Problems: byLine(d.problems)}
	}
	for _, key := range c.Master.PublicKeys {
		if !filepath.IsAbs(key) {
			d.warnf(path("").key("master").key("public_key"), "master.public_key: %s was found from this directory, and systemd starts the daemon in /: give its whole path", key)
		}
	}
	c.slips = append(c.slips, d.warnings...)
	return c, nil
}

// ReadFile returns the text of a configuration or of rules, unless it is too long to be one.
func ReadFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("reading the configuration: %w", err)
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if err != nil {
		return nil, fmt.Errorf("reading the configuration: %w", err)
	}
	if len(text) > maxFileSize {
		return nil, fmt.Errorf("%s is over %d bytes, too long for a configuration", path, maxFileSize)
	}
	return text, nil
}

// Parse reads a configuration from text. Its error is an *Error, which names file.
func Parse(file string, text []byte) (Config, error) {
	c := Default()
	if err := decode(file, text, c.grammar); err != nil {
		return Config{}, err
	}
	c.Engine.Agent, c.Engine.Policy = c.Agent != AgentOff, c.Rules
	return c, nil
}

// decode hands each of the text's keys to its setter in the grammar.
func decode(file string, text []byte, grammar func(*decoder) keys) error {
	source, lines, tooDeep := scan(decodeText(text))
	if tooDeep > 0 {
		return &Error{File: file, Problems: []Problem{{tooDeep, "this key is far longer, or nested far deeper, than any that saproxy has"}}}
	}
	var tree map[string]any
	if _, err := toml.Decode(source, &tree); err != nil {
		return &Error{File: file, Problems: []Problem{syntaxProblem(source, err)}}
	}
	d := decoder{lines: lines}
	d.table(grammar(&d))(node{value: tree})
	if len(d.problems) > 0 {
		return &Error{File: file, Problems: byLine(d.problems)}
	}
	return nil
}

// decodeText undoes what editors and web pages do: a BOM, UTF-16, line ends with CR, and
// no-break spaces.
func decodeText(b []byte) string {
	b, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), b) // which replaces what it cannot decode
	return strings.NewReplacer("\ufeff", "", "\r\n", "\n", "\r", "\n", "\u00a0", " ").Replace(string(b))
}

func syntaxProblem(source string, err error) Problem {
	if pe, ok := errors.AsType[toml.ParseError](err); ok {
		line := pe.Position.Line
		if start := pe.Position.Start; start >= 0 && start < len(source) {
			// The library counts a line's end as part of the next line.
			line = min(line, 1+strings.Count(source[:start], "\n"))
		}
		return Problem{Line: max(1, line), Message: pe.Message}
	}
	return Problem{Line: 1, Message: err.Error()}
}
