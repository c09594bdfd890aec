package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/config"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/ports"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/steer"
	"github.com/saproxy/saproxy/mad"
)

func newUnsteerCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "unsteer",
		Short: "Point steered ports at the real SM again",
		Long: `Repair ports that "saproxy run --steer" left pointing at themselves.

The daemon does this when it stops, and its guardian process when it is killed,
so this is for when both were killed. Other ports are left as they are.`,
		Args: cobra.NoArgs,
	}
	flags := cmd.Flags()
	names := flags.StringArray("port", nil, "repair this `PORT`; may be repeated (default: every port)")
	smLID := flags.String("sm-lid", "", "the real SM's `LID`, if it is not on record; needs --port")
	configFile := flags.String("config", "", "take the M_Key from this `FILE`, if it is not on record")
	guardian := flags.Bool("guardian", false, "")
	flags.MarkHidden("guardian")

	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if *guardian {
			return guard(cmd.ErrOrStderr())
		}
		var sm mad.LID
		if *smLID != "" {
			if sm, err = mad.ParseLID(*smLID); err != nil {
				return usageError(err)
			}
			if !sm.IsUnicast() || len(*names) == 0 {
				return usageError(errors.New("--sm-lid takes a unicast LID, and needs --port"))
			}
		}
		for _, name := range *names {
			if err := ports.Check(name); err != nil {
				return usageError(err)
			}
		}
		var c config.Config
		if *configFile != "" {
			if c, err = config.Load(*configFile); err != nil {
				return usageError(err)
			}
		}
		return unsteer(cmd.OutOrStdout(), *names, sm, c.MKey)
	}
	return cmd
}

func unsteer(w io.Writer, names []string, sm mad.LID, mkey uint64) error {
	repaired, err := steer.DefaultDir().RepairAll(names, sm, mkey)
	for _, r := range repaired {
		fmt.Fprintf(w, "%s points at the SM again, at LID %d\n", r.Port, r.SMLID)
	}
	if err == nil && len(repaired) == 0 {
		fmt.Fprintln(w, "No port was left steered.")
	}
	return err
}

func guard(log io.Writer) error {
	// A service manager that finds the daemon dead sends SIGTERM to what is left.
	signal.Ignore(syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGPIPE)
	name, lid, err := steer.DefaultDir().Guard(os.Stdin, ports.Open)
	if lid != 0 {
		fmt.Fprintf(log, "saproxy: the daemon died; %s points at the SM again, at LID %d\n", name, lid)
	}
	return err
}
