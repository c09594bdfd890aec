package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
)

// jsonFlag adds --json.
func jsonFlag(cmd *cobra.Command) *bool { return cmd.Flags().Bool("json", false, "print JSON") }

// printJSON prints v as one indented document.
func printJSON(w io.Writer, v any) error {
	enc := view.NewJSONEncoder(w)
	enc.SetIndent("", "  ")
	return enc.Encode(v)
}
