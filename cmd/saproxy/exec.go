package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os/exec"

	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/execns"
)

func newExecCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "exec [flags] -- CMD [ARG]...",
		Short: "Run a program through the proxy",
		Long: `Run CMD, and whatever it starts, with its SA queries going to the local daemon.

CMD gets a mount namespace in which each served port's sm_lid file holds the port's
own LID, which reaches programs that find the SA through libibumad. Without root this
takes a user namespace. If the daemon goes away, the file names the real SM again.
With no daemon or no namespace, CMD runs directly. Either comes with a warning.

The exit status is CMD's: 127 if it is not found, and 126 if it cannot be run.`,
		Example: "  saproxy exec -- saquery -p --src-to-dst 4:9",
		Args:    cobra.MinimumNArgs(1),
	}
	cmd.Flags().SetInterspersed(false)
	client := controlFlag(cmd)
	reports := cmd.Flags().Bool("reports", false, "have the daemon give up the Report method while CMD runs, for a CMD that subscribes to notices")
	inside := cmd.Flags().Bool("inside", false, "")
	cmd.Flags().MarkHidden("inside")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		say := func(format string, v ...any) { fmt.Fprintf(cmd.ErrOrStderr(), "saproxy: "+format+"\n", v...) }
		direct := func(err error) { say("warning: the command will ask the SA directly: %v", err) }
		var err error
		if *inside {
			err = execns.Enter(args, direct)
		} else {
			status, startErr := execns.Run(cmd.Context(), execns.Options{
				Client: *client, Reports: *reports, Helper: []string{"/proc/self/exe", "exec", "--inside", "--"},
				Say: func(text string) { say("%s", text) },
			}, args)
			switch {
			case startErr == nil:
				return exitStatus(execns.Reraise(status))
			case *reports && control.CodeOf(startErr) == control.Denied:
				return fmt.Errorf("--reports: %w", startErr)
			}
			direct(startErr)
			err = execns.Exec(args)
		}
		say("%v", err)
		if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
			return exitStatus(127)
		}
		return exitStatus(126)
	}
	return cmd
}
