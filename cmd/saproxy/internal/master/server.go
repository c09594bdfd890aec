package master

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/ledger"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/share"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/ports"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

const (
	// maxWaiting is about what one core signs in a node's 0.25 s of patience.
	maxWaiting = 8192
	maxSigners = 8
	// maxRequest leaves room for the longest report, and for what later releases add.
	maxRequest = 4096
	pieceSize  = 16 << 10
)

// Requests counts what became of the nodes' requests.
type Requests struct {
	Vouchers  uint64 `json:"vouchers"`
	Documents uint64 `json:"documents"` // rules, classes, and pieces of others
	Refused   uint64 `json:"refused"`   // while not watching, or for a document that is gone
	Limited   uint64 `json:"limited"`   // from a port that sends too many
	Overload  uint64 `json:"overload"`  // too many were waiting
	Malformed uint64 `json:"malformed"`
	Unsent    uint64 `json:"unsent"` // the port did not take the reply
}

// server answers the nodes. It keeps nothing about a request once it has.
type server struct {
	key     ed25519.PrivateKey
	ledger  *ledger.Ledger
	fleet   *fleet
	sharer  *share.Sharer // may be nil
	agent   port.Agent
	workers sync.WaitGroup

	// Documents have a lane of their own, so that no voucher waits for one.
	voucherLane, documentLane lane

	vouchers, documents, refused, limited, overload, malformed, unsent atomic.Uint64
}

// lane is the requests of one kind that wait, and each port's share of them.
type lane struct {
	waiting chan request
	shares  shares
}

type request struct {
	message mad.Message
	from    port.Addr
}

func startServer(p port.Port, key ed25519.PrivateKey, l *ledger.Ledger, f *fleet, sharer *share.Sharer) (*server, error) {
	s := &server{key: key, ledger: l, fleet: f, sharer: sharer}
	s.voucherLane.waiting, s.documentLane.waiting = make(chan request, maxWaiting), make(chan request, maxWaiting)
	class := port.Class{Number: mad.ClassMaster, Version: mad.MasterVersion, OUI: mad.MasterOUI}
	agent, err := ports.RegisterClass(p, class, s.receive, mad.Get)
	if errors.Is(err, port.ErrMethodInUse) {
		return nil, fmt.Errorf("port %s has a master already, or under ibsim another program that serves: %w", p.Name(), err)
	} else if err != nil {
		return nil, fmt.Errorf("serve the master's class on %s: %w", p.Name(), err)
	}
	s.agent = agent
	for range min(runtime.GOMAXPROCS(0), maxSigners) {
		s.workers.Go(func() { s.serve(&s.voucherLane, s.answerVoucher) })
	}
	s.workers.Go(func() { s.serve(&s.documentLane, s.answerDocument) })
	return s, nil
}

func (s *server) close() error {
	err := s.agent.Close()
	close(s.voucherLane.waiting)
	close(s.documentLane.waiting)
	s.workers.Wait()
	return err
}

func (s *server) receive(p port.Packet) {
	if len(p.Message) < mad.Size || len(p.Message) > maxRequest || !p.From.LID.IsUnicast() {
		s.malformed.Add(1)
		return
	}
	l := &s.voucherLane
	if attr := p.Message.Attr(); attr == mad.AttrDocument || attr == mad.AttrPiece {
		l = &s.documentLane
	}
	if !l.shares.admit(p.From.LID, time.Now()) {
		s.limited.Add(1)
		return
	}
	select {
	case l.waiting <- request{bytes.Clone(p.Message), p.From}:
	default:
		s.overload.Add(1)
	}
}

// serve answers a lane's requests until it is closed. The reply may be nil, for none.
func (s *server) serve(l *lane, answer func(request) (mad.Message, error)) {
	for r := range l.waiting {
		reply, err := answer(r)
		if err != nil {
			s.malformed.Add(1)
		}
		if reply == nil {
			continue
		}
		l.shares.charge(r.from.LID, len(reply), time.Now())
		reply.SetTID(r.message.TID())
		if s.agent.Send(reply, r.from, 0) != nil {
			s.unsent.Add(1)
		}
	}
}

func (s *server) answerVoucher(r request) (mad.Message, error) {
	if r.message.Attr() == mad.AttrCheckIn {
		c, err := mad.ParseCheckIn(r.message)
		if err != nil {
			return nil, err
		}
		return s.vouch(r, c, mad.Voucher.CheckInMessage), nil
	}
	old, err := mad.ParseVoucherRequest(r.message)
	if err != nil || old.Fallback {
		return nil, err
	}
	report := &mad.NodeReport{Host: old.Name, Version: old.Version, Hits: old.Hits, Policy: old.Policy, Rules: old.Rules}
	if old.Degraded != "" {
		report.Problems = []string{old.Degraded}
	}
	return s.vouch(r, mad.CheckIn{Nonce: old.Nonce, Since: old.Since, GUID: old.GUID, Report: report}, mad.Voucher.Message), nil
}

// vouch notes a check-in, and answers it in the form that sign gives.
func (s *server) vouch(r request, c mad.CheckIn, sign func(mad.Voucher, ed25519.PrivateKey) mad.Message) mad.Message {
	now := time.Now()
	if c.GUID != 0 { // a probe must not replace the line of the daemon beside it
		s.fleet.note(r.from.LID, c, now)
	}
	v, ok := s.ledger.Voucher(c.Nonce, c.Since, now)
	if !ok {
		return s.refuse(r.message, mad.StatusBusy)
	}
	if s.sharer != nil {
		s.sharer.Fill(&v, r.from.LID, c)
	}
	s.vouchers.Add(1)
	return sign(v, s.key)
}

func (s *server) answerDocument(r request) (mad.Message, error) {
	if r.message.Attr() == mad.AttrPiece {
		return s.answerPiece(r)
	}
	wanted, err := mad.ParseDocument(r.message)
	if err != nil {
		return nil, err
	}
	d, ok := s.ledger.Document(wanted.Digest)
	if !ok || len(d.Body) > mad.MaxDocument {
		return s.refuse(r.message, mad.StatusInvalidField), nil
	}
	s.documents.Add(1)
	return d.Message(mad.GetResp), nil
}

func (s *server) answerPiece(r request) (mad.Message, error) {
	p, err := mad.ParsePiece(r.message)
	if err != nil {
		return nil, err
	}
	d, ok := s.ledger.Document(p.Digest)
	if !ok && s.sharer != nil {
		d.Body = s.sharer.Document(p.Digest, r.from.LID)
	}
	if uint64(p.Offset) >= uint64(len(d.Body)) {
		return s.refuse(r.message, mad.StatusInvalidField), nil
	}
	s.documents.Add(1)
	rest := d.Body[p.Offset:]
	p.Total, p.Body = uint32(len(d.Body)), rest[:min(len(rest), pieceSize)]
	return p.Message(mad.GetResp), nil
}

// refuse turns a request into the echo of its first MAD, with a status.
func (s *server) refuse(req mad.Message, status mad.Status) mad.Message {
	s.refused.Add(1)
	req.SetMethod(mad.GetResp)
	req.SetStatus(status)
	req.SetRMPP(mad.RMPPHeader{})
	return req[:mad.Size]
}

func (s *server) requests() Requests {
	return Requests{
		Vouchers: s.vouchers.Load(), Documents: s.documents.Load(), Refused: s.refused.Load(), Limited: s.limited.Load(),
		Overload: s.overload.Load(), Malformed: s.malformed.Load(), Unsent: s.unsent.Load(),
	}
}
