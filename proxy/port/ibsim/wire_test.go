package ibsim

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/internal/link"
)

// The tests against a running ibsim are in cmd/saproxy/internal/e2e/lab.

func TestOpenSaysWhatToDo(t *testing.T) {
	socket := fmt.Sprintf("saproxy-absent-%x", rand.Uint64())
	t.Setenv("IBSIM_SOCKNAME", socket)
	for node, want := range map[string]string{
		"host1":                 fmt.Sprintf("no ibsim listens on socket %q: start `ibsim", socket),
		"":                      "1 to 31 bytes",
		strings.Repeat("n", 32): "1 to 31 bytes",
	} {
		if _, err := Open(node, Config{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Open(%q): %v, want %q in it", node, err, want)
		}
	}
}

// A reader that waited to send would stall ibsim, which in turn waits for the reader.
func TestSendNeverBlocks(t *testing.T) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	s := &dataSocket{fd: fds[0]}
	defer unix.Close(fds[1])
	defer s.close() // with a backlog
	sent := 0
	for ; s.send(envelope{dqp: mad.QPN(sent)}, nil) == nil; sent++ {
		if sent > 4*maxBacklog {
			t.Fatal("the backlog has no bound")
		}
	}
	if sent < maxBacklog {
		t.Fatalf("only %d packets were taken", sent)
	}
	buf := make([]byte, packetSize)
	for want := range sent / 2 {
		n, err := unix.Read(fds[1], buf)
		if e, _, _ := parsePacket(buf[:max(n, 0)]); err != nil || int(e.dqp) != want {
			t.Fatalf("packet %d arrived as number %d: %v", e.dqp, want, err)
		}
	}
}

func FuzzWire(f *testing.F) {
	var packet [packetSize]byte
	envelope{dlid: 3, slid: 1, dqp: 1, sqp: 1}.encode(&packet, mad.NewRequest(mad.Get, mad.AttrPathRecord, 0, nil)[:120])
	f.Add(packet[:])
	f.Add(bytes.Repeat([]byte{0xff}, packetSize))
	f.Add(control{client: 2, kind: controlConnect, data: connectData(9, "host1", true)}.encode())
	f.Fuzz(func(t *testing.T, b []byte) {
		if e, m, err := parsePacket(b); err == nil {
			var again [packetSize]byte
			e.encode(&again, m)
			if e2, m2, err := parsePacket(again[:]); err != nil || e2 != e || !bytes.Equal(m2, m) {
				t.Fatalf("%+v came back as %+v: %v", e, e2, err)
			}
		}
		if c, err := parseControl(b); err == nil {
			if again, err := parseControl(c.encode()); err != nil || again != c {
				t.Fatalf("%+v came back as %+v: %v", c, again, err)
			}
			if keys := parseInfo(&c.data, &c.data, &c.data).PKeys; len(keys) > 0 && keys[len(keys)-1] == 0 {
				t.Fatalf("P_Keys %v end in an empty entry", keys)
			}
		}

		p := &nodePort{link: link.New(link.Config{Transmit: func([]byte, port.Addr) error { return nil }, Unsegmented: true})}
		defer p.link.Close()
		p.info.Store(&port.Info{LID: 2, LMC: 1})
		p.smps.init()
		a, _ := p.link.Register(func(port.Packet) {}, mad.Get, mad.GetMulti)
		a.Send(mad.NewRequest(mad.GetTable, mad.AttrPathRecord, 0, nil), port.Addr{LID: 1}, time.Minute)
		p.receive(b)
	})
}
