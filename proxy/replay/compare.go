package replay

import (
	"bytes"
	"slices"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/pcap"
)

// Difference is one way in which an answer departs from the recorded one. A record that
// only one of them has is the field "record", with the values "present" and "absent".
type Difference struct {
	Record   string `json:"record,omitempty"` // in a table, the fields that identify the record
	Field    string `json:"field"`            // one of pcap.Fields, "status", "method", "attr" or "record"
	Recorded string `json:"recorded"`
	Got      string `json:"got"`
}

type answer struct {
	mad.Message
	cut bool
}

// compare ignores the order of a table, reserved bits, padding and keys.
func compare(want, got answer, ignore []string) []Difference {
	for _, d := range []Difference{
		{Field: "status", Recorded: want.Status().String(), Got: got.Status().String()},
		{Field: "method", Recorded: want.Method().String(), Got: got.Method().String()},
		{Field: "attr", Recorded: want.Attr().String(), Got: got.Attr().String()},
	} {
		if d.Recorded != d.Got {
			return []Difference{d}
		}
	}
	wanted, found := records(want.Message), records(got.Message)
	if got.cut {
		wanted = wanted[:min(len(wanted), len(found))]
	}
	if want.cut {
		found = found[:min(len(wanted), len(found))]
	}
	if slices.EqualFunc(wanted, found, bytes.Equal) {
		return nil
	}
	c := comparison{table: want.Method().IsTable()}
	for _, f := range pcap.Fields(want.Attr()) {
		if !slices.Contains(ignore, f.Name) {
			c.fields = append(c.fields, f)
		}
	}
	wanted, found = pairOff(wanted, found, c.content, func(_, _ []byte) {})
	wanted, found = pairOff(wanted, found, c.identity, c.fieldByField)
	for _, r := range wanted {
		c.differences = append(c.differences, Difference{c.label(r), "record", "present", "absent"})
	}
	for _, r := range found {
		c.differences = append(c.differences, Difference{c.label(r), "record", "absent", "present"})
	}
	return c.differences
}

// records pads a lone record, as the wire does and ibsim does not.
func records(m mad.Message) [][]byte {
	if !m.Method().IsTable() && len(m) < mad.Size {
		m = append(slices.Clip(m), make([]byte, mad.Size-len(m))...)
	}
	return slices.Collect(m.Records())
}

// pairOff calls paired for records of a and b with equal keys, and returns the others.
func pairOff(a, b [][]byte, key func([]byte) string, paired func(a, b []byte)) (restA, restB [][]byte) {
	unpaired := make(map[string][]int, len(b))
	for i, r := range b {
		k := key(r)
		unpaired[k] = append(unpaired[k], i)
	}
	for _, r := range a {
		k := key(r)
		if at := unpaired[k]; len(at) > 0 {
			paired(r, b[at[0]])
			b[at[0]], unpaired[k] = nil, at[1:]
		} else {
			restA = append(restA, r)
		}
	}
	return restA, slices.DeleteFunc(b, func(r []byte) bool { return r == nil })
}

type comparison struct {
	fields      []pcap.Field
	table       bool
	differences []Difference
}

func (c *comparison) content(record []byte) string {
	return describe(c.fields, record, func(*pcap.Field) bool { return true })
}

// identity is empty outside a table, where the two records belong together whatever they hold.
func (c *comparison) identity(record []byte) string {
	return describe(c.fields, record, func(f *pcap.Field) bool { return c.table && f.Key })
}

func (c *comparison) label(record []byte) string {
	if id := c.identity(record); id != "" {
		return id
	}
	return c.content(record)
}

func (c *comparison) fieldByField(want, got []byte) {
	for _, f := range c.fields {
		if a, b := f.AppendText(nil, want), f.AppendText(nil, got); !bytes.Equal(a, b) {
			c.differences = append(c.differences, Difference{c.identity(want), f.Name, string(a), string(b)})
		}
	}
}

// describe returns the chosen fields as "name=value name=value".
func describe(fields []pcap.Field, record []byte, choose func(*pcap.Field) bool) string {
	var b []byte
	for i := range fields {
		if f := &fields[i]; choose(f) {
			b = f.AppendText(append(append(append(b, ' '), f.Name...), '='), record)
		}
	}
	return string(bytes.TrimPrefix(b, []byte(" ")))
}
