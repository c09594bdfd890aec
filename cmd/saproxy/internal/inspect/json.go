package inspect

import (
	"github.com/saproxy/saproxy/cmd/saproxy/internal/capture"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/pcap"
)

// AppendJSON appends a message as one line of JSON, with all its records.
func (p *Printer) AppendJSON(b []byte, r *pcap.Record) []byte {
	m := r.Message
	b = appendUint(append(b, `{"packet":`...), r.Packet)
	if !r.Time.IsZero() {
		b = p.appendTime(append(b, `,"time":"`...), r.Time)
		b = append(appendDigits(b, uint32(r.Time.Nanosecond())%1000, 3), `Z"`...)
		b = p.jsonEndpoint(append(b, `,"src":`...), &r.Src, r.Route.Global)
		b = p.jsonEndpoint(append(b, `,"dst":`...), &r.Dst, r.Route.Global)
	}
	b = jsonString(jsonString(b, "port", r.Port), "direction", r.Direction.String())
	if m.Class() != mad.ClassSA {
		d := decode(m)
		b = appendJSONMarks(appendClassHeading(b, m, d), r)
		for i, record := range d.records {
			if i > 0 {
				b = append(b, ',')
			}
			b = append(b, record...)
		}
		return append(b, "]}\n"...)
	}
	if r.Upstream {
		b = append(b, `,"side":"sa"`...)
	} else {
		b = append(append(append(b, `,"side":"client","client":"`...), capture.ClientOf(r).String()...), '"')
	}
	l := p.layouts.of(m)
	b = appendJSONMarks(jsonString(append(b, l.json...), "about", p.Names.subjectOf(m)), r)
	for record := range m.Records() {
		if b[len(b)-1] == '}' {
			b = append(b, ',')
		}
		start := len(b)
		for i := range l.all {
			b = l.all[i].AppendJSON(l.all[i].key.append(b), record)
		}
		b[start] = '{'
		b = append(b, '}')
	}
	return append(b, "]}\n"...)
}

// appendJSONMarks appends what the messages of all classes have, and opens the list of records.
func appendJSONMarks(b []byte, r *pcap.Record) []byte {
	m := r.Message
	b = append(appendHex(append(b, `,"tid":"0x`...), uint64(m.TID())), '"')
	b = jsonCount(jsonCount(b, `,"modifier":`, uint64(m.AttrModifier())), `,"query":`, r.Query)
	if latency, ok := latencyOf(r); ok {
		b = appendUint(append(b, `,"latency_ns":`...), uint64(latency))
	}
	b = jsonString(jsonString(b, "outcome", r.Note.Outcome), "rule", r.Note.Rule)
	b = jsonString(b, "program", r.Note.Program)
	b = jsonCount(jsonCount(b, `,"segments":`, uint64(r.Segments)), `,"lost":`, r.Lost)
	if r.Repeat {
		b = append(b, `,"repeat":true`...)
	}
	if r.Cut() {
		b = append(b, `,"incomplete":true`...)
	}
	return append(b, `,"records":[`...)
}

// jsonString takes printable text, as a pcap.Reader gives, and leaves an empty one out.
func jsonString(b []byte, key, value string) []byte {
	if value == "" {
		return b
	}
	b = append(append(append(b, `,"`...), key...), `":"`...)
	for i := range len(value) {
		if value[i] == '"' || value[i] == '\\' {
			b = append(b, '\\')
		}
		b = append(b, value[i])
	}
	return append(b, '"')
}

// jsonCount leaves a zero out.
func jsonCount(b []byte, key string, v uint64) []byte {
	if v == 0 {
		return b
	}
	return appendUint(append(b, key...), v)
}

func (p *Printer) jsonEndpoint(b []byte, e *pcap.Endpoint, global bool) []byte {
	b = appendUint(append(b, `{"lid":`...), uint64(e.LID))
	if b = appendUint(append(b, `,"qp":`...), uint64(e.QP)); global {
		b = jsonString(b, "gid", e.GID.String())
	}
	return append(jsonString(b, "name", p.Names.ofLID(e.LID)), '}')
}
