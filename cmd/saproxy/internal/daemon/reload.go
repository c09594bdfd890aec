package daemon

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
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

// reload applies the file's rules and group: both, or if anything is wrong with it, neither.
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
	if err != nil {
		d.log.Error("reload failed; the old configuration stays", "error", err)
		// Anyone may read the status, and the error may quote a file that they may not.
		d.setConfigStatus("the last reload failed, and the old configuration stays: see the log, or 'saproxy policy check'")
		return control.Reloaded{}, control.Errorf(control.Invalid, "%v\nThe daemon keeps its old configuration.", err)
	}

	d.latest = cfg
	d.control.SetGroup(group)
	for _, s := range d.slots {
		if s.engine != nil {
			s.engine.SetPolicy(cfg.Engine.Policy)
		}
	}
	result := control.Reloaded{Config: d.opts.Config.File(), Rules: len(cfg.RuleLines), Restart: restartKeys(d.cfg, cfg)}
	d.log.Info("reloaded", "config", result.Config, "rules", result.Rules)
	waiting := ""
	if keys := strings.Join(result.Restart, ", "); keys != "" {
		d.log.Warn("changed keys wait for a restart", "keys", keys)
		waiting = "changed keys wait for a restart: " + keys
	}
	d.setConfigStatus(waiting)
	return result, nil
}

func (d *daemon) setConfigStatus(s string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.configStatus = s
}

// restartKeys returns the keys that differ, of those that a reload does not apply.
func restartKeys(was, now config.Config) []string {
	a, b := was.Engine, now.Engine
	keys := []string{}
	for key, changed := range map[string]bool{
		"access.api_override":        a.APIOverride != b.APIOverride,
		"access.remote":              a.Remote != b.Remote,
		"agent.mode":                 was.Agent != now.Agent,
		"cache.bytes":                a.Cache.Bytes != b.Cache.Bytes,
		"cache.entries":              a.Cache.Entries != b.Cache.Entries,
		"cache.negative_ttl":         a.Cache.NegativeTTL != b.Cache.NegativeTTL,
		"cache.serve_stale":          a.Cache.ServeStale != b.Cache.ServeStale,
		"cache.ttl":                  a.Cache.TTL != b.Cache.TTL,
		"cache.unsubscribed_ttl":     a.Cache.UnsubscribedTTL != b.Cache.UnsubscribedTTL,
		"kernel.enabled":             was.Kernel != now.Kernel,
		"log.format":                 was.Log.Format != now.Log.Format,
		"log.level":                  was.Log.Level != now.Log.Level,
		"notices.heartbeat":          a.Notices.Heartbeat != b.Notices.Heartbeat,
		"notices.link_changes":       a.Notices.LinkChanges != b.Notices.LinkChanges,
		"notices.reports":            a.Notices.Reports != b.Notices.Reports,
		"notices.subscribe_all":      a.Notices.SubscribeAll != b.Notices.SubscribeAll,
		"replica.mode":               a.Replica.Mode != b.Replica.Mode,
		"replica.sweep":              a.Replica.Sweep != b.Replica.Sweep,
		"replica.unsubscribed_sweep": a.Replica.UnsubscribedSweep != b.Replica.UnsubscribedSweep,
		"sa.queue":                   a.SA.Queue != b.SA.Queue,
		"sa.retries":                 a.SA.Retries != b.SA.Retries,
		"sa.timeout":                 a.SA.Timeout != b.SA.Timeout,
		"sa.window":                  a.SA.Window != b.SA.Window,
		"steer.m_key":                was.MKey != now.MKey,
	} {
		if changed {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}
