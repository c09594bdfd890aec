package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/capture"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/config"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/inspect"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
)

// maxTop bounds the lines of a ranking.
const maxTop = 100_000

type dumpFlags struct {
	filter           capture.Filter
	names            nameFlags
	json             *bool
	verbose, summary bool
	report, config   string
	top              int
}

func newDumpCommand() *cobra.Command {
	var f dumpFlags
	cmd := &cobra.Command{
		Use:   "dump FILE",
		Short: "Decode or summarize a capture",
		Long: `Print a line for each SA message in a capture, with RMPP reassembled, and for
those of Device Management and of the master.

FILE is pcap, pcapng, or text with hex dumps such as 'saquery -d -d -d' prints,
gzipped or not; "-" is the standard input.`,
		Example: `  saproxy dump -v --attr NodeRecord sa.pcapng
  saproxy dump --summary --config saproxy.toml ibdump.pcap
  saproxy capture -w - | saproxy dump --json -`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd, args[0]) },
	}
	f.json = jsonFlag(cmd)
	flags := cmd.Flags()
	flags.BoolVarP(&f.verbose, "verbose", "v", false, "add a line for each record, with all its fields")
	flags.BoolVar(&f.summary, "summary", false, "print who asked what, how it went, what a proxy would have saved, and a verdict")
	flags.StringVar(&f.report, "report", "", "write the summary, with plots, to this HTML `FILE`")
	flags.StringVar(&f.config, "config", "", "predict the hit rate with this configuration `FILE`, not the defaults")
	flags.IntVar(&f.top, "top", 10, "lines in each ranking of the summary")
	flags.StringSliceVar(&f.filter.Ports, "port", nil, "only these `PORTS` of a pcapng file")
	filterFlags(cmd, "", &f.filter)
	f.names.add(cmd, "name ports, from what the capture and the node name map tell")
	return cmd
}

func (f *dumpFlags) run(cmd *cobra.Command, path string) error {
	summarize, cfg := f.summary || f.report != "", config.Default()
	switch {
	case f.top < 1 || f.top > maxTop:
		return usageError(fmt.Errorf("--top must be from 1 to %d", maxTop))
	case f.config != "" && !summarize:
		return usageError(errors.New("--config goes with --summary or --report"))
	case f.report != "" && !isPage(f.report):
		return usageError(fmt.Errorf("--report %s: the name must end in .html, so that no capture is overwritten", f.report))
	case f.config != "":
		var err error
		if cfg, err = config.Load(f.config); err != nil {
			return usageError(err)
		}
	}
	names, err := f.names.load(cmd, nil)
	if err != nil {
		return err
	}
	in := input(cmd, path)
	in.ReadAhead(&f.filter, names)
	t, err := in.Open()
	if err != nil {
		return err
	}
	defer t.Close()
	var pipeline inspect.Pipeline
	if !in.Rereadable() {
		t.BeforeRead = pipeline.Push
	}
	if summarize {
		host, _ := os.Hostname()
		cfg.Engine.Policy = cfg.Rules.OnHost(host)
		s := inspect.NewSummarizer(cfg.Engine, f.top, names)
		end, _ := pipeline.Run(t.Reader, &f.filter, s)
		return f.summarize(cmd, t, s, end)
	}
	t.AllClasses = true
	listing := &inspect.Listing{Printer: inspect.Printer{Verbose: f.verbose, Names: names}, Out: cmd.OutOrStdout(), JSON: *f.json}
	end, err := pipeline.Run(t.Reader, &f.filter, listing)
	if err = cmp.Or(err, t.Finish(cmd.ErrOrStderr(), end)); err == nil && listing.Printed == 0 {
		fmt.Fprintf(cmd.ErrOrStderr(), "saproxy: warning: %s: nothing to print: it has %d messages, and none is selected\n", t.Name, t.Stats().Messages)
	}
	return err
}

func isPage(path string) bool { return filepath.Ext(path) == ".html" || filepath.Ext(path) == ".htm" }

func (f *dumpFlags) summarize(cmd *cobra.Command, t *inspect.File, s *inspect.Summarizer, end error) error {
	// What came before the damage in a file is still worth its summary.
	damage := t.Finish(cmd.ErrOrStderr(), end)
	if damage != nil && t.Stats().Messages == 0 {
		return damage
	}
	warnings := t.Warnings(end)
	if damage != nil {
		warnings = append(warnings, end.Error())
	}
	return errors.Join(f.show(cmd, filepath.Base(t.Name), s.Summary(t.Stats()), warnings), damage)
}

func (f *dumpFlags) show(cmd *cobra.Command, name string, summary *inspect.Summary, warnings []string) (err error) {
	configName := cmp.Or(f.config, "the default configuration")
	if f.report != "" {
		page, err := summary.Report(name, configName, warnings)
		if err == nil {
			err = os.WriteFile(f.report, page, 0o644)
		}
		if err != nil {
			return err
		}
		fmt.Fprintln(cmd.ErrOrStderr(), "Wrote", f.report)
	}
	if *f.json {
		err = view.NewJSONEncoder(cmd.OutOrStdout()).Encode(summary)
	} else if f.summary {
		_, err = cmd.OutOrStdout().Write(summary.Text(configName))
	}
	return err
}
