package service

import (
	"fmt"
	"os"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/config"
	"github.com/saproxy/saproxy/mad"
)

// rulesFile is the file of --rules, read and checked.
type rulesFile struct {
	config.RuleSet
	path string
	text []byte
}

func (o Options) readRules() (rulesFile, error) {
	// Opening a FIFO would wait for a writer, and hold up every later reload.
	if info, err := os.Stat(o.Rules); err == nil && !info.Mode().IsRegular() {
		return rulesFile{}, fmt.Errorf("%s is not a regular file, so the rules cannot be read from it", o.Rules)
	}
	text, err := config.ReadFile(o.Rules)
	if err != nil {
		return rulesFile{}, err
	}
	if len(text) > mad.MaxDocument {
		return rulesFile{}, fmt.Errorf("%s has %d bytes, and nodes are sent %d at most", o.Rules, len(text), mad.MaxDocument)
	}
	set, err := config.ParseRules(o.Rules, text)
	return rulesFile{set, o.Rules, text}, err
}

// takeRules is readRules for rules that are about to apply, whose warnings belong in the log.
func (o Options) takeRules() ([]byte, Reloaded, error) {
	f, err := o.readRules()
	if err != nil {
		return nil, Reloaded{}, err
	}
	for _, w := range f.doubts() {
		o.Log.Warn("doubtful rule", "file", f.path, "line", w.Line, "problem", w.Message)
	}
	return f.text, f.result(), nil
}

func (f rulesFile) doubts() []config.Problem { return append(f.Warnings(), f.Unreachable()...) }

func (f rulesFile) result() Reloaded {
	r := Reloaded{File: f.path, Rules: len(f.RuleList), Warnings: []string{}}
	if len(f.text) > 0 {
		r.Digest = config.ShortDigest(mad.DigestOf(f.text))
	}
	for _, w := range f.doubts() {
		r.Warnings = append(r.Warnings, f.at(w.Line, w.Message))
	}
	return r
}

func (f rulesFile) at(line int, message string) string {
	return fmt.Sprintf("%s:%d: %s", f.path, line, message)
}
