package proxy

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/internal/store"
	"github.com/saproxy/saproxy/proxy/sa"
)

// Config configures an Engine. Start from DefaultConfig.
type Config struct {
	Cache   CacheConfig
	Replica ReplicaConfig
	Notices NoticeConfig
	SA      sa.Config

	// Agent registers as the SA class, to serve clients that send MADs. While it does,
	// no SM can start on the port.
	Agent bool
	// Remote serves reads and subscriptions of other ports too, with this port's partitions.
	Remote bool
	// APIOverride lets callers of AskFrom choose between the SA and the cache.
	APIOverride bool

	// SAKey is the SA_Key, if not zero. The engine uses it only to see its own subscriptions.
	SAKey uint64
	// Master, if not nil, is followed in place of notices and heartbeats.
	Master *MasterConfig

	Policy policy.Policy // nil caches whatever can be cached
	Logger *slog.Logger  // nil logs nothing
}

// CacheConfig bounds what is held, and for how long.
type CacheConfig struct {
	Entries         int
	Bytes           int           // for the LRU; the replica's tables get as much again
	TTL             time.Duration // while subscribed to notices
	UnsubscribedTTL time.Duration
	NegativeTTL     time.Duration // of "no records"; 0 keeps none
	ServeStale      time.Duration // past the TTL, only while the SA is silent

	// Shadow gives every client the SA's own answer, whatever the policy says. The cache runs
	// beside that, and Status.Shadow tells what it would have done.
	Shadow bool
}

// ReplicaConfig says when whole tables are fetched.
type ReplicaConfig struct {
	Mode              ReplicaMode
	Sweep             time.Duration // how often a table is fetched again; not the SM's sweep
	UnsubscribedSweep time.Duration // the same while no notices come
	Storage           bool          // keep the replica of the fabric's storage from the start
}

// ReplicaMode is one of ReplicaAuto, ReplicaAlways and ReplicaOff.
type ReplicaMode string

// The replica's modes.
const (
	ReplicaAuto   ReplicaMode = "auto"   // once a table has become cheaper than more Gets
	ReplicaAlways ReplicaMode = "always" // the usual clients' paths, all nodes and all services
	ReplicaOff    ReplicaMode = "off"
)

// NoticeConfig says how the engine follows the fabric.
type NoticeConfig struct {
	// Reports takes the port's Report method. Without it the engine has no subscription,
	// and relays its clients' InformInfo untouched.
	Reports bool
	// SubscribeAll makes one subscription to everything, and filters locally.
	SubscribeAll bool
	// LinkChanges subscribes to trap 128, and rechecks a few paths after it.
	LinkChanges bool
	// Heartbeat is stretched on fabrics of over 1,000 ports.
	Heartbeat time.Duration
}

// DefaultConfig returns the configuration of a daemon that has no file.
func DefaultConfig() Config {
	upstream := sa.DefaultConfig()
	upstream.Window = 0 // automatic
	return Config{
		Cache: CacheConfig{
			Entries: 65536, Bytes: 64 << 20, TTL: 10 * time.Minute, UnsubscribedTTL: time.Minute,
			NegativeTTL: 5 * time.Second, ServeStale: 10 * time.Minute,
		},
		Replica: ReplicaConfig{Mode: ReplicaAuto, Sweep: 10 * time.Minute, UnsubscribedSweep: time.Minute},
		Notices: NoticeConfig{Reports: true, LinkChanges: true, Heartbeat: 10 * time.Second},
		SA:      upstream,
		Agent:   true,
	}
}

func (c *Config) check() error {
	switch c.Replica.Mode {
	case ReplicaAuto, ReplicaAlways, ReplicaOff:
	default:
		return fmt.Errorf("unknown replica mode %q: use auto, always or off", c.Replica.Mode)
	}
	switch {
	case c.Cache.Entries < 1 || c.Cache.Bytes < 1:
		return errors.New("the cache's bounds in entries and bytes must be positive")
	case min(c.Cache.TTL, c.Cache.UnsubscribedTTL, c.Replica.Sweep, c.Replica.UnsubscribedSweep, c.Notices.Heartbeat) <= 0:
		return errors.New("the TTLs, the replica's periods and the heartbeat must be positive")
	case min(c.Cache.NegativeTTL, c.Cache.ServeStale) < 0:
		return errors.New("the negative TTL and the time to serve stale entries must not be negative")
	case c.Master != nil && c.Master.TTL < 0:
		return errors.New("the TTL under a master must not be negative")
	}
	return nil
}

func (c *Config) limits() store.Limits {
	return store.Limits{Entries: c.Cache.Entries, Bytes: c.Cache.Bytes}
}

func (c *Config) ttls() store.TTLs {
	covered := DefaultMasterTTL
	if c.Master != nil {
		covered = cmp.Or(c.Master.TTL, covered)
	}
	return store.TTLs{
		Covered: covered, Long: c.Cache.TTL, Short: c.Cache.UnsubscribedTTL, Negative: c.Cache.NegativeTTL, ServeStale: c.Cache.ServeStale,
		LongTable: c.Replica.Sweep, ShortTable: c.Replica.UnsubscribedSweep,
	}
}
