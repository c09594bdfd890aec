package replay

import (
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

const (
	maxSubscriptions = 4096
	reportTimeout    = time.Second
	// informRecordStride is an InformInfoRecord's size in a table.
	informRecordStride = 64
)

// Served tells of one request to a Recording, or of a Report from it. The messages are
// valid only during the call that delivers it.
type Served struct {
	From     port.Addr   // the client, also of a Report
	Request  mad.Message // the client's, or the Report
	Answer   mad.Message // nil for silence, and for a Report
	Recorded bool        // also for a subscription, which needs no recorded answer
	Err      error       // of sending the answer or the Report
}

// Serve answers the SA requests that reach p, until the result is closed. A question that
// is not in the capture gets the status "no-resources", since "no-records" would pass for
// the SA's word. If report is not nil, it is called for each request and each Report, one
// at a time, and must not block.
//
// Serve takes subscriptions. From the first on, it sends the recorded notices at their
// places among the answers, and gives no answer from beyond the next notice. Each notice
// is sent once, so a Recording with notices is for one port.
func (r *Recording) Serve(p port.Port, report func(Served)) (io.Closer, error) {
	s := &server{recording: r, report: report}
	if report == nil {
		s.report = func(Served) {}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var err error
	s.agent, err = p.Register(s.receive, mad.Get, mad.Set, mad.GetTable, mad.GetTraceTable, mad.GetMulti, mad.Delete)
	if err != nil {
		return nil, fmt.Errorf("playing the SA on %s: %w", p.Name(), err)
	}
	return s, nil
}

type subscription struct {
	to   port.Addr
	info mad.InformInfo
}

// same reports whether the two are one subscription to an SA.
func (s subscription) same(other subscription) bool {
	other.info.Subscribe, other.info.QPN, other.info.RespTime = s.info.Subscribe, s.info.QPN, s.info.RespTime
	return s.to.LID == other.to.LID && s.to.QP == other.to.QP && s.info == other.info
}

type server struct {
	recording *Recording
	report    func(Served)

	mu            sync.Mutex // taken before the recording's
	agent         port.Agent
	subscriptions []subscription
	reports       mad.TID
	timer         *time.Timer // until the next notice
	closed        bool
}

func (s *server) Close() error {
	s.mu.Lock()
	s.closed = true
	s.stopTimer()
	s.mu.Unlock()
	return s.agent.Close()
}

func (s *server) stopTimer() {
	if s.timer != nil {
		s.timer.Stop()
	}
}

func (s *server) receive(in port.Packet) {
	if in.Message.Check() != nil || in.Message.Method().IsResponse() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	served := Served{From: in.From, Request: in.Message}
	served.Answer, served.Recorded = s.answer(in.Message, in.From)
	if !served.Recorded {
		served.Answer = in.Message.AppendError(nil, mad.StatusNoResources)
	}
	if served.Answer != nil {
		served.Err = s.agent.Send(served.Answer, in.From, 0)
	}
	s.report(served)
	s.sendDue()
}

func (s *server) answer(req mad.Message, from port.Addr) (answer mad.Message, known bool) {
	subscriber := slices.ContainsFunc(s.subscriptions, func(sub subscription) bool { return sub.to.LID == from.LID })
	if subscriber && req.Method() == mad.GetTable && req.Attr() == mad.AttrInformInfoRecord {
		return s.listSubscriptions(req, from), true
	}
	answer, known = s.recording.answer(req, subscriber)
	info, err := mad.ParseInformInfo(req.Data())
	if err != nil || req.Method() != mad.Set || req.Attr() != mad.AttrInformInfo || answer != nil && answer.Status() != mad.StatusOK {
		return answer, known
	}
	if !s.inform(subscription{from, info}) {
		return req.AppendError(nil, mad.StatusNoResources), true
	}
	if answer == nil {
		answer = req.AppendReply(nil, mad.InformInfoSize, info.Append(nil))
	}
	return answer, true
}

// inform starts or ends a subscription. It reports false if there are too many.
func (s *server) inform(sub subscription) bool {
	s.subscriptions = slices.DeleteFunc(s.subscriptions, sub.same)
	if !sub.info.Subscribe {
		return true
	}
	if len(s.subscriptions) == maxSubscriptions {
		return false
	}
	s.subscriptions = append(s.subscriptions, sub)
	s.recording.mu.Lock()
	defer s.recording.mu.Unlock()
	s.recording.timeline.subscribe(time.Now())
	return true
}

// listSubscriptions gives a subscriber its own, or it would take the SM to have restarted.
func (s *server) listSubscriptions(req mad.Message, from port.Addr) mad.Message {
	asked, _ := mad.ParseInformInfoRecord(req.Data()) // one that is too short names no subscriber
	var table []byte
	for _, sub := range s.subscriptions {
		if sub.to.LID == from.LID {
			table = mad.InformInfoRecord{Subscriber: asked.Subscriber, Info: sub.info}.Append(table)
			table = append(table, make([]byte, informRecordStride-mad.InformInfoRecordSize)...)
		}
	}
	return req.AppendReply(nil, informRecordStride, table)
}

// sendDue sends the notices whose time has come, and sets the timer for the next.
func (s *server) sendDue() {
	s.stopTimer()
	for !s.closed && len(s.subscriptions) > 0 {
		notice, wait, ok := s.recording.nextNotice(time.Now())
		if !ok {
			return
		}
		if wait > 0 {
			s.timer = time.AfterFunc(wait, func() {
				s.mu.Lock()
				defer s.mu.Unlock()
				s.sendDue()
			})
			return
		}
		s.sendReports(notice)
	}
}

// nextNotice takes the next notice if it is due, and else says how long that will be.
func (r *Recording) nextNotice(now time.Time) (n mad.Notice, wait time.Duration, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	due := r.timeline.due(now)
	if due.IsZero() || due.After(now) {
		return n, due.Sub(now), !due.IsZero()
	}
	return r.timeline.advance(now), 0, true
}

func (s *server) sendReports(n mad.Notice) {
	for _, sub := range s.subscriptions {
		if sub.info.Matches(n) {
			s.reports++
			m := mad.NewRequest(mad.Report, mad.AttrNotice, 0, n.Append(nil))
			m.SetTID(s.reports)
			s.report(Served{From: sub.to, Request: m, Recorded: true, Err: s.agent.Send(m, sub.to, reportTimeout)})
		}
	}
}
