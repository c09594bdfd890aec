// Package service runs a master as a process of its own: with a rules file, a control
// socket, metrics and systemd. It also has the other end of that socket.
package service

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"runtime/debug"
	"sync"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sync/errgroup"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/history"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/keyfile"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/opensm"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/smview"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/metrics"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/ports"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
)

// The master's calls. None is public, as the list of nodes spans all partitions.
var (
	StatusCall = control.Call[control.None, master.Status]{Name: "fleet-status"}
	LogCall    = control.Call[Since, history.Log]{Name: "fleet-log"}
	FlushCall  = control.Call[master.Flush, Flushed]{Name: "fleet-flush"}
	ReloadCall = control.Call[control.None, Reloaded]{Name: "fleet-reload"}
)

// Flushed is the result of a flush.
type Flushed struct {
	Nodes int `json:"nodes"` // the ports that ask this master
	Hosts int `json:"hosts"`
	// Elsewhere counts the hosts in contact that may have gone to another master with the SM.
	Elsewhere int `json:"elsewhere"`
}

func (f Flushed) String() string {
	if f.Nodes == 0 {
		return "flushed: no node has asked this master lately, and each gets the flush when it does"
	}
	text := "flushed: it holds on " + view.Plural(f.Nodes, "port", "ports")
	if f.Hosts > 0 { // a master of an earlier release does not count them
		text += " of " + view.Plural(f.Hosts, "host", "hosts")
	}
	if text += " within a second"; f.Elsewhere > 0 {
		text += "; " + view.Plural(f.Elsewhere, "more host has", "more hosts have") + " not asked this master since the SM changed"
	}
	return text
}

// Since asks for the events from a time on.
type Since struct {
	Time time.Time `json:"time"`
}

// Reloaded is the result of reading the rules. File is empty if the master has none.
type Reloaded struct {
	File     string   `json:"file"`
	Rules    int      `json:"rules"`
	Digest   string   `json:"digest"`
	Warnings []string `json:"warnings"`
}

// Options are those of the command line. All but Key may be empty.
type Options struct {
	Key, Port, OpenSMConfig, RoutingEngine, Rules, Control, Metrics string

	ShareTables bool

	Version string
	Log     *slog.Logger
	Reload  <-chan os.Signal
}

// sharingMemory is where the collector starts to work harder. On the largest fabric a master
// holds the routes twice while they change, and the heap would else grow to twice that again.
const sharingMemory = 900e6

type service struct {
	Options
	post      *post
	history   *history.History // it outlasts a change of port
	reloading sync.Mutex       // so that an older text cannot overtake a newer
}

// Run runs a master until ctx ends. A mistake in the options or in a file has the code
// control.Invalid.
func Run(ctx context.Context, opts Options) error {
	cfg, err := opts.load()
	if err != nil {
		return control.Errorf(control.Invalid, "%v", err)
	}
	if opts.ShareTables && os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(sharingMemory)
	}
	server, err := control.Listen(cmp.Or(opts.Control, Socket), opts.Log)
	if err != nil {
		return err
	}
	defer server.Close()
	var ln net.Listener
	if opts.Metrics != "" {
		if ln, err = net.Listen("tcp", opts.Metrics); err != nil {
			return fmt.Errorf("--metrics: %w", err)
		}
		defer ln.Close()
		opts.Log.Info("serving metrics", "url", "http://"+ln.Addr().String()+"/metrics")
	}
	s := &service{Options: opts, history: cfg.History, post: &post{devices: thisHost, named: opts.Port, cfg: cfg}}
	defer s.post.leave()
	if err := s.post.review(); err != nil {
		return err
	}
	StatusCall.Answer(server, func(context.Context, control.None) (master.Status, error) { return s.post.status(), nil })
	LogCall.Answer(server, func(_ context.Context, since Since) (history.Log, error) { return s.history.Since(since.Time), nil })
	FlushCall.Answer(server, s.flush)
	DryRunCall.Answer(server, func(context.Context, control.None) (DryRun, error) { return s.dryRun() })
	ReloadCall.Answer(server, func(context.Context, control.None) (Reloaded, error) { return s.reload() })

	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { server.Serve(ctx); return nil })
	g.Go(func() error { s.attend(ctx); return nil })
	g.Go(func() error { return s.post.keep(ctx) })
	if ln != nil {
		g.Go(func() error { return metrics.ServeCollector(ctx, ln, collector(s.post.status), opts.Log) })
	}
	status := s.post.status()
	opts.Log.Info("master started", "port", status.Port, "key", status.Key, "control", server.Path())
	s.notify(systemd.SdNotifyReady)
	return g.Wait()
}

func (o Options) load() (master.Config, error) {
	cfg := master.Config{Host: opensm.Local{}, OpenSMConfig: o.OpenSMConfig, ShareTables: o.ShareTables, Version: o.Version, Log: o.Log, History: history.New(o.Log)}
	var err error
	if cfg.Key, err = keyfile.ReadPrivate(o.Key); err != nil {
		return cfg, err
	}
	if o.Port != "" {
		if err := ports.Check(o.Port); err != nil {
			return cfg, err
		}
	}
	if cfg.RoutingEngine, err = smview.ParseEngine(o.RoutingEngine); err != nil {
		return cfg, fmt.Errorf("--routing-engine: %w", err)
	}
	if o.OpenSMConfig != "" {
		if _, err := os.Stat(o.OpenSMConfig); err != nil {
			return cfg, fmt.Errorf("--opensm-config: %w", err)
		}
	}
	if o.Rules != "" {
		cfg.Rules, _, err = o.takeRules()
	}
	return cfg, err
}

func (s *service) flush(_ context.Context, f master.Flush) (Flushed, error) {
	if f.LID != nil && !f.LID.IsUnicast() {
		return Flushed{}, control.Errorf(control.Invalid, "no port can have LID %d: give one from 1 to 49151", *f.LID)
	}
	m, err := s.post.master()
	if err != nil {
		return Flushed{}, fmt.Errorf("nothing was flushed: %w", err)
	}
	m.Flush(f)
	status := m.Status()
	if !status.Watching {
		return Flushed{}, fmt.Errorf("the nodes are working alone, and get the flush only when the master watches again: %s", status.Problem)
	}
	if passedOver(status) {
		return Flushed{}, fmt.Errorf("no node asks this master now, so none has the flush: run it on %s", smHost(status))
	}
	hosts := countHosts(hostsOf(status))
	if hosts.Asking == 0 && !status.BesideSM { // as on the former SM's host, after its reboot
		return Flushed{}, fmt.Errorf("no node asks this master now, so none has the flush: unless their master.address names it, run it on %s", smHost(status))
	}
	return Flushed{Nodes: countPorts(status).Asking, Hosts: hosts.Asking, Elsewhere: hosts.InContact - hosts.Asking}, nil
}

func (s *service) reload() (Reloaded, error) {
	if s.Rules == "" {
		s.Log.Info("nothing to reload, as the master has no --rules")
		return Reloaded{Warnings: []string{}}, nil
	}
	s.reloading.Lock()
	defer s.reloading.Unlock()
	text, r, err := s.takeRules()
	if err == nil {
		err = s.post.setRules(text)
	}
	if err != nil {
		s.Log.Error("the rules stay as they were", "error", err)
		s.note(history.Reload, "refused, as "+s.Rules+" cannot be read or has a mistake")
		return Reloaded{}, control.Errorf(control.Invalid, "%v", err)
	}
	s.note(history.Reload, fmt.Sprintf("%s has %s, with the digest %s", s.Rules, view.Plural(r.Rules, "rule", "rules"), cmp.Or(r.Digest, "none")))
	return r, nil
}

func (s *service) note(kind history.Kind, cause string) {
	s.history.Add(history.Event{Time: time.Now(), Kind: kind, Cause: cause, Dropped: history.Nothing})
}

// attend serves signals and systemd's watchdog.
func (s *service) attend(ctx context.Context) {
	const watchdogPeriod = 5 * time.Second
	for tick := time.Tick(watchdogPeriod); ; {
		select {
		case <-ctx.Done():
			return
		case <-s.Reload:
			s.reload() // which logs its result
		case <-tick:
			s.post.status() // hangs if the master does
			s.notify(systemd.SdNotifyWatchdog)
		}
	}
}

func (s *service) notify(state string) {
	if _, err := systemd.SdNotify(false, state); err != nil {
		s.Log.Warn("cannot notify systemd", "error", err)
	}
}
