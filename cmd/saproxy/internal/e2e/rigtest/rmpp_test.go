//go:build rig

package rigtest

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/rmpp"
)

// rawAgent is a umad agent with IB_USER_MAD_USER_RMPP: it reads and writes single segments.
type rawAgent struct {
	file *os.File
	peer mad.LID
}

const umadHeader = 64

func newRawAgent(t *testing.T, n node, peer mad.LID, methods ...mad.Method) rawAgent {
	t.Helper()
	const registerAgent2, userRMPP = 0xc0281b04, 1
	var r [5]uint64
	b := (*[40]byte)(unsafe.Pointer(&r))
	b[4], b[8], b[9], b[12], b[36] = 1, mad.ClassSA, mad.ClassVersion, userRMPP, mad.RMPPVersion
	for _, m := range methods {
		r[2] |= 1 << m
	}
	fd := must(unix.Open(fmt.Sprintf("/dev/infiniband/umad%d", n), unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0))(t)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), registerAgent2, uintptr(unsafe.Pointer(&r))); errno != 0 {
		t.Fatal(errno)
	}
	a := rawAgent{os.NewFile(uintptr(fd), "umad"), peer}
	t.Cleanup(func() { a.file.Close() })
	return a
}

func (a rawAgent) send(t *testing.T, p mad.Message) {
	t.Helper()
	header := make([]byte, umadHeader)
	binary.BigEndian.PutUint32(header[20:], 1)
	binary.BigEndian.PutUint16(header[28:], uint16(a.peer))
	must(a.file.Write(append(header, p...)))(t)
}

// receive returns nil at the deadline.
func (a rawAgent) receive(t *testing.T, deadline time.Time) mad.Message {
	t.Helper()
	buf := make([]byte, umadHeader+mad.Size)
	a.file.SetReadDeadline(deadline)
	if _, err := a.file.Read(buf); errors.Is(err, os.ErrDeadlineExceeded) {
		return nil
	} else if err != nil {
		t.Fatal(err)
	}
	return buf[umadHeader:]
}

type machine interface {
	Poll(time.Time, *[mad.Size]byte) mad.Message
	Wake() time.Time
	Err() error
}

func (a rawAgent) flush(t *testing.T, m machine) {
	t.Helper()
	var buf [mad.Size]byte
	for p := m.Poll(time.Now(), &buf); p != nil; p = m.Poll(time.Now(), &buf) {
		a.send(t, p)
	}
	if err := m.Err(); err != nil {
		t.Fatal(err)
	}
}

// transmit sends m with rmpp.Sender, until the kernel has acknowledged all of it.
func (a rawAgent) transmit(t *testing.T, m mad.Message, window uint32) {
	t.Helper()
	s := must(rmpp.NewSender(m, window))(t)
	for a.flush(t, s); !s.Wake().IsZero(); a.flush(t, s) {
		if p := a.receive(t, s.Wake()); p != nil {
			s.Handle(time.Now(), p)
		}
	}
}

// collect receives a message with rmpp.Receiver.
func (a rawAgent) collect(t *testing.T, r *rmpp.Receiver) mad.Message {
	t.Helper()
	for giveUp := time.Now().Add(time.Minute); time.Now().Before(giveUp); {
		var whole mad.Message
		wake := r.Wake()
		if wake.IsZero() {
			wake = giveUp
		}
		if p := a.receive(t, wake); p != nil {
			whole = r.Handle(time.Now(), p)
		}
		if a.flush(t, r); whole != nil {
			return whole
		}
	}
	t.Fatal("the message did not arrive")
	return nil
}

func expectData(t *testing.T, got mad.Message, want []byte) {
	t.Helper()
	if !bytes.Equal(got.Data(), want) {
		t.Errorf("%d bytes arrived as %d others", len(want), len(got.Data()))
	}
}

// TestRMPPAgainstTheKernel has package rmpp on the local node, and the kernel's on the peer.
func TestRMPPAgainstTheKernel(t *testing.T) {
	newSubnet(t, smOptions{})
	request := mad.NewRequest(mad.GetTable, mad.AttrPathRecord, 0, nil)
	for _, c := range []struct{ size, loss int }{{640_008, 0}, {25_608, 5}} {
		table := randomBytes(c.size)
		check := func(t *testing.T, sender node) {
			data := wire(t).where(func(p packet) bool { return p.from == sender && p.mad.RMPP().Type == mad.RMPPData })
			lost := len(data.where(func(p packet) bool { return p.lost }))
			t.Logf("%d segments sent, %d lost", len(data), lost)
			if len(data) <= c.size/mad.DataSize || (lost > 0) != (c.loss > 0) {
				t.Error("the wire does not show such a transfer")
			}
		}

		t.Run(fmt.Sprintf("to the kernel with %d%% loss", c.loss), func(t *testing.T) {
			raw, kernel := newRawAgent(t, local, peer.lid(t), mad.GetTable), register(t, peer.open(t))
			peer.lose(t, 0)
			kernel.send(t, request, local.addr(t), time.Minute)
			asked := raw.receive(t, time.Now().Add(time.Minute))
			peer.lose(t, c.loss)
			raw.transmit(t, asked.AppendReply(nil, 8, table), 1)
			expectData(t, kernel.next(t).Message, table)
			check(t, local)
		})

		t.Run(fmt.Sprintf("from the kernel with %d%% loss", c.loss), func(t *testing.T) {
			raw, kernel := newRawAgent(t, local, peer.lid(t)), register(t, peer.open(t), mad.GetTable)
			peer.lose(t, 0)
			raw.send(t, request)
			asked := kernel.next(t)
			peer.lose(t, c.loss)
			// Each loss costs the kernel 2 s. A shorter timeout does not help: after the
			// first window, Linux 6.1 then never resends.
			kernel.send(t, asked.Message.AppendReply(nil, 8, table), asked.From, 0)
			expectData(t, raw.collect(t, new(rmpp.Receiver)), table)
			check(t, peer)
		})
	}

	peer.lose(t, 0)
	question, answer := randomBytes(5000), randomBytes(30_000)
	multi := mad.NewRequest(mad.GetMulti, mad.AttrMultiPathRecord, 0, question)
	multi.SetRMPP(mad.RMPPHeader{Flags: mad.RMPPActive})

	t.Run("two-sided, asking", func(t *testing.T) {
		raw, kernel := newRawAgent(t, local, peer.lid(t)), register(t, peer.open(t), mad.GetMulti)
		raw.transmit(t, multi, 1)
		asked := kernel.next(t)
		expectData(t, asked.Message, question)
		kernel.send(t, asked.Message.AppendReply(nil, 8, answer), asked.From, 0)
		expectData(t, raw.collect(t, new(rmpp.Receiver)), answer)
	})

	t.Run("two-sided, answering", func(t *testing.T) {
		raw, kernel := newRawAgent(t, local, peer.lid(t), mad.GetMulti), register(t, peer.open(t))
		kernel.send(t, multi, local.addr(t), time.Minute)
		var r rmpp.Receiver
		asked := raw.collect(t, &r)
		expectData(t, asked, question)
		r.Handle(time.Now(), raw.receive(t, time.Now().Add(time.Minute))) // the ACK that turns the transfer round
		raw.transmit(t, asked.AppendReply(nil, 8, answer), r.ResponseWindow())
		expectData(t, kernel.next(t).Message, answer)
	})
}
