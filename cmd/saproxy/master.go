package main

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/config"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/logs"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/service"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/smview"
)

func newMasterCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "master --key FILE",
		Short: "Watch the fabric once for all nodes",
		Long: `Watch the fabric and OpenSM's files, and tell the nodes when their paths stop being
true, which ServiceIDs are alike, and which rules apply.

Run it on each SM's host. It runs in the foreground: SIGTERM ends it, and SIGHUP
reloads its rules. Nodes use it once [master] public_key names its public key.`,
		Example: `  saproxy master --key /etc/saproxy/master
  saproxy master --key /etc/saproxy/master --port mlx5_0:1 --rules /etc/saproxy/fleet.toml`,
		Args: cobra.NoArgs,
	}
	opts := service.Options{Version: buildVersion().Version}
	var logFormat, logLevel string
	flags := cmd.Flags()
	flags.StringVar(&opts.Key, "key", "", "sign with the private key in `FILE`, from 'saproxy keygen'")
	ports := flags.StringArray("port", nil, "serve `PORT`, once it exists (default: the one that an SM runs on, or else the first active one)")
	flags.StringVar(&opts.OpenSMConfig, "opensm-config", "", "OpenSM's configuration `FILE`, which also gives the SA key (default: that of the running OpenSM)")
	flags.StringVar(&opts.RoutingEngine, "routing-engine", "", "the `NAME` of the SM's routing engine, where its process is out of reach")
	flags.BoolVar(&opts.ShareTables, "share-tables", false, "ask the SA for one pair of each kind, and let nodes build their tables from those answers")
	flags.StringVar(&opts.Rules, "rules", "", "give all nodes the [[rule]] tables in `FILE`")
	flags.StringVar(&opts.Control, "control", service.Socket, "listen for 'saproxy fleet' on `SOCKET`")
	flags.StringVar(&opts.Metrics, "metrics", "", "serve Prometheus metrics on `ADDR`, such as 127.0.0.1:9743")
	flags.StringVar(&logFormat, "log-format", "text", "log in `FORMAT` text or json")
	flags.StringVar(&logLevel, "log-level", "info", "log from `LEVEL` debug, info, warn or error")
	cmd.MarkFlagRequired("key")
	completeWith(cmd, "routing-engine", smview.EngineNames()...)
	completeWith(cmd, "log-format", "text", "json")
	completeWith(cmd, "log-level", "debug", "info", "warn", "error")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		log, err := overrideLog(config.Log{}, logFormat, logLevel)
		if err != nil {
			return usageError(err)
		}
		if len(*ports) > 1 {
			return usageError(fmt.Errorf("a master serves one port, and --port names %d: run one for each fabric, as 'systemctl enable --now saproxy-master@%s' does",
				len(*ports), (*ports)[0]))
		} else if len(*ports) == 1 {
			opts.Port = (*ports)[0]
		}
		crashBySignal()
		ctx, stop := interruptible(cmd)
		defer stop()
		reload := make(chan os.Signal, 1)
		signal.Notify(reload, syscall.SIGHUP)
		signal.Ignore(syscall.SIGPIPE) // the master must outlive the reader of its log

		logger := logs.New(cmd.ErrOrStderr(), log.Format == config.LogJSON, log.Level)
		defer logger.Flush()
		opts.Log, opts.Reload = logger.Logger, reload
		return service.Run(ctx, opts)
	}
	return cmd
}
