package main

import (
	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/config"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/doctor"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/ports"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
)

func newDoctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check this host, and say how to fix what is wrong",
		Long: `Check the kernel modules, the devices and access to them, each port's state,
the SA, loopback to the port's own LID, netlink, ibacm, an SM on this host, and
whether a port was left steered. If the configuration names a master, it checks
the key and the way there. It changes nothing.

The exit status is 1 if a check failed. Warnings do not count.`,
		Args: cobra.NoArgs,
	}
	names := cmd.Flags().StringArray("port", nil, "check this `PORT`; may be repeated (default: every InfiniBand port)")
	configFile := cmd.Flags().String("config", "", "take [master] from `FILE` (default: the daemon's, or else "+config.DefaultPath+")")
	client, asJSON := controlFlag(cmd), jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		for _, name := range *names {
			if err := ports.Check(name); err != nil {
				return usageError(err)
			}
		}
		report := doctor.Examine(cmd.Context(), *client, *names, *configFile)
		if *asJSON {
			err = printJSON(cmd.OutOrStdout(), report)
		} else {
			err = report.Print(cmd.OutOrStdout(), view.TerminalOf(cmd.OutOrStdout()))
		}
		if err == nil && !report.Healthy {
			return exitStatus(1)
		}
		return err
	}
	return cmd
}
