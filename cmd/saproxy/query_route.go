package main

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/ports"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/reach"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy"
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
	if r.direct {
		return r.toSA()
	}
	l, err = reach.Daemon{Client: *r.daemon, Source: r.source, As: r.client}.FirstActive(ctx, control.Ports{Port: r.port})
	l.Timeout, l.Retries = r.timeout, int(r.retries)
	return l, func() {}, err
}

func (r *route) toSA() (sa.Lookup, func(), error) {
	cfg := sa.DefaultConfig()
	if flags := r.cmd.Flags(); flags.Changed("timeout") || flags.Changed("retries") {
		cfg.Timeout, cfg.Retries = r.timeout, 0 // the lookup makes the caller's retries, and no more
	}
	direct, err := reach.SA(r.port, cfg)
	if err != nil {
		return sa.Lookup{}, nil, err
	}
	direct.Lookup.Timeout, direct.Lookup.Retries = r.timeout, int(r.retries)
	return direct.Lookup, func() { direct.Close() }, nil
}
