// Package config reads the daemon's configuration file: strict TOML, all of it optional.
package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"os"
	"strings"
	"time"
	"unicode/utf16"

	"github.com/BurntSushi/toml"

	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy"
)

// DefaultPath is where the packages put the file.
const DefaultPath = "/etc/saproxy/saproxy.toml"

const maxFileSize = 1 << 20

// Config is all that the file can say.
type Config struct {
	Engine proxy.Config // its Policy is Rules, and its Agent is false only for AgentOff
	Agent  AgentMode
	Kernel bool   // answer the kernel's path lookups over netlink
	Group  string // who else may use the control socket: a name or a number
	MKey   uint64 // for steering
	Log    Log

	Rules     *policy.Rules
	RuleLines []int // where each rule starts in the file
}

// AgentMode says whether a port registers as the SA class.
type AgentMode string

// The agent's modes.
const (
	AgentAuto AgentMode = "auto" // off for umad ports of a host with an enabled SM service
	AgentOn   AgentMode = "on"
	AgentOff  AgentMode = "off"
)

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
		Log: Log{Format: LogText, Level: slog.LevelInfo}, Rules: new(policy.Rules),
	}
	c.Engine.Policy = c.Rules
	return c
}

// Load reads the file at path. If its content is wrong, the error is an *Error.
func Load(path string) (Config, error) {
	f, err := os.Open(path)
	if err != nil {
		return Config{}, fmt.Errorf("reading the configuration: %w", err)
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if err != nil {
		return Config{}, fmt.Errorf("reading the configuration: %w", err)
	}
	if len(text) > maxFileSize {
		return Config{}, fmt.Errorf("%s is over %d bytes, too long for a configuration", path, maxFileSize)
	}
	return Parse(path, text)
}

// Parse reads a configuration from text. Its error is an *Error, which names file.
func Parse(file string, text []byte) (Config, error) {
	source, lines := scan(decodeText(text))
	var tree map[string]any
	if _, err := toml.Decode(source, &tree); err != nil {
		return Config{}, &Error{File: file, Problems: []Problem{syntaxProblem(source, err)}}
	}
	c, d := Default(), decoder{lines: lines}
	d.table(c.keys(&d))(node{value: tree})
	if len(d.problems) > 0 {
		return Config{}, &Error{File: file, Problems: d.sorted()}
	}
	c.Engine.Agent, c.Engine.Policy = c.Agent != AgentOff, c.Rules
	return c, nil
}

// keys is the file's grammar.
func (c *Config) keys(d *decoder) keys {
	e := &c.Engine
	return keys{
		"cache": d.table(keys{
			"entries":          one(&e.Cache.Entries, between(1, math.MaxInt32)),
			"bytes":            one(&e.Cache.Bytes, parseSize),
			"ttl":              one(&e.Cache.TTL, duration(time.Millisecond, year)),
			"unsubscribed_ttl": one(&e.Cache.UnsubscribedTTL, duration(time.Millisecond, year)),
			"negative_ttl":     one(&e.Cache.NegativeTTL, duration(0, year)),
			"serve_stale":      one(&e.Cache.ServeStale, duration(0, year)),
		}),
		"replica": d.table(keys{
			"mode":               one(&e.Replica.Mode, oneOf(proxy.ReplicaAuto, proxy.ReplicaAlways, proxy.ReplicaOff)),
			"sweep":              one(&e.Replica.Sweep, duration(minPeriod, year)),
			"unsubscribed_sweep": one(&e.Replica.UnsubscribedSweep, duration(minPeriod, year)),
		}),
		"notices": d.table(keys{
			"heartbeat":     one(&e.Notices.Heartbeat, duration(minPeriod, year)),
			"reports":       one(&e.Notices.Reports, parseBool),
			"subscribe_all": one(&e.Notices.SubscribeAll, parseBool),
			"link_changes":  one(&e.Notices.LinkChanges, parseBool),
		}),
		"access": d.table(keys{
			"remote":       one(&e.Remote, parseBool),
			"group":        one(&c.Group, parseText),
			"api_override": one(&e.APIOverride, parseBool),
		}),
		"sa": d.table(keys{
			"timeout": one(&e.SA.Timeout, duration(time.Millisecond, time.Minute)),
			"retries": one(&e.SA.Retries, between(0, 100)),
			"window":  one(&e.SA.Window, between(1, 4096)),
			"queue":   one(&e.SA.Queue, between(1, 1<<20)),
		}),
		"agent":  d.table(keys{"mode": one(&c.Agent, oneOf(AgentAuto, AgentOn, AgentOff))}),
		"kernel": d.table(keys{"enabled": one(&c.Kernel, parseBool)}),
		"steer":  d.table(keys{"m_key": one(&c.MKey, parseMKey)}),
		"log": d.table(keys{
			"format": one(&c.Log.Format, oneOf(LogText, LogJSON)),
			"level":  one(&c.Log.Level, parseLevel),
		}),
		"rule": c.rules(d),
	}
}

const (
	// minPeriod keeps a slip such as "10ms" for "10m" from turning every node on the SA.
	minPeriod = 50 * time.Millisecond
	year      = 365 * 24 * time.Hour
)

// decodeText undoes what editors and web pages do: a BOM, UTF-16, line ends with CR, and
// no-break spaces.
func decodeText(b []byte) string {
	if little := bytes.HasPrefix(b, []byte("\xff\xfe")); little || bytes.HasPrefix(b, []byte("\xfe\xff")) {
		var units []uint16
		for ; len(b) >= 2; b = b[2:] {
			if little {
				units = append(units, uint16(b[1])<<8|uint16(b[0]))
			} else {
				units = append(units, uint16(b[0])<<8|uint16(b[1]))
			}
		}
		b = []byte(string(utf16.Decode(units)))
	}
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
