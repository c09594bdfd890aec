// Package inspect turns a capture into lines, JSON, a summary or a page.
package inspect

import (
	"strconv"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/capture"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/pcap"
	"github.com/saproxy/saproxy/policy"
)

// Printer formats messages without allocating, in the usual case. Its zero value is ready.
type Printer struct {
	// Verbose follows a message's line with one for each record, with all its fields.
	Verbose bool
	Names   Names

	layouts layouts
	second  int64
	clock   phrase // that second, formatted
}

// appendTime appends a time up to its microseconds.
func (p *Printer) appendTime(b []byte, t time.Time) []byte {
	if p.clock.text == "" || t.Unix() != p.second {
		p.second, p.clock = t.Unix(), newPhrase(t.UTC().Format("2006-01-02T15:04:05."))
	}
	return appendDigits(p.clock.append(b), uint32(t.Nanosecond())/1000, 6)
}

// AppendLine appends a message as text.
func (p *Printer) AppendLine(b []byte, r *pcap.Record) []byte {
	b = appendUint(b, r.Packet)
	if !r.Time.IsZero() {
		b = append(p.appendTime(append(b, ' '), r.Time), 'Z')
		b = appendWho(appendWord(b, r.Port), r)
		b = p.appendEndpoint(append(b, ' '), &r.Src)
		b = p.appendEndpoint(append(b, " > "...), &r.Dst)
	}
	m := r.Message
	if m.Class() != mad.ClassSA {
		d := decode(m)
		b = appendMarks(appendClassLine(b, r, d, p.Verbose), r)
		for i := 0; p.Verbose && i < len(d.records); i++ {
			b = appendFlat(append(b, "\n   "...), "", d.records[i], nil)
		}
		return append(b, '\n')
	}
	l := p.layouts.of(m)
	b = l.verdict.append(appendHex(append(l.name.append(b), " tid=0x"...), uint64(m.TID())))
	if m.Method().IsResponse() {
		b = p.appendResponse(b, r, l)
	} else {
		b = appendRequest(b, m, l)
	}
	if p.Names.Directory != nil {
		b = appendName(b, " about=(", p.Names.subjectOf(m))
	}
	b = appendMarks(b, r)
	if p.Verbose {
		for record := range m.Records() {
			b = appendFields(append(b, "\n   "...), l.all, record)
		}
	}
	return append(b, '\n')
}

func appendMarks(b []byte, r *pcap.Record) []byte {
	if r.Note.Program != "" {
		b = append(append(b, " program="...), r.Note.Program...)
	}
	if r.Repeat {
		b = append(b, " (repeat)"...)
	}
	if r.Cut() {
		b = append(b, " (incomplete)"...)
	}
	return b
}

// Request returns a request's method, attribute and the fields that it sets.
func (p *Printer) Request(m mad.Message) string {
	l := p.layouts.of(m)
	return string(appendRequest(l.verdict.append(l.name.append(nil)), m, l)[1:])
}

func appendRequest(b []byte, m mad.Message, l *layout) []byte {
	b = appendFields(b, l.shown, m.Data())
	if l.attr == mad.AttrNotice {
		n, _ := mad.ParseNotice(m.Data()) // one that is too short has no subject
		if subject, ok := n.Subject(); ok {
			b = append(append(b, " gid="...), subject.String()...)
		}
	}
	return b
}

func (p *Printer) appendResponse(b []byte, r *pcap.Record, l *layout) []byte {
	if b = appendWord(b, r.Note.Outcome); r.Note.Rule != "" {
		b = strconv.AppendQuote(append(b, " rule="...), r.Note.Rule)
	}
	b = appendLatency(b, r)
	var first []byte
	var count uint64
	for record := range r.Message.Records() {
		if count++; count == 1 {
			first = record
		}
	}
	if l.method.IsTable() && l.status == mad.StatusOK {
		b = appendUint(append(b, " records="...), count)
	}
	if count == 1 && !p.Verbose {
		b = appendFields(b, l.shown, first)
	}
	return b
}

func appendLatency(b []byte, r *pcap.Record) []byte {
	if latency, ok := latencyOf(r); ok {
		b = append(appendUint(append(b, ' '), uint64(latency.Microseconds())), "us"...)
	}
	return b
}

func appendFields(b []byte, columns []column, record []byte) []byte {
	for i := range columns {
		b = columns[i].AppendText(columns[i].label.append(b), record)
	}
	return b
}

func appendWord(b []byte, word string) []byte {
	if word == "" {
		return b
	}
	return append(append(b, ' '), word...)
}

func (p *Printer) appendEndpoint(b []byte, e *pcap.Endpoint) []byte {
	if b = appendUint(b, uint64(e.LID)); e.QP != 1 {
		b = appendUint(append(b, '.'), uint64(e.QP))
	}
	if p.Names.Directory != nil {
		b = appendName(b, "(", p.Names.ofLID(e.LID))
	}
	return b
}

func appendName(b []byte, opening, name string) []byte {
	if name == "" {
		return b
	}
	return append(append(append(b, opening...), name...), ')')
}

// appendWho names the party that is not the SA, or a class that is not the SA's.
func appendWho(b []byte, r *pcap.Record) []byte {
	if r.Message.Class() != mad.ClassSA {
		return appendWord(b, string(capture.ClassOf(r.Message)))
	}
	if r.Upstream {
		return append(b, " proxy"...)
	}
	if client := capture.ClientOf(r); client != policy.MAD {
		return appendWord(b, client.String())
	}
	return append(b, " client"...)
}

func latencyOf(r *pcap.Record) (time.Duration, bool) {
	if r.Request == nil || r.Time.IsZero() {
		return 0, false
	}
	return time.Duration(max(0, r.Time.UnixNano()-r.Request.Time.UnixNano())), true
}
