// Package daemon is "saproxy run": an engine for each port, the control socket, and
// whatever else the options ask for.
package daemon

import (
	"context"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/config"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/host"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/ports"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port"
)

// Options is the daemon's command line.
type Options struct {
	Ports   []string // none means every InfiniBand port, present and future
	Config  Source
	Control string // as control.Listen takes it
	Metrics string // an address to listen on; empty is none
	Steer   bool
	Capture CaptureOptions

	Version    string
	Log        *slog.Logger
	LogDropped func() uint64 // may be nil
	Reload     <-chan os.Signal
}

// An extension adds a feature to the daemon. Any of its functions may be nil.
type extension struct {
	// wrap stands between a port that was just opened and its engine. Closing the
	// result must close the port. On an error the daemon closes the port itself.
	wrap func(port.Port, *ports.Poller) (port.Port, error)
	// attach is told of each engine as it starts, with the port that the engine uses.
	// Its detach, if any, runs before that engine closes.
	attach attachFunc
	// run is a task that lasts until ctx ends. An error ends the daemon.
	run func(ctx context.Context) error
	// report adds ways in and what is degraded to the status.
	report func(*control.Status)
	// close runs last, after the ports have closed, and also if the start fails.
	close func()
}

// features lists what a daemon has besides its engines. Each runs before any port is
// opened, and may add calls to d.control. One that is switched off returns no functions.
var features = []func(*daemon) (extension, error){
	(*daemon).steering,
	(*daemon).kernel,
	(*daemon).metrics,
	(*daemon).capture,
}

// machine is the daemon's way to ports.
type machine struct {
	list func() ([]string, error)
	open func(spec string) (port.Port, error)
	// smService names an SM service that is enabled on this host, if there is one.
	smService func() string
	hostname  func() (string, error)
	// ipoibPorts returns the ports that have an IP address.
	ipoibPorts func() ([]mad.GUID, error)
}

var thisMachine = machine{list: ports.List, open: ports.Open, smService: host.Local.SMService, hostname: os.Hostname, ipoibPorts: host.IPoIBPorts}

type daemon struct {
	opts       Options
	cfg        config.Config // as it was at the start
	machine    machine
	log        *slog.Logger
	started    time.Time
	control    *control.Server
	extensions []extension
	portFailed chan struct{}
	hostName   atomic.Pointer[string]

	// changing is held while engines come and go, or are reloaded or attached to. That
	// may wait for the SA, so readers take only mu. Writers take both, changing first.
	changing  sync.Mutex
	followers []*follower
	latest    config.Config // in force since the last reload

	mu            sync.RWMutex
	slots         []slot
	digest        mad.Digest    // of latest
	master        config.Master // of latest
	slRules       []string      // the names of latest's rules that set an SL
	masterSLRules []string      // and of the master's
	configStatus  string        // what is wrong since the last reload
}

// Run serves until ctx ends. The configuration is what opts.Config gave.
func Run(ctx context.Context, opts Options, cfg config.Config) error {
	d, err := start(opts, cfg, thisMachine)
	if err != nil {
		return err
	}
	defer d.close()
	return d.serve(ctx)
}

func start(opts Options, cfg config.Config, m machine) (*daemon, error) {
	d := &daemon{opts: opts, cfg: cfg, latest: cfg, master: cfg.Master, digest: cfg.Digest(), slRules: cfg.SettingSL(), machine: m, log: opts.Log, started: time.Now(), portFailed: make(chan struct{}, 1)}
	d.readHostName()
	d.latest.Engine.Policy = d.policyOf(cfg.RuleSet)
	group, err := lookupGroup(cfg)
	if err != nil {
		return nil, err
	}
	if d.latest.Engine.Master, err = d.masterConfig(cfg.Master); err != nil {
		return nil, err
	}
	// The socket comes first, so that a second daemon leaves the first one's ports alone.
	if d.control, err = control.Listen(opts.Control, d.log); err != nil {
		return nil, err
	}
	d.control.SetGroup(group)
	d.handleCalls()
	for _, feature := range features {
		x, err := feature(d)
		if err != nil {
			d.close()
			return nil, err
		}
		d.extensions = append(d.extensions, x)
		if x.attach != nil {
			d.follow(x.attach)
		}
	}
	if err := d.openPorts(); err != nil {
		d.close()
		return nil, err
	}
	return d, nil
}

func (d *daemon) serve(ctx context.Context) error {
	tasks, ctx := errgroup.WithContext(ctx)
	for _, task := range []func(context.Context){d.control.Serve, d.supervise, d.reloadOnSignal, d.watchdog} {
		tasks.Go(func() error { task(ctx); return nil })
	}
	for _, x := range d.extensions {
		if x.run != nil {
			tasks.Go(func() error { return x.run(ctx) })
		}
	}
	d.log.Info("ready", "version", d.opts.Version, "control", d.control.Path())
	d.notify("READY=1")
	<-ctx.Done()
	d.notify("STOPPING=1")
	return tasks.Wait()
}

func (d *daemon) close() {
	d.closePorts()
	for _, x := range d.extensions {
		if x.close != nil {
			x.close()
		}
	}
	d.control.Close()
}

// engineConfig returns what is in force for a port. The caller holds d.changing.
func (d *daemon) engineConfig(name string) proxy.Config {
	cfg := d.latest.Engine
	if !d.latest.Master.Includes(name) {
		cfg.Master = nil
	}
	return cfg
}

// engine returns the engine of the port with exactly this name, or nil.
func (d *daemon) engine(name string) *proxy.Engine {
	d.mu.RLock()
	defer d.mu.RUnlock()
	for _, s := range d.slots {
		if s.engine != nil && s.name == name {
			return s.engine
		}
	}
	return nil
}
