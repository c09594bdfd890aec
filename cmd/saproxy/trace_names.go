package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/inspect"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/names"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/reach"
	"github.com/saproxy/saproxy/proxy/sa"
)

// nameFlags are the flags with which dump and top name ports. Each of them switches names on.
type nameFlags struct {
	on            bool
	mapFile, from string
}

func (f *nameFlags) add(cmd *cobra.Command, usage string) {
	cmd.Flags().BoolVar(&f.on, "names", false, usage)
	cmd.Flags().StringVar(&f.mapFile, "node-name-map", "", "name ports by this `FILE` (default "+names.DefaultPath+")")
	cmd.Flags().StringVar(&f.from, "names-from", "", "name ports by the node descriptions at this `PORT`'s SA")
}

// load asks the SA at --names-from. Without that flag it asks at the port that ownPort
// gives, unless that is nil, and goes on without those names if it cannot.
func (f *nameFlags) load(cmd *cobra.Command, ownPort func() string) (inspect.Names, error) {
	if !f.on && f.mapFile == "" && f.from == "" {
		return inspect.Names{}, nil
	}
	m, err := names.Load(f.mapFile)
	if err != nil {
		return inspect.Names{}, usageError(err)
	}
	directory := names.NewDirectory(m)
	if f.from != "" {
		if err := addNodes(cmd, directory, f.from); err != nil {
			return inspect.Names{}, fmt.Errorf("--names-from: %w", err)
		}
	} else if ownPort != nil {
		if err := addNodes(cmd, directory, ownPort()); err != nil {
			fmt.Fprintf(cmd.ErrOrStderr(), "saproxy: warning: no node descriptions from the SA: %v\n", err)
		}
	}
	return inspect.Names{Directory: directory}, nil
}

// addNodes takes one query, for the table of all nodes.
func addNodes(cmd *cobra.Command, directory *names.Directory, spec string) error {
	direct, err := reach.SA(spec, sa.DefaultConfig())
	if err != nil {
		return err
	}
	defer direct.Close()
	return directory.Learn(cmd.Context(), direct.Lookup, sa.Target{})
}
