package service

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/reach"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/target"
	"github.com/saproxy/saproxy/proxy/sa"
)

// FlushTarget has the master at client flush each of t's ports. The SA on the master's own
// fabric tells which they are, and has so long to answer.
func FlushTarget(ctx context.Context, client control.Client, t target.Target, patience time.Duration) (flushed Flushed, failure error) {
	status, err := StatusCall.Do(ctx, client, control.None{})
	if err != nil {
		return flushed, err
	}
	requests, err := flushesOf(ctx, t, status.Port, patience)
	if err != nil {
		return flushed, err
	}
	for _, r := range requests { // a master that fails one still keeps it for nodes that ask later
		flushed, err = FlushCall.Do(ctx, client, r)
		failure = cmp.Or(failure, err)
	}
	return flushed, failure
}

func flushesOf(ctx context.Context, t target.Target, port string, patience time.Duration) (requests []master.Flush, err error) {
	direct, err := reach.SA(port, sa.DefaultConfig())
	if err != nil {
		return nil, fmt.Errorf("%w; --gid and --lid need no port", err)
	}
	defer direct.Close()
	direct.Lookup.Timeout = patience
	gids, lids, err := t.Ports(ctx, direct.Lookup)
	for _, gid := range gids {
		requests = append(requests, master.Flush{GID: &gid})
	}
	for _, lid := range lids {
		requests = append(requests, master.Flush{LID: &lid})
	}
	return requests, err
}
