package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/names"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/target"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/sa"
)

const targetHelp = `

TARGET is a node's name, a node's or a port's GUID, a LID, a GID, or the IP
address of an IPoIB neighbour. A name is one from the node name map, a node's
description, or the first word of either.`

// nameMapFlag adds --node-name-map, and returns a parser of targets that uses it.
func nameMapFlag(cmd *cobra.Command) target.Parser {
	file := cmd.Flags().String("node-name-map", "", "take nodes' names from `FILE` (default "+names.DefaultPath+")")
	return target.Parser{Map: func() (names.Map, error) { return names.Load(*file) }, Neighbors: target.Neighbors}
}

// targetFlags adds the flags that name a target. The function that it returns gives the
// readings of them or of the argument, of which there are two for a GUID of either kind.
func targetFlags(cmd *cobra.Command) func(args []string) ([]sa.Target, error) {
	cmd.Args = cobra.MaximumNArgs(1)
	parser := nameMapFlag(cmd)
	var named []sa.Target
	add := func(name, usage string, parse func(string) (sa.Target, error)) {
		cmd.Flags().Func(name, usage, func(s string) error {
			t, err := parse(s)
			named = append(named, t)
			return err
		})
	}
	add("gid", "the target is the port with this `GID`", targetBy(mad.ParseGID, sa.ByGID))
	add("lid", "the target is the port with this `LID`", targetBy(target.ParseLID, sa.ByLID))
	add("guid", "the target is the node with this `GUID`", targetBy(mad.ParseGUID, sa.ByNodeGUID))
	add("port-guid", "the target is the port with this `GUID`", targetBy(mad.ParseGUID, sa.ByPortGUID))
	nodeNames := cmd.Flags().StringArray("name", nil, "the target is the node with this `NAME`")

	return func(args []string) ([]sa.Target, error) {
		switch {
		case len(named)+len(*nodeNames)+len(args) > 1:
			return nil, errors.New("name one target: as an argument, or with one flag")
		case len(args) == 1:
			t, err := parser.Parse(args[0])
			return t.Readings, err
		case len(*nodeNames) == 1:
			t, err := parser.Name((*nodeNames)[0])
			return t.Readings, err
		case len(named) == 1:
			return named, nil
		}
		return []sa.Target{{}}, nil
	}
}

func targetBy[T any](parse func(string) (T, error), by func(T) sa.Target) func(string) (sa.Target, error) {
	return func(s string) (sa.Target, error) {
		v, err := parse(s)
		return by(v), err
	}
}
