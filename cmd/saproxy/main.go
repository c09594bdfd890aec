// Saproxy answers InfiniBand Subnet Administration queries on the node that asks them.
// Run "saproxy help" for its commands.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
)

func main() { os.Exit(execute(newRootCommand(), os.Stderr)) }

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "saproxy",
		Short: "A caching proxy for InfiniBand Subnet Administration",
		Long: `saproxy answers a node's path queries locally, so that the subnet's one SA
does not have to, and follows the fabric so that the answers stay the SA's.

Exit status: 0 fine, 1 failed or differs, 2 bad usage or configuration.`,
		Version:       buildVersion().Version,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(
		newDemoCommand(),
		newBenchCommand(),
		newQueryCommand(),
		newPolicyCommand(),
		newExecCommand(),
		newUnsteerCommand(),
		newDoctorCommand(),
		newRunCommand(),
		newStatusCommand(),
		newCacheCommand(),
		newVerifyCommand(),
		newFlushCommand(),
		newPreloadCommand(),
		newReloadCommand(),
		newWatchCommand(),
		newTopCommand(),
		newCaptureCommand(),
		newDumpCommand(),
		newReplayCommand(),
		newMasterCommand(),
		newKeygenCommand(),
		newFleetCommand(),
		newVersionCommand(),
	)
	return root
}

// exitStatus is an error that ends the program with that status and no message.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

type badUsage struct{ error }

func (u badUsage) Unwrap() error { return u.error }

// usageError marks err, if there is one, as a mistake in the command line or the
// configuration, which has exit status 2.
func usageError(err error) error {
	if err == nil {
		return nil
	}
	return badUsage{err}
}

// execute runs the command line and returns the exit status.
func execute(root *cobra.Command, stderr io.Writer) int {
	// Cobra's complaints about flags and arguments have no type of their own. They are
	// the errors that come before any command has begun.
	root.InitDefaultCompletionCmd()
	began := false
	notifyOnRun(root, func() { began = true })
	cmd, err := root.ExecuteC()
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	fmt.Fprintf(stderr, "saproxy: %v\n", err)
	if !began {
		fmt.Fprintf(stderr, "Run '%s --help' for usage.\n", cmd.CommandPath())
		return 2
	}
	if _, ok := errors.AsType[badUsage](err); ok || control.CodeOf(err) == control.Invalid {
		return 2
	}
	return 1
}

func notifyOnRun(cmd *cobra.Command, begin func()) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			begin()
			return run(cmd, args)
		}
	} else if cmd.Run == nil && cmd.HasParent() {
		// Left alone, a group of commands answers a misspelt member with help and status 0.
		cmd.Args = cobra.NoArgs
		cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	}
	for _, sub := range cmd.Commands() {
		notifyOnRun(sub, begin)
	}
}

// signalEcho is how long a signal may come again without meaning more: timeout(1) and
// others send it to the program, and then to its whole process group.
const signalEcho = 500 * time.Millisecond

// interruptible returns a context that ends at SIGINT or SIGTERM. A second signal ends
// the program.
func interruptible(cmd *cobra.Command) (context.Context, context.CancelFunc) {
	signalled, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	ctx, cancel := context.WithCancel(signalled)
	context.AfterFunc(ctx, func() { time.AfterFunc(signalEcho, stop) })
	return ctx, cancel
}
