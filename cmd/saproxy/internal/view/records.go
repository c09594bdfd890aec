package view

import (
	"fmt"
	"io"
	"text/tabwriter"
)

// PrintRecords prints a table with a row for each record. Tabs part the columns.
func PrintRecords[T any](out io.Writer, header string, records []T, row func(T) string) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, header)
	for _, r := range records {
		fmt.Fprintln(w, row(r))
	}
	return w.Flush()
}
