package master

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/ledger"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/ports"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

const (
	// maxWaiting is about what one core signs in a node's 0.25 s of patience.
	maxWaiting = 8192
	maxSigners = 8
)

// Requests counts what became of the nodes' requests.
type Requests struct {
	Vouchers  uint64 `json:"vouchers"`
	Documents uint64 `json:"documents"` // rules and classes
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
	agent   port.Agent
	waiting chan request
	signers sync.WaitGroup

	vouchers, documents, refused, limited, overload, malformed, unsent atomic.Uint64
}

type request struct {
	bytes [mad.Size]byte
	from  port.Addr
}

func startServer(p port.Port, key ed25519.PrivateKey, l *ledger.Ledger, f *fleet) (*server, error) {
	s := &server{key: key, ledger: l, fleet: f, waiting: make(chan request, maxWaiting)}
	class := port.Class{Number: mad.ClassMaster, Version: mad.MasterVersion, OUI: mad.MasterOUI}
	agent, err := ports.RegisterClass(p, class, s.receive, mad.Get)
	if errors.Is(err, port.ErrMethodInUse) {
		return nil, fmt.Errorf("port %s has a master already, or under ibsim another program that serves: %w", p.Name(), err)
	} else if err != nil {
		return nil, fmt.Errorf("serve the master's class on %s: %w", p.Name(), err)
	}
	s.agent = agent
	for range min(runtime.GOMAXPROCS(0), maxSigners) {
		s.signers.Go(func() {
			for r := range s.waiting {
				s.serve(r.bytes[:], r.from)
			}
		})
	}
	return s, nil
}

func (s *server) close() error {
	err := s.agent.Close()
	close(s.waiting)
	s.signers.Wait()
	return err
}

func (s *server) receive(p port.Packet) {
	switch {
	case len(p.Message) != mad.Size || !p.From.LID.IsUnicast():
		s.malformed.Add(1)
	case !s.fleet.admit(p.From.LID, time.Now()):
		s.limited.Add(1)
	default:
		select {
		case s.waiting <- request{[mad.Size]byte(p.Message), p.From}:
		default:
			s.overload.Add(1)
		}
	}
}

func (s *server) serve(req mad.Message, from port.Addr) {
	reply := s.answer(req, from.LID)
	if reply == nil {
		s.malformed.Add(1)
		return
	}
	if len(reply) >= bytesPerRequest {
		s.fleet.charge(from.LID, len(reply), time.Now())
	}
	reply.SetTID(req.TID())
	if s.agent.Send(reply, from, 0) != nil {
		s.unsent.Add(1)
	}
}

func (s *server) answer(req mad.Message, from mad.LID) mad.Message {
	if req.Attr() == mad.AttrDocument {
		wanted, err := mad.ParseDocument(req)
		if err != nil {
			return nil
		}
		d, ok := s.ledger.Document(wanted.Digest)
		if !ok {
			return s.refuse(req, mad.StatusInvalidField)
		}
		s.documents.Add(1)
		return d.Message(mad.GetResp)
	}
	r, err := mad.ParseVoucherRequest(req)
	if err != nil {
		return nil
	}
	now := time.Now()
	if r.GUID != 0 { // a probe must not replace the line of the daemon beside it
		s.fleet.note(from, r, now)
	}
	v, ok := s.ledger.Voucher(r.Nonce, r.Since, now)
	if !ok {
		return s.refuse(req, mad.StatusBusy)
	}
	s.vouchers.Add(1)
	return v.Message(s.key)
}

// refuse turns a request into its echo with a status.
func (s *server) refuse(req mad.Message, status mad.Status) mad.Message {
	s.refused.Add(1)
	req.SetMethod(mad.GetResp)
	req.SetStatus(status)
	req.SetRMPP(mad.RMPPHeader{})
	return req
}

func (s *server) requests() Requests {
	return Requests{
		Vouchers: s.vouchers.Load(), Documents: s.documents.Load(), Refused: s.refused.Load(), Limited: s.limited.Load(),
		Overload: s.overload.Load(), Malformed: s.malformed.Load(), Unsent: s.unsent.Load(),
	}
}
