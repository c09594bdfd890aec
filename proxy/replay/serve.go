package replay

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/pcap"
	"github.com/saproxy/saproxy/proxy/port"
)

const (
	// maxRecording bounds the bytes of a Recording's distinct questions and answers.
	maxRecording = 1 << 30
	// entryOverhead is about what a question or an answer costs beyond its bytes.
	entryOverhead = 128
)

// Recording plays an SA from a capture. A question that was asked several times gets its
// recorded answers in order, and then the last one for good. It is safe for concurrent use.
type Recording struct {
	mu      sync.Mutex
	scripts map[question]*script
	size    int
}

// question is what decides an answer: neither the TID, the SM_Key, nor a field outside the mask.
type question struct {
	method   mad.Method
	attr     mad.Attr
	modifier uint32
	mask     mad.Mask
	record   string
}

type script struct {
	turns    []turn
	upstream bool
}

// turn is an answer, or with nil silence, and how many times in a row it was given.
type turn struct {
	answer mad.Message
	times  int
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

// Load reads the requests that choose selects, or all if it is nil, with their answers.
// Where both a client and its proxy asked a question, the client's answers count. If the
// trace is cut, Load returns what came before together with the error.
func Load(trace *pcap.Reader, choose func(*pcap.Record) bool) (*Recording, error) {
	r := &Recording{scripts: map[question]*script{}}
	chosen := func(req *pcap.Record) bool {
		return req != nil && req.Message.Method() != mad.Report && (choose == nil || choose(req))
	}
	// Silence is played only for a question that never got an answer, because a Reader
	// tells of it long after its place in the order.
	trace.Unanswered = func(req *pcap.Record) {
		if chosen(req) && r.scripts[questionOf(req.Message)] == nil {
			r.add(req, nil)
		}
	}
	for r.size <= maxRecording {
		rec, err := trace.Next()
		switch {
		case err == io.EOF:
			return r, nil
		case errors.Is(err, pcap.ErrCut):
			return r, err
		case err != nil:
			return nil, err
		case chosen(rec.Request) && !rec.Incomplete:
			r.add(rec.Request, rec.Message)
		}
	}
	return nil, fmt.Errorf("the distinct answers take more than %d MiB: serve a part of the capture", maxRecording>>20)
}

func (r *Recording) add(req *pcap.Record, answer mad.Message) {
	q := questionOf(req.Message)
	s := r.scripts[q]
	if s == nil || s.upstream && !req.Upstream || s.turns[0].answer == nil {
		s = &script{upstream: req.Upstream}
		r.scripts[q] = s
		r.size += len(q.record) + entryOverhead
	} else if req.Upstream != s.upstream {
		return
	}
	if answer != nil {
		answer = bytes.Clone(answer)
		answer.SetTID(0)
		if answer.IsRMPP() {
			answer.SetRMPP(mad.RMPPHeader{Flags: mad.RMPPActive})
		}
	}
	if n := len(s.turns); n > 0 && bytes.Equal(s.turns[n-1].answer, answer) {
		s.turns[n-1].times++
		return
	}
	s.turns = append(s.turns, turn{answer, 1})
	r.size += len(answer) + entryOverhead
}

// Len returns the number of distinct questions.
func (r *Recording) Len() int { return len(r.scripts) }

// Answer returns the next recorded answer to req, which has whole headers. It is nil
// where the SA was silent, and also where the question is not in the capture.
func (r *Recording) Answer(req mad.Message) (answer mad.Message, recorded bool) {
	s := r.scripts[questionOf(req)]
	if s == nil {
		return nil, false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	answer = bytes.Clone(s.turns[0].answer)
	if s.turns[0].times--; s.turns[0].times == 0 && len(s.turns) > 1 {
		s.turns = s.turns[1:]
	}
	if answer != nil {
		answer.SetTID(req.TID())
	}
	return answer, true
}

// Served tells of one request to a Recording. The messages are valid only during the call
// that delivers it.
type Served struct {
	From     port.Addr
	Request  mad.Message
	Answer   mad.Message // nil for silence
	Recorded bool
	Err      error // of sending the answer
}

// Serve answers the SA requests that reach p, until the returned agent is closed. A
// question that is not in the capture gets the status "no-resources", since "no-records"
// would pass for the SA's word. If report is not nil, it is called for each request,
// one at a time, and must not block.
func (r *Recording) Serve(p port.Port, report func(Served)) (io.Closer, error) {
	var registered atomic.Pointer[port.Agent]
	agent, err := p.Register(func(in port.Packet) {
		agent := registered.Load()
		if agent == nil || in.Message.Check() != nil || in.Message.Method().IsResponse() {
			return
		}
		s := Served{From: in.From, Request: in.Message}
		if s.Answer, s.Recorded = r.Answer(in.Message); !s.Recorded {
			s.Answer = in.Message.AppendError(nil, mad.StatusNoResources)
		}
		if s.Answer != nil {
			s.Err = (*agent).Send(s.Answer, in.From, 0)
		}
		if report != nil {
			report(s)
		}
	}, mad.Get, mad.Set, mad.GetTable, mad.GetTraceTable, mad.GetMulti, mad.Delete)
	if err != nil {
		return nil, fmt.Errorf("playing the SA on %s: %w", p.Name(), err)
	}
	registered.Store(&agent)
	return agent, nil
}
