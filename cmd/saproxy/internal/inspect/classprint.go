package inspect

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/capture"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/pcap"
)

// appendClassLine is the part of a line after the addresses, up to its marks.
func appendClassLine(b []byte, r *pcap.Record, d *decoded, verbose bool) []byte {
	m := r.Message
	b = fmt.Appendf(b, " %v %s tid=%#x", m.Method(), d.attr, uint64(m.TID()))
	if m.Method().IsResponse() {
		b = appendLatency(appendWord(b, d.status), r)
	}
	if len(d.records) > 1 {
		b = fmt.Appendf(b, " records=%d", len(d.records))
	} else if len(d.records) == 1 && !verbose {
		b = appendFlat(b, "", d.records[0], d.brief)
	}
	return b
}

// appendFlat appends an object's fields as " name=value", and an inner one's as " outer.name=value".
func appendFlat(b []byte, prefix string, object json.RawMessage, only []string) []byte {
	fields := json.NewDecoder(bytes.NewReader(object))
	fields.Token() // the opening brace
	for fields.More() {
		key, _ := fields.Token()
		var value json.RawMessage
		if fields.Decode(&value) != nil {
			break
		}
		name := fmt.Sprint(prefix, key)
		if value[0] == '{' {
			b = appendFlat(b, name+".", value, only)
		} else if only == nil || slices.Contains(only, name) {
			b = append(append(append(append(b, ' '), name...), '='), flatValue(value)...)
		}
	}
	return b
}

// listMarks makes [{"first":4,"last":7},"0x1"] read [4-7,0x1]. No list holds free text.
var listMarks = strings.NewReplacer(`{"first":`, "", `,"last":`, "-", "}", "", `"`, "")

// flatValue quotes only what could be taken for more or less than one value.
func flatValue(value json.RawMessage) string {
	var s string
	if json.Unmarshal(value, &s) != nil {
		return listMarks.Replace(string(value))
	}
	if quoted := strconv.Quote(s); s == "" || len(quoted) != len(s)+2 || strings.Contains(s, " ") {
		return quoted
	}
	return s
}

// appendClassHeading is the JSON of the headers.
func appendClassHeading(b []byte, m mad.Message, d *decoded) []byte {
	b = jsonString(jsonString(jsonString(b, "class", string(capture.ClassOf(m))), "method", m.Method().String()), "attr", d.attr)
	if m.Method().IsResponse() {
		b = jsonString(b, "status", d.status)
	}
	return b
}
