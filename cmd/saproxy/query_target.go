package main

import (
	"errors"
	"math"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/config"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/sa"
)

// targetFlags adds the flags that name a target. The function that it returns gives the
// readings of them or of the argument, of which there are two for a GUID of either kind.
func targetFlags(cmd *cobra.Command) func(args []string) ([]sa.Target, error) {
	cmd.Args = cobra.MaximumNArgs(1)
	var named []sa.Target
	add := func(name, usage string, parse func(string) (sa.Target, error)) {
		cmd.Flags().Func(name, usage, func(s string) error {
			t, err := parse(s)
			named = append(named, t)
			return err
		})
	}
	add("gid", "the target is the port with this `GID`", targetBy(mad.ParseGID, sa.ByGID))
	add("lid", "the target is the port with this `LID`", targetBy(parseTargetLID, sa.ByLID))
	add("guid", "the target is the node with this `GUID`", targetBy(mad.ParseGUID, sa.ByNodeGUID))
	add("port-guid", "the target is the port with this `GUID`", targetBy(mad.ParseGUID, sa.ByPortGUID))
	add("name", "the target is the node with this `NAME`", nameTarget)

	return func(args []string) ([]sa.Target, error) {
		switch {
		case len(named)+len(args) > 1:
			return nil, errors.New("name one target: as an argument, or with one flag")
		case len(args) == 1:
			return guessTarget(args[0])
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

func nameTarget(s string) (sa.Target, error) {
	if s == "" {
		return sa.Target{}, errors.New("the node's name is empty")
	}
	return sa.ByName(s), nil
}

func parseTargetLID(s string) (mad.LID, error) {
	lid, err := config.Number[mad.LID](s, math.MaxUint16)
	if err == nil && lid == 0 {
		err = errors.New("no port has LID 0")
	}
	return lid, err
}

var (
	looksLikeGUID = regexp.MustCompile(`^(?i:0x[0-9a-f]{5,16}|[0-9a-f]{2}(:?[0-9a-f]{2}){7})$`)
	looksLikeLID  = regexp.MustCompile(`^(?i:0x[0-9a-f]{1,4}|[0-9]+)$`)
	looksLikeGID  = regexp.MustCompile(`^(?i:[0-9a-f]*:[0-9a-f:]*|(0x)?[0-9a-f]{32})$`)
)

func guessTarget(s string) ([]sa.Target, error) {
	parse := nameTarget
	switch s = strings.TrimSpace(s); {
	case looksLikeGUID.MatchString(s):
		guid, err := mad.ParseGUID(s)
		return []sa.Target{sa.ByNodeGUID(guid), sa.ByPortGUID(guid)}, err
	case looksLikeLID.MatchString(s):
		parse = targetBy(parseTargetLID, sa.ByLID)
	case looksLikeGID.MatchString(s):
		parse = targetBy(mad.ParseGID, sa.ByGID)
	}
	t, err := parse(s)
	return []sa.Target{t}, err
}
