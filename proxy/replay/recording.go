package replay

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/pcap"
)

const (
	// maxRecording bounds the bytes of a Recording's distinct questions, answers and notices.
	maxRecording = 1 << 30
	// entryOverhead is about what one of those costs beyond its bytes.
	entryOverhead = 128
	// copyWindow is how long an SA may take to report one notice to all its subscribers.
	copyWindow = 2 * time.Second
)

// Recording plays an SA from a capture: its answers, and the notices between them. It is
// safe for concurrent use.
type Recording struct {
	mu       sync.Mutex
	scripts  map[question]*script
	timeline timeline
	size     int
}

// question is what decides an answer: neither the TID, the SM_Key, nor a field outside the mask.
type question struct {
	method   mad.Method
	attr     mad.Attr
	modifier uint32
	mask     mad.Mask
	record   string
}

func questionOf(req mad.Message) question {
	q := question{method: req.Method(), attr: req.Attr(), modifier: req.AttrModifier(), mask: req.Mask()}
	fields, known := pcap.Fields(q.attr), mad.Mask(0)
	for _, f := range fields {
		known |= f.Mask
	}
	if isRead(q.method) && known.Has(q.mask) {
		q.record = describe(fields, req.Data(), func(f *pcap.Field) bool { return f.Mask&q.mask != 0 })
		return q
	}
	req = bytes.Clone(req)
	pcap.Blank(req)
	q.record = string(bytes.TrimRight(req.Data(), "\x00"))
	return q
}

// Load reads the requests and Reports that choose selects, or all if it is nil, with their
// answers. Where both a client and its proxy asked a question, the client's answers count.
// If the trace is cut, Load returns what came before together with the error.
func Load(trace *pcap.Reader, choose func(*pcap.Record) bool) (*Recording, error) {
	r := &Recording{scripts: map[question]*script{}, timeline: timeline{stretches: make([]stretch, 1)}}
	chosen := func(req *pcap.Record) bool { return req != nil && (choose == nil || choose(req)) }
	// Silence is played only for a question that never got an answer, because a Reader
	// tells of it long after its place in the order.
	trace.Unanswered = func(req *pcap.Record) {
		if req.Message.Method() != mad.Report && !req.Incomplete && chosen(req) && r.scripts[questionOf(req.Message)] == nil {
			r.add(req, &pcap.Record{})
		}
	}
	firstCopies := map[mad.Notice]pcap.Record{}
	for r.size <= maxRecording {
		rec, err := trace.Next()
		switch {
		case err == io.EOF:
			r.timeline.count(r.scripts)
			return r, nil
		case errors.Is(err, pcap.ErrCut):
			r.timeline.count(r.scripts)
			return r, err
		case err != nil:
			return nil, err
		case rec.Incomplete || rec.Repeat || rec.Message.Method() == mad.ReportResp:
		case rec.Message.Method() == mad.Report && chosen(rec):
			r.addReport(rec, firstCopies)
		case chosen(rec.Request) && !rec.Request.Incomplete:
			r.add(rec.Request, rec)
		}
	}
	return nil, fmt.Errorf("the distinct answers take more than %d MiB: serve a part of the capture", maxRecording>>20)
}

func (r *Recording) add(req, response *pcap.Record) {
	q := questionOf(req.Message)
	s := r.scripts[q]
	if s == nil || s.upstream && !req.Upstream || s.turns[0].answer == nil {
		s = &script{upstream: req.Upstream}
		r.scripts[q] = s
		r.size += len(q.record) + entryOverhead
	} else if req.Upstream != s.upstream {
		return
	}
	answer := mad.Message(bytes.Clone(response.Message))
	if answer != nil {
		answer.SetTID(0)
		if answer.IsRMPP() {
			answer.SetRMPP(mad.RMPPHeader{Flags: mad.RMPPActive})
		}
	}
	next := turn{answer: answer, times: 1, stretch: len(r.timeline.stretches) - 1, at: response.Time}
	if n := len(s.turns); n > 0 && bytes.Equal(s.turns[n-1].answer, answer) {
		last := &s.turns[n-1]
		if last.stretch == next.stretch {
			last.times++
			return
		}
		next.answer = last.answer
	} else {
		next.news = response.Note.Outcome != "hit"
		r.size += len(answer)
	}
	s.turns = append(s.turns, next)
	r.size += entryOverhead
}

// addReport leaves out a copy of a notice: what the SA tells its other subscribers, and a
// proxy its own.
func (r *Recording) addReport(rec *pcap.Record, firstCopies map[mad.Notice]pcap.Record) {
	notice, err := mad.ParseNotice(rec.Message.Data())
	if err != nil || rec.Message.Attr() != mad.AttrNotice {
		return
	}
	first, seen := firstCopies[notice]
	if seen && rec.Time.Sub(first.Time) < copyWindow && (first.Dst != rec.Dst || first.Upstream != rec.Upstream) {
		return
	}
	firstCopies[notice] = pcap.Record{Time: rec.Time, Dst: rec.Dst, Upstream: rec.Upstream}
	r.timeline.addNotice(notice, rec.Time)
	r.size += 4 * entryOverhead
}

// Len returns the number of distinct questions.
func (r *Recording) Len() int { return len(r.scripts) }

// Silent returns how many of the questions never got an answer.
func (r *Recording) Silent() (n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range r.scripts {
		if s.turns[0].answer == nil {
			n++
		}
	}
	return n
}

// Notices returns the number of notices.
func (r *Recording) Notices() int { return len(r.timeline.stretches) - 1 }

// Answer returns the next recorded answer to req, which has whole headers. A question that
// was asked several times gets its answers in order, and then the last one for good. The
// answer is nil where the SA was silent, and also where the question is not in the capture.
func (r *Recording) Answer(req mad.Message) (answer mad.Message, recorded bool) {
	return r.answer(req, false)
}

func (r *Recording) answer(req mad.Message, fromSubscriber bool) (answer mad.Message, recorded bool) {
	s := r.scripts[questionOf(req)]
	if s == nil {
		return nil, false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	answer = bytes.Clone(r.timeline.answer(s, fromSubscriber, time.Now()))
	if answer != nil {
		answer.SetTID(req.TID())
	}
	return answer, true
}
