package main

import (
	"context"
	"encoding"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/capture"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/inspect"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/live"
	"github.com/saproxy/saproxy/mad"
)

// input is the capture at path, or for "-" the command's standard input.
func input(cmd *cobra.Command, path string) inspect.Input {
	return inspect.Input{Path: path, Stdin: cmd.InOrStdin()}
}

// liveFlags adds the flags that choose where capture and top get traffic from.
func liveFlags(cmd *cobra.Command) *live.Source {
	s := &live.Source{Daemon: controlFlag(cmd)}
	cmd.Flags().StringVar(&s.Ports.Port, "port", "", "only this `PORT`")
	cmd.Flags().BoolVar(&s.Host, "host", false, "all the SA traffic of this host, with no daemon; takes root")
	cmd.MarkFlagsMutuallyExclusive("host", "control")
	return s
}

// openLive begins a capture.
func openLive(ctx context.Context, cmd *cobra.Command, s *live.Source, o capture.Options) (live.Capture, error) {
	if sides := o.Filter.Sides; s.Host && len(sides) > 0 && !slices.Contains(sides, capture.ClientSide) {
		return live.Capture{}, usageError(errors.New("--side sa is the daemon's: with --host, all queries count as clients'"))
	}
	return s.Open(ctx, cmd.ErrOrStderr(), o)
}

// filterFlags adds the flags that select queries, with a prefix before each name.
func filterFlags(cmd *cobra.Command, prefix string, f *capture.Filter) {
	listFlag(cmd, prefix+"class", "only these `CLASSES` of MAD: sa, device, master", &f.Classes, fromText)
	listFlag(cmd, prefix+"side", "only this `SIDE` of the proxy: client or sa", &f.Sides, fromText)
	listFlag(cmd, prefix+"client", "only these `KINDS` of client: mad, ipoib, rdma_cm, srp, api", &f.Clients, fromText)
	listFlag(cmd, prefix+"method", "only requests with these `METHODS`, and their responses", &f.Methods, mad.ParseMethod)
	listFlag(cmd, prefix+"attr", "only these `ATTRIBUTES`, such as PathRecord", &f.Attrs, mad.ParseAttr)
	listFlag(cmd, prefix+"lid", "only messages from or to these `LIDS`", &f.LIDs, mad.ParseLID)
	listFlag(cmd, prefix+"gid", "only requests that name one of these `GIDS`, and their responses", &f.GIDs, mad.ParseGID)
	listFlag(cmd, prefix+"dlid", "only queries for paths to these `LIDS`, and their responses", &f.DLIDs, mad.ParseLID)
}

// listFlag adds a flag that may be repeated, or given a list with commas.
func listFlag[T any](cmd *cobra.Command, name, usage string, list *[]T, parse func(string) (T, error)) {
	cmd.Flags().Func(name, usage, func(s string) error {
		for word := range strings.SplitSeq(s, ",") {
			v, err := parse(word)
			if err != nil {
				return err
			}
			*list = append(*list, v)
		}
		return nil
	})
}

func fromText[T any, P interface {
	*T
	encoding.TextUnmarshaler
}](s string) (v T, err error) {
	err = P(&v).UnmarshalText([]byte(s))
	return v, err
}
