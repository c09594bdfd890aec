package view

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/mad"
)

// Entries writes a line for each thing held.
func Entries(w io.Writer, entries []control.Entry) error {
	if len(entries) == 0 {
		_, err := fmt.Fprintln(w, "nothing is held")
		return err
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "PORT\tSOURCE\tCLIENT\tAGE\tTTL\tHITS\tMASK\tQUERY\tANSWER")
	for _, e := range entries {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%d\t%v\t%s\t%s\n", Text(e.Port), source(e), client(e),
			Age(seconds(e.Age)), Age(seconds(e.TTL)), e.Hits, e.Mask, question(e), answer(e))
	}
	return table.Flush()
}

// fromReplica is the Source of a table and of its rows, which serve whoever asks alike.
const fromReplica = "replica"

// source tells a table that the master shared from one of the SA's.
func source(e control.Entry) string {
	if e.Shared {
		return "shared"
	}
	return Text(e.Source)
}

func client(e control.Entry) string {
	if e.Source == fromReplica {
		return "-"
	}
	return e.Client.String()
}

func question(e control.Entry) string {
	q := e.Query
	if q == nil {
		return e.Attr.String()
	}
	words := []string{"all paths"}
	if q.DGID != (mad.GID{}) {
		words[0] = q.DGID.String()
	} else if q.DLID != 0 {
		words[0] = fmt.Sprintf("LID %d", q.DLID)
	}
	words[0] = named(e.Name, words[0])
	if e.Mask.Has(mad.PathSGID) && q.SGID != (mad.GID{}) {
		words[0] += " from " + q.SGID.String()
	} else if e.Mask.Has(mad.PathSLID) && q.SLID != 0 {
		words[0] += fmt.Sprintf(" from LID %d", q.SLID)
	}
	if e.Mask.Has(mad.PathPKey) {
		words = append(words, "P_Key "+q.PKey.String())
	}
	if q.ServiceID != 0 {
		words = append(words, "service "+q.ServiceID.String())
	}
	return strings.Join(words, ", ")
}

func answer(e control.Entry) string {
	switch {
	case e.Status != mad.StatusOK:
		return e.Status.String()
	case e.Path == nil:
		return Plural(e.Records, "record", "records")
	case e.Records > 1:
		return fmt.Sprintf("DLID %d, SL %d, and %d more", e.Path.DLID, e.Path.SL, e.Records-1)
	}
	return fmt.Sprintf("DLID %d, SL %d", e.Path.DLID, e.Path.SL)
}

// Preloaded tells of one table.
func Preloaded(p control.Preloaded) string {
	result := fmt.Sprintf("%s in %.1f ms", Plural(p.Records, "record", "records"), 1000*p.Seconds)
	if p.Skipped != "" {
		result = "skipped: " + p.Skipped
	}
	return Text(fmt.Sprintf("%s  %-8s  %s", p.Port, p.Table, result))
}
