package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/ports"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/sa"
)

// A route is the way that a query takes: through the daemon, or straight to the SA.
type route struct {
	cmd     *cobra.Command
	daemon  *control.Client
	direct  bool
	port    string
	source  proxy.Source
	client  policy.Client // whose path queries these count as
	timeout time.Duration
	retries uint
}

var sourceNames = map[string]proxy.Source{"any": proxy.FromAny, "sa": proxy.FromSA, "cache": proxy.FromCache}

func routeFlags(cmd *cobra.Command) *route {
	r := &route{cmd: cmd, daemon: controlFlag(cmd), source: proxy.FromAny, client: policy.API}
	flags := cmd.Flags()
	flags.BoolVar(&r.direct, "direct", false, "ask the SA without the daemon")
	flags.StringVar(&r.port, "port", "", "ask on this `PORT` (default: the first active one)")
	flags.Func("from", "take the answer from `SOURCE`: sa, cache or any; needs [access] api_override", func(s string) error {
		var ok bool
		if r.source, ok = sourceNames[strings.ToLower(s)]; !ok {
			return errors.New("use sa, cache or any")
		}
		return nil
	})
	flags.DurationVar(&r.timeout, "timeout", 10*time.Second, "wait at most this `DURATION` for each answer")
	flags.UintVar(&r.retries, "retries", 0, "ask up to `N` more times after silence")
	completeWith(cmd, "from", "sa", "cache", "any")
	cmd.MarkFlagsMutuallyExclusive("direct", "from")
	cmd.MarkFlagsMutuallyExclusive("direct", "control")
	return r
}

func (r *route) open(ctx context.Context) (l sa.Lookup, done func(), err error) {
	if r.timeout <= 0 {
		return l, nil, usageError(errors.New("--timeout must be positive"))
	}
	if r.port != "" {
		if err := ports.Check(r.port); err != nil {
			return l, nil, usageError(err)
		}
	}
	l = sa.Lookup{Timeout: r.timeout, Retries: int(r.retries)}
	if r.direct {
		return r.toSA(l)
	}
	l, err = r.toDaemon(ctx, l)
	return l, func() {}, err
}

func (r *route) toDaemon(ctx context.Context, l sa.Lookup) (sa.Lookup, error) {
	ctx, cancel := promptly(ctx)
	defer cancel()
	status, err := r.daemon.Status(ctx)
	if errors.Is(err, control.ErrNoDaemon) {
		return l, fmt.Errorf("%w; --direct asks the SA without one", err)
	} else if err != nil {
		return l, err
	}
	i := slices.IndexFunc(status.Ports, func(p control.PortStatus) bool {
		return p.State == port.Active.String() && control.Ports{Port: r.port}.Includes(p.Name)
	})
	if i < 0 {
		return l, fmt.Errorf("the daemon has no active port %s: see 'saproxy status'", cmp.Or(r.port, "at all"))
	}
	p := status.Ports[i]
	l.GID, l.LID = p.GID, p.LID
	l.SA = sa.DoerFunc(func(ctx context.Context, req mad.Message) (mad.Message, error) {
		if r.client != policy.API && req.Attr() == mad.AttrPathRecord {
			return r.daemon.AskAs(ctx, p.Name, r.client, req)
		}
		return r.daemon.Ask(ctx, p.Name, r.source, req)
	})
	return l, nil
}

func (r *route) toSA(l sa.Lookup) (sa.Lookup, func(), error) {
	p, info, err := ports.OpenActive(r.port)
	if err != nil {
		return l, nil, err
	}
	cfg := sa.DefaultConfig()
	if flags := r.cmd.Flags(); flags.Changed("timeout") || flags.Changed("retries") {
		cfg.Timeout, cfg.Retries = r.timeout, 0 // the lookup makes the caller's retries, and no more
	}
	client, err := sa.New(p, cfg)
	if err != nil {
		p.Close()
		return l, nil, err
	}
	l.SA, l.GID, l.LID = client, info.GID, info.LID
	return l, func() { client.Close(); p.Close() }, nil
}
