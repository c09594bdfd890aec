// Package service runs a master as a process of its own: with a rules file, a control
// socket, metrics and systemd. It also has the other end of that socket.
package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"sync"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sync/errgroup"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/config"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/keyfile"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/opensm"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/metrics"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/ports"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

// Socket is where a master listens for commands unless it is told otherwise.
const Socket = "/run/saproxy-master/control.sock"

// The master's calls. None is public, as the list of nodes spans all partitions.
var (
	StatusCall = control.Call[control.None, master.Status]{Name: "fleet-status"}
	FlushCall  = control.Call[master.Flush, Flushed]{Name: "fleet-flush"}
	ReloadCall = control.Call[control.None, Reloaded]{Name: "fleet-reload"}
)

// Flushed is the result of a flush.
type Flushed struct {
	Nodes int `json:"nodes"` // that are in contact
}

// Reloaded is the result of reading the rules.
type Reloaded struct {
	File     string   `json:"file"`
	Rules    int      `json:"rules"`
	Digest   string   `json:"digest"`
	Warnings []string `json:"warnings"`
}

// Options are those of the command line. All but Key may be empty.
type Options struct {
	Key, Port, OpenSMConfig, Rules, Control, Metrics string

	Version string
	Log     *slog.Logger
	Reload  <-chan os.Signal
}

type service struct {
	Options
	master    *master.Master
	reloading sync.Mutex // so that an older text cannot overtake a newer
}

// Run runs a master until ctx ends. A mistake in the options or in a file has the code
// control.Invalid.
func Run(ctx context.Context, opts Options) error {
	cfg, err := opts.load()
	if err != nil {
		return control.Errorf(control.Invalid, "%v", err)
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
	p, err := openPort(opts.Port)
	if err != nil {
		return err
	}
	defer p.Close()
	m, err := master.Start(ports.Direct(p), cfg)
	if err != nil {
		return err
	}
	defer m.Close()

	s := &service{Options: opts, master: m}
	StatusCall.Answer(server, func(context.Context, control.None) (master.Status, error) { return m.Status(), nil })
	FlushCall.Answer(server, s.flush)
	ReloadCall.Answer(server, func(context.Context, control.None) (Reloaded, error) { return s.reload() })

	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { server.Serve(ctx); return nil })
	g.Go(func() error { return s.attend(ctx, p) })
	if ln != nil {
		g.Go(func() error { return metrics.ServeCollector(ctx, ln, collector(m.Status), opts.Log) })
	}
	opts.Log.Info("master started", "port", p.Name(), "key", m.Status().Key, "control", server.Path())
	s.notify(systemd.SdNotifyReady)
	return g.Wait()
}

func (o Options) load() (master.Config, error) {
	cfg := master.Config{Host: opensm.Local{}, OpenSMConfig: o.OpenSMConfig, Version: o.Version, Log: o.Log}
	var err error
	if cfg.Key, err = keyfile.ReadPrivate(o.Key); err != nil {
		return cfg, err
	}
	if o.Port != "" {
		if err := ports.Check(o.Port); err != nil {
			return cfg, err
		}
	}
	if o.OpenSMConfig != "" {
		if _, err := os.Stat(o.OpenSMConfig); err != nil {
			return cfg, fmt.Errorf("--opensm-config: %w", err)
		}
	}
	if o.Rules != "" {
		cfg.Rules, _, err = o.readRules()
	}
	return cfg, err
}

func (o Options) readRules() ([]byte, Reloaded, error) {
	text, err := config.ReadFile(o.Rules)
	if err != nil {
		return nil, Reloaded{}, err
	}
	if len(text) > mad.MaxDocument {
		return nil, Reloaded{}, fmt.Errorf("%s has %d bytes, and nodes are sent %d at most", o.Rules, len(text), mad.MaxDocument)
	}
	set, err := config.ParseRules(o.Rules, text)
	r := Reloaded{File: o.Rules, Rules: len(set.RuleList), Warnings: []string{}}
	for _, w := range set.Warnings() {
		r.Warnings = append(r.Warnings, fmt.Sprintf("%s:%d: %s", o.Rules, w.Line, w.Message))
		o.Log.Warn("doubtful rule", "file", o.Rules, "line", w.Line, "problem", w.Message)
	}
	return text, r, err
}

// openPort opens the named port, or else the one that an SM runs on, or else the first that is active.
func openPort(name string) (port.Port, error) {
	if name != "" {
		return ports.Open(name)
	}
	names, err := ports.List()
	var active []string
	for _, name := range names {
		p, err := ports.Open(name)
		if err != nil {
			return nil, err
		}
		info, _ := p.Info()
		if info.IsSM {
			return p, nil
		}
		if info.State == port.Active {
			active = append(active, name)
		}
		p.Close()
	}
	if len(active) == 0 {
		return nil, cmp.Or(err, errors.New("no InfiniBand port of this host is active or has an SM: name one with --port, and the master waits for it"))
	}
	return ports.Open(active[0])
}

func (s *service) flush(_ context.Context, f master.Flush) (Flushed, error) {
	if f.LID != nil && !f.LID.IsUnicast() {
		return Flushed{}, control.Errorf(control.Invalid, "no port can have LID %d: give one from 1 to 49151", *f.LID)
	}
	s.master.Flush(f)
	status := s.master.Status()
	if !status.Watching {
		return Flushed{}, fmt.Errorf("the nodes are working alone, and get the flush only when the master watches again: %s", status.Problem)
	}
	return Flushed{Nodes: summarize(status).InContact}, nil
}

func (s *service) reload() (Reloaded, error) {
	if s.Rules == "" {
		return Reloaded{}, control.Errorf(control.Invalid, "the master has no rules to reload: start it with --rules FILE")
	}
	s.reloading.Lock()
	defer s.reloading.Unlock()
	text, r, err := s.readRules()
	if err == nil {
		err = s.master.SetRules(text)
	}
	if err != nil {
		s.Log.Error("the rules stay as they were", "error", err)
		return Reloaded{}, control.Errorf(control.Invalid, "%v", err)
	}
	r.Digest = s.master.Status().Rules
	s.Log.Info("reloaded the rules", "rules", r.Rules, "digest", r.Digest)
	return r, nil
}

// attend serves signals and systemd's watchdog, and fails once the port's device is gone:
// its agents do not come back with it.
func (s *service) attend(ctx context.Context, p port.Port) error {
	const checkPeriod = 5 * time.Second
	var failure error
	for tick := time.Tick(checkPeriod); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-s.Reload:
			if _, err := s.reload(); err != nil && s.Rules == "" {
				s.Log.Warn("ignored SIGHUP", "error", err)
			}
		case <-tick:
			failedBefore := failure != nil
			_, failure = p.Info()
			if failedBefore && failure != nil {
				return failure
			}
			s.master.Status() // hangs if the master does
			s.notify(systemd.SdNotifyWatchdog)
		}
	}
}

func (s *service) notify(state string) {
	if _, err := systemd.SdNotify(false, state); err != nil {
		s.Log.Warn("cannot notify systemd", "error", err)
	}
}
