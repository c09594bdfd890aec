// Package metrics shows the daemon's status to Prometheus.
package metrics

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
)

const (
	maxConnections = 64
	maxScrapes     = 4 // at one time
	maxHeader      = 8 << 10
	scrapeTimeout  = 10 * time.Second // to send a request, and again to take the response
)

func newRegistry(c prometheus.Collector) *prometheus.Registry {
	r := prometheus.NewRegistry()
	r.MustRegister(c, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return r
}

// Serve answers GET /metrics on ln until ctx ends. It reads the status at each scrape,
// and does nothing in between.
func Serve(ctx context.Context, ln net.Listener, status func() control.Status, log *slog.Logger) error {
	return ServeCollector(ctx, ln, collector(status), log)
}

// ServeCollector is Serve for any collector's metrics.
func ServeCollector(ctx context.Context, ln net.Listener, c prometheus.Collector, log *slog.Logger) error {
	errorLog := slog.NewLogLogger(log.Handler(), slog.LevelWarn)
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(newRegistry(c), promhttp.HandlerOpts{
		ErrorLog: errorLog, MaxRequestsInFlight: maxScrapes,
		DisableCompression: true, // a compressor costs a megabyte, to save a few kilobytes
	}))
	var open atomic.Int32
	server := &http.Server{
		Handler: mux, ErrorLog: errorLog, MaxHeaderBytes: maxHeader,
		ReadTimeout: scrapeTimeout, WriteTimeout: scrapeTimeout,
		ConnState: func(conn net.Conn, state http.ConnState) {
			if state == http.StateNew && open.Add(1) > maxConnections {
				conn.Close()
			} else if state == http.StateClosed {
				open.Add(-1)
			}
		},
	}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.Serve(ln); err != http.ErrServerClosed {
		return fmt.Errorf("serve metrics: %w", err)
	}
	return nil
}
