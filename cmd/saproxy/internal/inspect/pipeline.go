package inspect

import (
	"io"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/capture"
	"github.com/saproxy/saproxy/pcap"
)

// A batch is handed over when it reaches either size, and so many are under way at most.
const (
	batchMessages = 512
	batchBytes    = 256 << 10
	maxBatches    = 4
)

// Sink takes a capture's messages. Of a response's Request, it gets only the Time, the Port and the Note's Program.
type Sink interface {
	Add(*pcap.Record)
	Unanswered(*pcap.Record)
	// Flush comes after each batch. An error ends the reading.
	Flush() error
}

type item struct {
	pcap.Record
	asked      origin
	unanswered bool
}

// origin is what is kept of a response's Request.
type origin struct {
	time          time.Time
	port, program string
}

type batch struct {
	items []item
	bytes []byte
}

// Pipeline reads a capture on one core while a Sink works on another.
type Pipeline struct {
	filling    *batch
	full, free chan *batch
	failed     chan struct{}
}

// Run passes the messages that match to sink. It returns what ended the trace, unless
// the sink failed first.
func (p *Pipeline) Run(trace *pcap.Reader, filter *capture.Filter, sink Sink) (end, sinkErr error) {
	p.full, p.free, p.failed = make(chan *batch, maxBatches), make(chan *batch, maxBatches), make(chan struct{})
	for range maxBatches {
		p.free <- &batch{make([]item, 0, batchMessages), make([]byte, 0, batchBytes)}
	}
	p.filling = <-p.free
	done := make(chan error)
	go func() { done <- p.drain(sink) }()
	trace.Unanswered = func(r *pcap.Record) {
		if filter.Match(r) {
			p.add(r, true)
		}
	}
	for end == nil {
		var r *pcap.Record
		if r, end = trace.Next(); end == nil && filter.Match(r) {
			p.add(r, false)
		}
		select {
		case <-p.failed:
			end = io.EOF
		default:
		}
	}
	p.Push()
	close(p.full)
	p.filling = nil
	return end, <-done
}

func (p *Pipeline) add(r *pcap.Record, unanswered bool) {
	b := p.filling
	start := len(b.bytes)
	b.items, b.bytes = b.items[:len(b.items)+1], append(b.bytes, r.Message...)
	it := &b.items[len(b.items)-1]
	it.Record = *r
	if it.Message, it.unanswered = b.bytes[start:], unanswered; r.Request != nil {
		it.asked = origin{r.Request.Time, r.Request.Port, r.Request.Note.Program}
	}
	if len(b.items) == batchMessages || len(b.bytes) >= batchBytes {
		p.Push()
	}
}

// Push hands over what has been read. Call it from the trace's io.Reader before that
// waits, so that a live capture shows at once.
func (p *Pipeline) Push() {
	if p.filling != nil && len(p.filling.items) > 0 {
		p.full <- p.filling
		p.filling = <-p.free
	}
}

func (p *Pipeline) drain(sink Sink) (err error) {
	var request pcap.Record
	for b := range p.full {
		for i := 0; i < len(b.items) && err == nil; i++ {
			it := &b.items[i]
			if it.Request != nil {
				it.Request, request.Time, request.Port, request.Note.Program = &request, it.asked.time, it.asked.port, it.asked.program
			}
			if it.unanswered {
				sink.Unanswered(&it.Record)
			} else {
				sink.Add(&it.Record)
			}
		}
		if err == nil {
			if err = sink.Flush(); err != nil {
				close(p.failed)
			}
		}
		b.items, b.bytes = b.items[:0], b.bytes[:0]
		p.free <- b
	}
	return err
}

// Listing is the Sink that prints each message.
type Listing struct {
	Printer
	Out  io.Writer
	JSON bool
	// Printed counts the messages.
	Printed uint64
	text    []byte
}

// Add implements Sink.
func (l *Listing) Add(r *pcap.Record) {
	l.Printed++
	l.Names.Learn(r)
	if l.JSON {
		l.text = l.AppendJSON(l.text, r)
	} else {
		l.text = l.AppendLine(l.text, r)
	}
}

// Unanswered implements Sink. The request was printed when it came.
func (*Listing) Unanswered(*pcap.Record) {}

// Flush implements Sink.
func (l *Listing) Flush() error {
	if len(l.text) == 0 {
		return nil
	}
	_, err := l.Out.Write(l.text)
	l.text = l.text[:0]
	return err
}
