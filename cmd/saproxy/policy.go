package main

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/config"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/daemon"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
)

func newPolicyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "policy",
		Short: "Check a configuration file, or see what its rules do to a query",
	}
	cmd.AddCommand(newPolicyCheckCommand(), newPolicyExplainCommand())
	return cmd
}

// policyFile adds --config, and returns a function that picks between it and an argument.
func policyFile(cmd *cobra.Command) func(args []string) (string, error) {
	cmd.Args = cobra.MaximumNArgs(1)
	file := cmd.Flags().String("config", config.DefaultPath, "the configuration `FILE`")
	return func(args []string) (string, error) {
		switch {
		case len(args) == 0:
			return *file, nil
		case cmd.Flags().Changed("config"):
			return "", usageError(errors.New("name the file once: as an argument, or with --config"))
		}
		return args[0], nil
	}
}

type policyReport struct {
	File        string           `json:"file"`
	Rules       int              `json:"rules"`
	Errors      []config.Problem `json:"errors"`
	Unreachable []config.Problem `json:"unreachable"`
	Warnings    []config.Problem `json:"warnings"`
	Digest      string           `json:"digest,omitempty"` // as status shows it
}

func (r policyReport) String() string {
	var b strings.Builder
	for _, w := range r.Warnings {
		fmt.Fprintf(&b, "%s: line %d: warning: %s\n", r.File, w.Line, w.Message)
	}
	if len(r.Unreachable) > 0 {
		fmt.Fprintln(&b, &config.Error{File: r.File, Problems: r.Unreachable})
	} else {
		fmt.Fprintf(&b, "%s: ok, %s, digest %s\n", r.File, view.Plural(r.Rules, "rule", "rules"), r.Digest)
	}
	return b.String()
}

func newPolicyCheckCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check [FILE]",
		Short: "Report a file's errors, likely slips, and rules that can never match",
		Long: `Read a configuration file as the daemon would, and report each error with its line.
Warn of what is valid but probably a slip, and print the digest that status will show.
It needs no daemon and no port.

With --files, also open the key files and look up the group that it names, as the daemon
does when it starts. Use that on the node, to validate a file before it is put in place.

Exit status: 0 fine or only warnings, 1 the file loads but a rule can never match, 2 it does not load.`,
		Example: "  saproxy policy check /etc/saproxy/saproxy.toml",
	}
	pickFile, asJSON := policyFile(cmd), jsonFlag(cmd)
	withFiles := cmd.Flags().Bool("files", false, "also open the files that the configuration names")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		file, err := pickFile(args)
		if err != nil {
			return err
		}
		out := cmd.OutOrStdout()
		report := policyReport{File: file, Errors: []config.Problem{}, Unreachable: []config.Problem{}, Warnings: []config.Problem{}}
		load := config.Load
		if *withFiles {
			load = daemon.LoadAndCheck
		}
		cfg, err := load(file)
		if bad, ok := errors.AsType[*config.Error](err); ok && *asJSON {
			report.Errors = bad.Problems
			return errors.Join(printJSON(out, report), exitStatus(2))
		} else if err != nil {
			return usageError(err)
		}
		report.Rules, report.Digest = len(cfg.RuleLines), config.ShortDigest(cfg.Digest())
		report.Warnings = append(report.Warnings, cfg.Warnings()...)
		report.Unreachable = append(report.Unreachable, cfg.Unreachable()...)
		if *asJSON {
			err = printJSON(out, report)
		} else {
			_, err = io.WriteString(out, report.String())
		}
		if err == nil && len(report.Unreachable) > 0 {
			return exitStatus(1)
		}
		return err
	}
	return cmd
}
