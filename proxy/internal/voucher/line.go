package voucher

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

const (
	maxReplies    = 16  // waiting to be verified
	maxRemembered = 128 // requests, to tell a late answer from a replayed one
	maxReply      = mad.MaxDocument + mad.Size
)

var (
	errLate     = errors.New("the answer came too late")
	errReplayed = errors.New("the voucher is for no open request of this node")
)

// refusalError is the status with which a request was echoed. It is not signed, but
// whoever knows the nonce could as well have kept the request from the master.
type refusalError struct {
	lid    mad.LID
	status mad.Status
}

func (e refusalError) Error() string {
	switch e.status {
	case mad.StatusBusy:
		return fmt.Sprintf("the master at LID %d cannot watch the fabric now: see saproxy fleet status there", e.lid)
	case mad.StatusUnsupportedAttr:
		return fmt.Sprintf("no master runs at LID %d", e.lid)
	}
	return fmt.Sprintf("the master at LID %d refused with status %v", e.lid, e.status)
}

// line sends requests in the master's class, and judges what comes back. Only send,
// the counters, the pieces and the channel are safe for concurrent use.
type line struct {
	agent   port.Agent
	keys    []ed25519.PublicKey // the one that signed last comes first
	replies chan mad.Message
	pieces  pieces
	tid     atomic.Uint32
	asked   []request // unanswered, oldest first

	forged, replayed, malformed atomic.Uint64
}

type request struct {
	form      mad.Attr
	hasReport bool
	nonce     [16]byte
	since     mad.Position
	to        port.Addr
	asked     time.Time
	abandoned bool
}

// answer is a verified voucher, with its request.
type answer struct {
	request
	voucher mad.Voucher
}

func openLine(p port.Port, keys []ed25519.PublicKey) (*line, error) {
	classes, ok := p.(port.ClassPort)
	if !ok {
		return nil, fmt.Errorf("port %s carries only the SA's class, so it cannot reach a master", p.Name())
	}
	l := &line{keys: slices.Clone(keys), replies: make(chan mad.Message, maxReplies)}
	agent, err := classes.RegisterClass(port.Class{Number: mad.ClassMaster, Version: mad.MasterVersion, OUI: mad.MasterOUI}, l.receive)
	if err != nil {
		return nil, fmt.Errorf("register the master's class on %s: %w", p.Name(), err)
	}
	l.agent = agent
	return l, nil
}

func (l *line) receive(p port.Packet) {
	if !p.Message.IsMaster() || len(p.Message) > maxReply {
		l.malformed.Add(1)
		return
	}
	if p.Message.Attr() == mad.AttrPiece {
		if !l.pieces.deliver(p.Message) {
			l.malformed.Add(1)
		}
		return
	}
	select {
	case l.replies <- bytes.Clone(p.Message):
	default: // as good as lost
	}
}

func (l *line) send(m mad.Message, to port.Addr, timeout time.Duration) error {
	m.SetTID(mad.TID(l.tid.Add(1)))
	return l.agent.Send(m, to, timeout)
}

// open notes a request that is about to be sent. It returns a nonce for it that nobody can
// foresee, and so have had signed earlier.
func (l *line) open(r request) [16]byte {
	rand.Read(r.nonce[:])
	r.asked = time.Now()
	if len(l.asked) == maxRemembered {
		l.asked = slices.Delete(l.asked, 0, 1)
	}
	l.asked = append(l.asked, r)
	return r.nonce
}

// abandon makes the answers to all requests so far count as late.
func (l *line) abandon() {
	for i := range l.asked {
		l.asked[i].abandoned = true
	}
}

// settle removes the request with this nonce and position.
func (l *line) settle(nonce [16]byte, since mad.Position) (request, error) {
	i := slices.IndexFunc(l.asked, func(r request) bool { return r.nonce == nonce && r.since == since })
	if i < 0 {
		l.replayed.Add(1)
		return request{}, errReplayed
	}
	r := l.asked[i]
	l.asked = slices.Delete(l.asked, i, i+1)
	if r.abandoned {
		return request{}, errLate
	}
	return r, nil
}

// verify returns the voucher in m if it is the master's answer to an open request.
func (l *line) verify(m mad.Message) (answer, error) {
	if m.Status() != mad.StatusOK {
		return answer{}, l.refusal(m)
	}
	v, err := l.parse(m)
	switch {
	case errors.Is(err, mad.ErrForged):
		l.forged.Add(1)
		return answer{}, errors.New("the master signs with another key than that of master.public_key")
	case err != nil:
		l.malformed.Add(1)
		return answer{}, fmt.Errorf("the master's answer is malformed: %w", err)
	}
	r, err := l.settle(v.Nonce, v.Since)
	return answer{r, v}, err
}

// parse decodes a voucher that any of the keys has signed.
func (l *line) parse(m mad.Message) (mad.Voucher, error) {
	for i, key := range l.keys {
		if v, err := mad.ParseVoucher(m, key); !errors.Is(err, mad.ErrForged) {
			l.keys[0], l.keys[i] = key, l.keys[0]
			return v, err
		}
	}
	return mad.Voucher{}, mad.ErrForged
}

// parseEcho returns the nonce and the position of a request of either form.
func parseEcho(m mad.Message) ([16]byte, mad.Position, error) {
	if m.Attr() == mad.AttrCheckIn {
		c, err := mad.ParseCheckIn(m)
		return c.Nonce, c.Since, err
	}
	r, err := mad.ParseVoucherRequest(m)
	return r.Nonce, r.Since, err
}

func (l *line) refusal(m mad.Message) error {
	nonce, since, err := parseEcho(m)
	if err != nil {
		l.malformed.Add(1)
		return fmt.Errorf("the master's refusal is malformed: %w", err)
	}
	r, err := l.settle(nonce, since)
	if err != nil {
		return err
	}
	return refusalError{r.to.LID, m.Status()}
}

// document returns the document in m, if its body has its digest.
func (l *line) document(m mad.Message) (mad.Document, bool) {
	d, err := mad.ParseDocument(m)
	switch {
	case err != nil:
		l.malformed.Add(1)
	case m.Status() != mad.StatusOK: // the master has a newer one by now
	case mad.DigestOf(d.Body) != d.Digest:
		l.forged.Add(1)
	default:
		return d, true
	}
	return mad.Document{}, false
}
