package main

import (
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/config"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/daemon"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/logs"
)

func newRunCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run the daemon",
		Long: `Run the daemon in the foreground. SIGTERM ends it, and SIGHUP reloads its rules.

Without --port it serves every InfiniBand port, and those that appear later.`,
		Example: `  saproxy run
  saproxy run --port mlx5_0:1 --metrics 127.0.0.1:9742
  saproxy run --port sim          # the embedded fabric: no hardware, no root`,
		Args: cobra.NoArgs,
	}
	opts := daemon.Options{Version: buildVersion().Version}
	var logFormat, logLevel string
	flags := cmd.Flags()
	flags.StringArrayVar(&opts.Ports, "port", nil, "serve `PORT`: mlx5_0:1, mlx5_0, ibsim:NODE or sim; may be repeated")
	flags.StringVar(&opts.Config.Path, "config", "", "read `FILE` (default "+config.DefaultPath+", if it exists)")
	flags.StringVar(&opts.Control, "control", "", "listen for commands on `SOCKET`"+controlDefault)
	flags.BoolVar(&opts.Steer, "steer", false, "make each port name itself as the SM, so that all its SA clients come here (default [steer] enabled)")
	flags.StringVar(&opts.Metrics, "metrics", "", "serve Prometheus metrics on `ADDR`, such as 127.0.0.1:9742 (default [metrics] listen)")
	flags.StringVar(&logFormat, "log-format", "", "log in `FORMAT` text or json (default [log] format, or text)")
	flags.StringVar(&logLevel, "log-level", "", "log from `LEVEL` debug, info, warn or error (default [log] level, or info)")
	checkCapture := runCaptureFlags(cmd, &opts.Capture)
	completeWith(cmd, "log-format", "text", "json")
	completeWith(cmd, "log-level", "debug", "info", "warn", "error")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := checkCapture(); err != nil {
			return err
		}
		crashBySignal()
		ctx, stop := interruptible(cmd)
		defer stop()
		reload := make(chan os.Signal, 1)
		signal.Notify(reload, syscall.SIGHUP)
		opts.Reload = reload
		// The daemon must outlive the reader of its log.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

		if opts.Config.Path == "" {
			opts.Config = daemon.Source{Path: config.DefaultPath, Optional: true}
		}
		cfg, err := opts.Config.Load()
		if err != nil {
			return usageError(err)
		}
		if !flags.Changed("steer") {
			opts.Steer = cfg.Steer
		}
		if !flags.Changed("metrics") {
			opts.Metrics = cfg.Metrics
		}
		log, err := overrideLog(cfg.Log, logFormat, logLevel)
		if err != nil {
			return usageError(err)
		}
		logger := logs.New(cmd.ErrOrStderr(), log.Format == config.LogJSON, log.Level)
		defer logger.Flush()
		opts.Log, opts.LogDropped = logger.Logger, logger.Dropped
		return daemon.Run(ctx, opts, cfg)
	}
	return cmd
}

// crashBySignal makes a panic, or the SIGABRT of systemd's watchdog, end the process by
// that signal. Go would exit with 2, the status of a bad configuration, after which the units do not restart.
func crashBySignal() { debug.SetTraceback("crash") }

func overrideLog(log config.Log, format, level string) (config.Log, error) {
	switch f := config.LogFormat(format); f {
	case config.LogText, config.LogJSON:
		log.Format = f
	case "":
	default:
		return log, fmt.Errorf("--log-format %q: use text or json", format)
	}
	if level != "" && log.Level.UnmarshalText([]byte(level)) != nil {
		return log, fmt.Errorf("--log-level %q: use debug, info, warn or error", level)
	}
	return log, nil
}
