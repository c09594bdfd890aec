package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/reach"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/target"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/sa"
)

// nameTimeout bounds a query for a name, which must not hold a command up for long while the SA is silent.
const nameTimeout = 5 * time.Second

// peerFlags are the flags of a command that speaks to the daemon about other ports of the fabric.
type peerFlags struct {
	cmd    *cobra.Command
	daemon *control.Client
	ports  control.Ports
	parser target.Parser
}

func newPeerFlags(cmd *cobra.Command) *peerFlags {
	f := &peerFlags{cmd: cmd, daemon: controlFlag(cmd), parser: nameMapFlag(cmd)}
	daemonPortFlag(cmd, &f.ports)
	return f
}

// lookups returns a way to the SA through each of the chosen ports of the daemon, by name and in order.
func (f *peerFlags) lookups(ctx context.Context) (portNames []string, lookups map[string]sa.Lookup, err error) {
	status, err := f.daemon.Status(ctx)
	lookups = map[string]sa.Lookup{}
	for _, p := range status.Ports {
		if p.State != control.Unavailable && f.ports.Includes(p.Name) {
			portNames = append(portNames, p.Name)
			l := reach.Daemon{Client: *f.daemon, Source: proxy.FromAny, As: policy.API}.Through(p)
			l.Timeout = nameTimeout
			lookups[p.Name] = l
		}
	}
	return portNames, lookups, err
}

// selections returns what the argument means on each of the daemon's ports, which may be on
// different fabrics. Without an argument, there is one selection of everything.
func (f *peerFlags) selections(ctx context.Context, args []string) ([]control.Selection, error) {
	everything := []control.Selection{{Ports: f.ports}}
	if len(args) == 0 {
		return everything, nil
	}
	t, err := f.parser.Parse(args[0])
	if err != nil {
		return nil, usageError(err)
	}
	portNames, lookups, err := f.lookups(ctx)
	if err != nil {
		return nil, err
	}
	var found []control.Selection
	failure := usageError(fmt.Errorf("the daemon has no working port %s: see 'saproxy status'", cmp.Or(f.ports.Port, "at all")))
	for _, name := range portNames {
		gids, lids, err := t.Ports(ctx, lookups[name])
		if err != nil {
			failure = fmt.Errorf("%w; a port that has left the fabric goes by its GID, GUID or LID", err)
			continue
		}
		found = append(found, control.Selection{Ports: control.Ports{Port: name}, GIDs: gids, LIDs: lids})
	}
	if found == nil {
		return nil, failure
	}
	return found, nil
}

// namesFlag adds --names, and returns a function that gives the namer: nil unless names are wanted.
func (f *peerFlags) namesFlag() func(context.Context) (*target.Namer, error) {
	wanted := f.cmd.Flags().Bool("names", false, "show nodes' names, which takes queries to the SA; --node-name-map implies it")
	return func(ctx context.Context) (*target.Namer, error) {
		if !*wanted && !f.cmd.Flags().Changed("node-name-map") {
			return nil, nil
		}
		return f.namer(ctx)
	}
}

func (f *peerFlags) namer(ctx context.Context) (*target.Namer, error) {
	m, err := f.parser.Map()
	if err != nil {
		return nil, usageError(err)
	}
	_, lookups, err := f.lookups(ctx)
	return target.NewNamer(m, lookups), err
}

// collectEach is collect for each request in turn.
func collectEach[Req, Item any](ctx context.Context, daemon control.Client, call control.Call[Req, Item], requests []Req) ([]Item, error) {
	items := []Item{}
	for _, req := range requests {
		more, err := collect(ctx, daemon, call, req)
		if err != nil {
			return nil, err
		}
		items = append(items, more...)
	}
	return items, nil
}
