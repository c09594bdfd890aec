package main

import (
	"encoding"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/capture"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/inspect"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/pcap"
)

// trace is a capture file that a command reads.
type trace struct {
	*pcap.Reader
	name string
	file io.ReadCloser
	// beforeRead, if set, runs before each read, which on a pipe may wait.
	beforeRead func()
}

// openTrace opens a file, or for "-" the standard input.
func openTrace(cmd *cobra.Command, path string) (t *trace, err error) {
	t = &trace{name: "standard input", file: io.NopCloser(cmd.InOrStdin())}
	if path != "-" {
		if t.file, err = os.Open(path); err != nil {
			return nil, err
		}
		t.name = path
	}
	if t.Reader, err = pcap.NewReader(t); err != nil {
		t.file.Close()
		return nil, fmt.Errorf("%s: %w", t.name, err)
	}
	return t, nil
}

// readAhead goes through a file once, if --dlid or names need what only later answers tell.
func readAhead(cmd *cobra.Command, path string, filter *capture.Filter, names inspect.Names) {
	if len(filter.DLIDs) == 0 && names.Directory == nil || !rereadable(path) {
		return
	}
	t, err := openTrace(cmd, path)
	if err != nil {
		return // the second pass reports whatever is wrong with the file
	}
	defer t.file.Close()
	for r, err := t.Next(); err == nil; r, err = t.Next() {
		filter.Match(r)
		names.Learn(r)
	}
}

// rereadable is false for a pipe.
func rereadable(path string) bool {
	info, err := os.Stat(path)
	return path != "-" && (err != nil || info.Mode().IsRegular())
}

func (t *trace) Read(p []byte) (int, error) {
	if t.beforeRead != nil {
		t.beforeRead()
	}
	return t.file.Read(p)
}

// warnings tells what was wrong with the file, given the error that ended it.
func (t *trace) warnings(end error) []string {
	list := inspect.Warnings(t.Stats())
	if errors.Is(end, pcap.ErrCut) {
		list = append(list, end.Error()+"; all before that was read")
	}
	return list
}

// finish prints the warnings, and returns the error that ended the file, unless it is one of them.
func (t *trace) finish(cmd *cobra.Command, end error) error {
	for _, w := range t.warnings(end) {
		fmt.Fprintf(cmd.ErrOrStderr(), "saproxy: warning: %s: %s\n", t.name, w)
	}
	if end == nil || end == io.EOF || errors.Is(end, pcap.ErrCut) {
		return nil
	}
	return fmt.Errorf("%s: %w", t.name, end)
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
