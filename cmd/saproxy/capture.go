package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"reflect"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/capture"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/daemon"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/live"
)

// minFileSize keeps a forgotten unit from making a file of every packet.
const minFileSize = 4 << 10

func newCaptureCommand() *cobra.Command {
	var o daemon.CaptureOptions
	cmd := &cobra.Command{
		Use:   "capture -w FILE",
		Short: "Record the SA traffic of the daemon, or of the whole host",
		Long: `Record what the running daemon's clients ask, and what it asks the SA, until a
limit is reached or you interrupt it.

With --host, record every SA packet that this host sends or receives, OpenSM's and
the kernel's included. That takes root, but no daemon, and changes nothing.

A name that ends in .pcap gets ibdump's format. Any other gets pcapng, which notes
each packet's port and direction, and the daemon's decision or the sending program.`,
		Example: `  saproxy capture --host -w sa.pcapng --duration 1m
  saproxy capture -w ring.pcapng --file-size 100M --keep 5 --client rdma_cm
  saproxy capture -w - | wireshark -k -i -`,
		Args: cobra.NoArgs,
	}
	source := liveFlags(cmd)
	cmd.Flags().StringVarP(&o.Path, "write", "w", "", "the `FILE` to write, or - for the standard output")
	check := captureFlags(cmd, "", &o)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if o.Path == "" {
			return usageError(errors.New("name a file with -w FILE, or the standard output with -w -"))
		}
		if err := check(); err != nil {
			return err
		}
		if stdout, ok := cmd.OutOrStdout().(*os.File); ok && o.Path == "-" && term.IsTerminal(int(stdout.Fd())) {
			return usageError(errors.New("a capture is not for a terminal: pipe it into 'saproxy dump -', or name a file"))
		}
		return runCapture(cmd, source, o)
	}
	return cmd
}

// runCaptureFlags adds --capture and its relatives to run, and returns as captureFlags does.
func runCaptureFlags(cmd *cobra.Command, o *daemon.CaptureOptions) (check func() error) {
	cmd.Flags().StringVar(&o.Path, "capture", "", "record all SA traffic in this `FILE`, .pcapng or .pcap")
	checkShared := captureFlags(cmd, "capture-", o)
	return func() error {
		if o.Path == "-" {
			return usageError(errors.New("--capture takes a file: for a pipe, use 'saproxy capture -w -'"))
		}
		if o.Path == "" && !reflect.ValueOf(*o).IsZero() {
			return usageError(errors.New("the --capture-* flags go with --capture FILE"))
		}
		return checkShared()
	}
}

// captureFlags adds the flags of a capture, with a prefix before each name. The function
// that it returns checks and completes the options, once the flags are parsed.
func captureFlags(cmd *cobra.Command, prefix string, o *daemon.CaptureOptions) (check func() error) {
	flags := cmd.Flags()
	flags.Uint64Var(&o.Count, prefix+"count", 0, "stop recording after `N` messages")
	flags.DurationVar(&o.Duration, prefix+"duration", 0, "stop recording after this long")
	flags.Func(prefix+"file-size", "start a new file after `SIZE` bytes, such as 100M; K, M and G are powers of 1024", func(s string) (err error) {
		o.FileSize, err = parseFileSize(s)
		return err
	})
	flags.IntVar(&o.Keep, prefix+"keep", 0, "keep only the last `N` of those files")
	flags.BoolVar(&o.Force, prefix+"force", false, "replace files that exist")
	flags.BoolVar(&o.Keys, prefix+"keys", false, "record SM_Keys, ServiceKeys and M_Keys, which are otherwise blanked")
	filterFlags(cmd, prefix, &o.Filter)
	return func() error {
		switch o.Format = capture.FormatOf(o.Path); {
		case o.Duration < 0 || o.Keep < 0:
			return usageError(fmt.Errorf("--%[1]sduration and --%[1]skeep must not be negative", prefix))
		case o.Keep > 0 && o.FileSize == 0:
			return usageError(fmt.Errorf("--%[1]skeep goes with --%[1]sfile-size", prefix))
		case o.Path == "-" && o.FileSize > 0:
			return usageError(errors.New("--file-size takes a file, not the standard output"))
		}
		return nil
	}
}

func parseFileSize(s string) (uint64, error) {
	digits, shift := strings.TrimSuffix(strings.TrimSuffix(strings.ToUpper(s), "B"), "I"), 0
	for i, unit := range []string{"K", "M", "G"} {
		if number, ok := strings.CutSuffix(digits, unit); ok {
			digits, shift = number, 10*(i+1)
			break
		}
	}
	n, err := strconv.ParseUint(digits, 10, 63-shift)
	if err != nil || n<<shift < minFileSize {
		return 0, errors.New("give a size of at least 4K, such as 500K, 100M or 2G")
	}
	return n << shift, nil
}

func runCapture(cmd *cobra.Command, source *live.Source, o daemon.CaptureOptions) (err error) {
	ctx, stop := interruptible(cmd)
	defer stop()
	// The source comes first, so that no file is replaced for nothing.
	traffic, err := openLive(ctx, cmd, source, o.Options)
	if err != nil {
		return err
	}
	defer traffic.Close()
	out := capture.NewPatientOutput(ctx, o.Duration)
	if o.Path == "-" {
		out.Output = live.Pipe{Writer: cmd.OutOrStdout()}
	} else {
		files, createErr := out.Create(o.Destination)
		if errors.Is(createErr, fs.ErrExist) {
			return fmt.Errorf("%s exists: choose another name, or replace it with --force", o.Path)
		} else if createErr != nil {
			return createErr
		}
		defer func() { err = errors.Join(err, files.Close()) }()
		fmt.Fprintf(cmd.ErrOrStderr(), "Capturing to %s\n", o.Path)
	}
	totals, err := traffic.CopyTo(out)
	if err != nil {
		return err
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "%d %s captured, %d dropped\n", totals.Written, source.Unit(), totals.Dropped)
	if totals.Written+totals.Dropped == 0 {
		fmt.Fprintln(cmd.ErrOrStderr(), source.WhyNothing())
	}
	return nil
}
