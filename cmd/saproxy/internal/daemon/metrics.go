package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/metrics"
)

func (d *daemon) metrics() (extension, error) {
	if d.opts.Metrics == "" {
		return extension{}, nil
	}
	ln, err := net.Listen("tcp", d.opts.Metrics)
	if _, malformed := errors.AsType[*net.AddrError](err); malformed {
		return extension{}, control.Errorf(control.Invalid, "--metrics: %v; write it as 127.0.0.1:9742, or :9742 for every address", err)
	} else if err != nil {
		return extension{}, fmt.Errorf("--metrics: %w", err)
	}
	d.log.Info("serving metrics", "url", "http://"+ln.Addr().String()+"/metrics")
	return extension{
		run:   func(ctx context.Context) error { return metrics.Serve(ctx, ln, d.status, d.log) },
		close: func() { ln.Close() },
	}, nil
}
