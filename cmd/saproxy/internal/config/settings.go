package config

import (
	"encoding/json"
	"math"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy"
)

const (
	// minPeriod keeps a slip such as "10ms" for "10m" from turning every node on the SA.
	minPeriod = 50 * time.Millisecond
	year      = 365 * 24 * time.Hour
)

// settings lists every key but the rules. Parsing, reloading and the digest all follow it.
func (c *Config) settings() []setting {
	e := &c.Engine
	return []setting{
		single("cache.entries", &e.Cache.Entries, between(1, math.MaxInt32)),
		single("cache.bytes", &e.Cache.Bytes, parseSize),
		single("cache.ttl", &e.Cache.TTL, duration(time.Millisecond, year)).reloadable(),
		single("cache.unsubscribed_ttl", &e.Cache.UnsubscribedTTL, duration(time.Millisecond, year)).reloadable(),
		single("cache.negative_ttl", &e.Cache.NegativeTTL, duration(0, year)).reloadable(),
		single("cache.serve_stale", &e.Cache.ServeStale, duration(0, year)).reloadable(),
		single("cache.shadow", &e.Cache.Shadow, parseBool).reloadable(),

		single("replica.mode", &e.Replica.Mode, oneOf(proxy.ReplicaAuto, proxy.ReplicaAlways, proxy.ReplicaOff)),
		single("replica.sweep", &e.Replica.Sweep, duration(minPeriod, year)).reloadable(),
		single("replica.unsubscribed_sweep", &e.Replica.UnsubscribedSweep, duration(minPeriod, year)).reloadable(),
		single("replica.storage", &e.Replica.Storage, parseBool),

		single("notices.heartbeat", &e.Notices.Heartbeat, duration(minPeriod, year)),
		single("notices.reports", &e.Notices.Reports, parseBool),
		single("notices.subscribe_all", &e.Notices.SubscribeAll, parseBool),
		single("notices.link_changes", &e.Notices.LinkChanges, parseBool),

		keyFiles("master.public_key", &c.Master.PublicKeys).reloadable(),
		list("master.address", &c.Master.Addresses, parseMasterAddress).reloadable(),
		list("master.ports", &c.Master.Ports, parsePortName).reloadable(),
		single("master.ttl", &c.Master.TTL, duration(time.Second, year)).reloadable(),

		single("access.remote", &e.Remote, parseBool),
		single("access.group", &c.Group, parseText).reloadable(),
		single("access.api_override", &e.APIOverride, parseBool),

		single("sa.timeout", &e.SA.Timeout, duration(time.Millisecond, time.Minute)),
		single("sa.retries", &e.SA.Retries, between(0, 100)),
		single("sa.window", &e.SA.Window, between(0, 4096)),
		single("sa.queue", &e.SA.Queue, between(1, 1<<20)),
		single("sa.key", &e.SAKey, parseSecret).secret(),

		single("agent.mode", &c.Agent, oneOf(AgentAuto, AgentOn, AgentOff)),
		single("kernel.enabled", &c.Kernel, parseBool),
		single("steer.enabled", &c.Steer, parseBool),
		single("steer.m_key", &c.MKey, parseSecret).secret(),
		single("metrics.listen", &c.Metrics, parseListen),
		single("log.format", &c.Log.Format, oneOf(LogText, LogJSON)),
		single("log.level", &c.Log.Level, parseLevel),
	}
}

// A setting is one key of the file, bound to its field in one Config.
type setting struct {
	key      string // "section.name"
	field    reflect.Value
	setter   func(*decoder) setter
	reloads  bool // a reload applies it
	isSecret bool
}

func single[T any](key string, field *T, parse func(string) (T, error)) setting {
	return setting{key: key, field: reflect.ValueOf(field).Elem(), setter: func(*decoder) setter { return one(field, parse) }}
}

// list is a setting that takes one value, several, or none.
func list[T any](key string, field *[]T, parse func(string) (T, error)) setting {
	return setting{key: key, field: reflect.ValueOf(field).Elem(), setter: func(d *decoder) setter {
		return func(n node) error {
			if len(n.elements()) == 0 {
				return nil
			}
			return many(d, field, parse)(n)
		}
	}}
}

func (s setting) reloadable() setting { s.reloads = true; return s }
func (s setting) secret() setting     { s.isSecret = true; return s }

func (s setting) equal(other setting) bool {
	return reflect.DeepEqual(s.field.Interface(), other.field.Interface())
}

// grammar returns the file's sections.
func (c *Config) grammar(d *decoder) keys {
	top, sections := keys{"rule": c.RuleSet.setter(d)}, map[string]keys{}
	for _, s := range c.settings() {
		section, name, _ := strings.Cut(s.key, ".")
		if sections[section] == nil {
			sections[section] = keys{}
			top[section] = d.table(sections[section])
		}
		sections[section][name] = s.setter(d)
	}
	return top
}

// Reload returns what is in force once a daemon that started with c has read next, and
// the keys whose new values wait for a restart.
func (c Config) Reload(next Config) (inForce Config, restart []string) {
	restart = []string{}
	old := c.settings()
	for i, s := range next.settings() {
		if !s.reloads && !s.equal(old[i]) {
			restart = append(restart, s.key)
			s.field.Set(old[i].field)
		}
	}
	next.Engine.Agent = c.Engine.Agent
	slices.Sort(restart)
	return next, restart
}

// Digest identifies what c means, whatever the file's comments and spelling. It leaves out
// defaults, so that a new version's new keys do not change it, and secrets, since anyone may see it.
func (c Config) Digest() mad.Digest {
	meaning := map[string]any{"rule": c.RuleList}
	defaults := new(Default()).settings()
	for i, s := range c.settings() {
		if !s.isSecret && !s.equal(defaults[i]) {
			meaning[s.key] = s.field.Interface()
		}
	}
	text, _ := json.Marshal(meaning) // all of it is plain data
	return mad.DigestOf(text)
}

// ShortDigest returns as much of a digest as people compare.
func ShortDigest(d mad.Digest) string { return d.String()[:12] }
