package daemon

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/config"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
)

// Source is where the configuration comes from.
type Source struct {
	Path     string
	Optional bool // a missing file means the defaults
}

// File returns the file's path, or nothing while there is no file to read.
func (s Source) File() string {
	if s.Optional {
		if _, err := os.Lstat(s.Path); errors.Is(err, fs.ErrNotExist) {
			return ""
		}
	}
	return s.Path
}

// Load reads the configuration.
func (s Source) Load() (config.Config, error) {
	if file := s.File(); file != "" {
		return config.Load(file)
	}
	return config.Default(), nil
}

// LoadAndCheck is config.Load that also opens all that the file names, as a starting daemon does.
func LoadAndCheck(path string) (config.Config, error) {
	return config.LoadChecked(path, map[string]func(*config.Config) error{
		"access.group":      func(c *config.Config) error { _, err := control.LookupGroup(c.Group); return err },
		"master.public_key": func(c *config.Config) error { _, err := c.Master.PublicKeys.Read(); return err },
	})
}

func lookupGroup(cfg config.Config) (control.Group, error) {
	group, err := control.LookupGroup(cfg.Group)
	if err != nil {
		return group, control.Errorf(control.Invalid, "[access] %v", err)
	}
	return group, nil
}

func (d *daemon) reloadOnSignal(ctx context.Context) {
	for {
		select {
		case <-d.opts.Reload:
			d.reload() // which logs its result
		case <-ctx.Done():
			return
		}
	}
}

// reload applies the file's rules and reloadable keys: all, or if anything is wrong with it, none.
func (d *daemon) reload() (control.Reloaded, error) {
	d.changing.Lock()
	defer d.changing.Unlock()
	d.notifyReloading()
	defer d.notify("READY=1")

	var group control.Group
	cfg, err := d.opts.Config.Load()
	if err == nil {
		group, err = lookupGroup(cfg)
	}
	if err == nil {
		cfg.Engine.Master, err = d.masterConfig(cfg.Master)
	}
	if err != nil {
		d.log.Error("reload failed; the old configuration stays", "error", err)
		// Anyone may read the status, and the error may quote a file that they may not.
		d.setConfigStatus("the last reload failed, and the old configuration stays: see the log, or 'saproxy policy check'")
		return control.Reloaded{}, control.Errorf(control.Invalid, "%v\nThe daemon keeps its old configuration.", err)
	}

	cfg, restart := d.cfg.Reload(cfg)
	d.readHostName()
	cfg.Engine.Policy = d.policyOf(cfg.RuleSet)
	d.latest = cfg
	digest := cfg.Digest()
	d.mu.Lock()
	d.digest, d.master, d.slRules = digest, cfg.Master, cfg.SettingSL()
	d.mu.Unlock()
	d.control.SetGroup(group)
	var refusals []error
	for _, s := range d.slots {
		if s.engine != nil {
			s.engine.SetPolicy(cfg.Engine.Policy)
			if err := s.engine.Reconfigure(d.engineConfig(s.name)); err != nil {
				d.log.Error("the port keeps its old TTLs and master", "port", s.name, "error", err)
				refusals = append(refusals, err)
			}
		}
	}
	result := control.Reloaded{Config: d.opts.Config.File(), Rules: len(cfg.RuleLines), Restart: restart}
	d.log.Info("reloaded", "config", result.Config, "rules", result.Rules)
	waiting := ""
	if keys := strings.Join(result.Restart, ", "); keys != "" {
		d.log.Warn("changed keys wait for a restart", "keys", keys)
		waiting = "changed keys wait for a restart: " + keys
	}
	if err := errors.Join(refusals...); err != nil {
		d.setConfigStatus("a port did not take the last reload's TTLs and master: see the log")
		return result, fmt.Errorf("the rules apply, but not every port took the TTLs and the master: %w", err)
	}
	d.setConfigStatus(waiting)
	return result, nil
}

func (d *daemon) setConfigStatus(s string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.configStatus = s
}
