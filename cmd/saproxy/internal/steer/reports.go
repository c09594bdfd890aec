package steer

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/sa"
)

// auditDelay, and up to as much again, passes before the SA is asked for the port's
// subscriptions. srp_daemon makes its two a second apart.
const auditDelay = 1500 * time.Millisecond

// Register adds an agent that holds back the Reports which a client also gets from the SA.
func (s *Steerer) Register(h port.Handler, methods ...mad.Method) (port.Agent, error) {
	a := &reportFilter{steerer: s, handler: h}
	var err error
	a.Agent, err = s.Port.Register(a.receive, methods...)
	if err != nil {
		return nil, err
	}
	return a, nil
}

type reportFilter struct {
	port.Agent
	steerer *Steerer

	mu      sync.Mutex   // a handler takes one message at a time
	handler port.Handler // nil once closed
}

// informInfo returns the InformInfo of a message that subscribes or unsubscribes.
func informInfo(m mad.Message) (mad.InformInfo, bool) {
	if m.Check() != nil || m.Method() != mad.Set || m.Attr() != mad.AttrInformInfo {
		return mad.InformInfo{}, false
	}
	info, err := mad.ParseInformInfo(m.Data())
	return info, err == nil
}

func (a *reportFilter) receive(p port.Packet) {
	if info, ok := informInfo(p.Message); ok && a.steerer.isLocalQP(p.From) {
		a.steerer.subscribers.noteClient(p.From.QP, info)
		a.steerer.auditSoon()
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.handler != nil {
		a.handler(p)
	}
}

func (a *reportFilter) Send(m mad.Message, to port.Addr, timeout time.Duration) error {
	if info, ok := informInfo(m); ok {
		a.steerer.subscribers.noteOwn(info)
	}
	if m.Check() == nil && m.Method() == mad.Report && a.steerer.isLocalQP(to) {
		notice, err := mad.ParseNotice(m.Data())
		if err == nil && a.steerer.subscribers.hearsFromSA(to.QP, notice) {
			// Acknowledged in the client's name, or the proxy would drop it as dead.
			go a.receive(port.Packet{Message: m.AppendError(nil, mad.StatusOK), From: to})
			return nil
		}
	}
	return a.Agent.Send(m, to, timeout)
}

func (a *reportFilter) Close() error {
	err := a.Agent.Close()
	a.mu.Lock()
	defer a.mu.Unlock()
	a.handler = nil
	return err
}

// isLocalQP reports whether an address is that of a program on this port with a QP of its own.
func (s *Steerer) isLocalQP(addr port.Addr) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return addr.QP != port.GSIQP && s.seen.Owns(addr.LID)
}

func (s *Steerer) auditSoon() {
	select {
	case s.auditDue <- struct{}{}:
	default:
	}
}

// audit asks the SA for the port's subscriptions after each sweep, and after each of a
// client's Sets, which the SA was spared.
func (s *Steerer) audit(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.auditDue:
		}
		if s.subscribers.empty() {
			continue
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(auditDelay + rand.N(auditDelay)):
		}
		select {
		case <-s.auditDue: // this audit serves for that too
		default:
		}
		listed, err := s.listSubscriptions(ctx)
		if err != nil {
			s.subscribers.doubt()
			continue
		}
		news := s.subscribers.compare(listed)
		if news {
			s.options.Logger.Warn("a program subscribed at the SM while the port was not steered, and gets its notices from there; "+
				"if that is srp_daemon, prefer 'saproxy exec' to --steer", "port", s.Name())
		}
	}
}

func (s *Steerer) listSubscriptions(ctx context.Context) (listed []mad.InformInfo, err error) {
	info, err := s.Info()
	if err != nil {
		return nil, err
	}
	client, err := sa.New(s, sa.DefaultConfig())
	if err != nil {
		return nil, err
	}
	defer client.Close()
	query := mad.NewRequest(mad.GetTable, mad.AttrInformInfoRecord, mad.InformSubscriberGID, mad.InformInfoRecord{Subscriber: info.GID}.Append(nil))
	query.SetSMKey(s.options.SAKey)
	response, err := client.Do(ctx, query)
	if err != nil {
		return nil, err
	}
	if status := response.Status(); status != mad.StatusOK && status != mad.StatusNoRecords {
		return nil, fmt.Errorf("the SA does not list the port's subscriptions: %v", status)
	}
	for b := range response.Records() {
		record, err := mad.ParseInformInfoRecord(b)
		if err != nil {
			return nil, err
		}
		listed = append(listed, record.Info)
	}
	return listed, nil
}
