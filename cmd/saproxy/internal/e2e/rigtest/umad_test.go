//go:build rig

package rigtest

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/umad"
)

// inbox is an agent whose messages wait in a channel.
type inbox struct {
	port.Agent
	packets chan port.Packet
}

func register(t *testing.T, p port.Port, methods ...mad.Method) inbox {
	t.Helper()
	packets := make(chan port.Packet, 64)
	agent := must(p.Register(func(p port.Packet) {
		p.Message = slices.Clone(p.Message)
		packets <- p
	}, methods...))(t)
	return inbox{agent, packets}
}

func registerClass(t *testing.T, n node, c port.Class, methods ...mad.Method) inbox {
	t.Helper()
	return register(t, classAsSA{Port: n.open(t), class: c}, methods...)
}

// classAsSA registers its class in place of the SA's.
type classAsSA struct {
	port.Port
	class port.Class
}

func (p classAsSA) Register(h port.Handler, methods ...mad.Method) (port.Agent, error) {
	return p.Port.(port.ClassPort).RegisterClass(p.class, h, methods...)
}

func classRequest(c port.Class, size int) mad.Message {
	m := make(mad.Message, size)
	m[0], m[1], m[2] = mad.BaseVersion, c.Number, c.Version
	m.SetMethod(mad.Get)
	return m
}

func (i inbox) send(t *testing.T, m mad.Message, to port.Addr, timeout time.Duration) {
	t.Helper()
	if err := i.Send(m, to, timeout); err != nil {
		t.Fatal(err)
	}
}

func (i inbox) next(t *testing.T) port.Packet {
	t.Helper()
	select {
	case p := <-i.packets:
		return p
	case <-time.After(time.Minute):
		t.Fatal("no message arrived")
		panic("unreachable")
	}
}

func (n node) addr(t *testing.T) port.Addr { return port.Addr{LID: n.lid(t), QP: port.GSIQP} }

func randomBytes(n int) []byte {
	b := make([]byte, n)
	rand.NewChaCha8([32]byte{byte(n)}).Read(b)
	return b
}

func TestUMAD(t *testing.T) {
	newSubnet(t, smOptions{conf: "lmc 1", partitions: "Default=0x7fff: ALL=full;\nBlue=0x11: ALL=full;"})

	t.Run("list", func(t *testing.T) {
		if names := must(umad.List())(t); len(names) != numNodes || names[2] != "sib2:1" {
			t.Errorf("the ports are %v", names)
		}
	})

	t.Run("a method has one owner", func(t *testing.T) {
		if _, err := smNode.open(t).Register(func(port.Packet) {}, mad.Report, mad.Get); !errors.Is(err, port.ErrMethodInUse) {
			t.Errorf("taking Get from OpenSM gives %v", err)
		}
		p := local.open(t)
		first := register(t, p, mad.Report)
		if _, err := p.Register(func(port.Packet) {}, mad.Report); !errors.Is(err, port.ErrMethodInUse) {
			t.Errorf("a second owner gets %v", err)
		}
		first.Close()
		register(t, p, mad.Report)
		if err := first.Send(mad.NewRequest(mad.Get, 1, 0, nil), peer.addr(t), 0); !errors.Is(err, port.ErrClosed) {
			t.Errorf("a closed agent sends with %v", err)
		}
	})

	t.Run("whole messages and their addresses", func(t *testing.T) {
		client, server := register(t, local.open(t)), register(t, peer.open(t), mad.GetTable)
		to := port.Addr{
			LID: peer.lid(t) + 1, QP: port.GSIQP, SL: 5, PKeyIndex: 1, PathBits: 1,
			GRH: port.GRH{Present: true, GID: peer.gid(), HopLimit: 255, TClass: 9, FlowLabel: 0x12345},
		}
		want := to
		want.LID, want.GRH.GID = local.lid(t)+1, local.gid()
		for i, size := range []int{0, 64, 200, 208, 4096, 640_000} {
			request := mad.NewRequest(mad.GetTable, mad.AttrPathRecord, 0, nil)
			request.SetTID(mad.TID(i))
			client.send(t, request, to, time.Minute)
			got := server.next(t)
			if got.From != want {
				t.Fatalf("the request came from %+v, want %+v", got.From, want)
			}
			data := randomBytes(size)
			server.send(t, got.Message.AppendReply(nil, 8, data), got.From, 0)
			if r := client.next(t).Message; uint32(r.TID()) != uint32(i) || !bytes.Equal(r.Data(), data) {
				t.Errorf("a table of %d bytes arrived with %d and TID %#x", size, len(r.Data()), r.TID())
			}
		}
	})

	t.Run("a vendor class", func(t *testing.T) {
		class := port.Class{Number: 0x30, Version: 1, OUI: 0x021234}
		client, server := registerClass(t, local, class), registerClass(t, smNode, class, mad.Get)
		if _, err := smNode.open(t).(port.ClassPort).RegisterClass(class, func(port.Packet) {}, mad.Get); !errors.Is(err, port.ErrMethodInUse) {
			t.Errorf("a second owner gets %v", err)
		}
		request := classRequest(class, 40)
		if client.Send(request, smNode.addr(t), time.Minute) == nil {
			t.Error("a request without the OUI was sent")
		}
		copy(request[37:], []byte{0x02, 0x12, 0x34})
		for i, size := range []int{0, 216, 217, 100_000} {
			request.SetTID(mad.TID(i))
			client.send(t, request, smNode.addr(t), time.Minute)
			got := server.next(t)
			reply := append(got.Message[:40], randomBytes(size)...)
			reply.SetMethod(mad.GetResp)
			reply.SetRMPP(mad.RMPPHeader{Flags: mad.RMPPActive})
			server.send(t, reply, got.From, 0)
			if r := client.next(t).Message; !bytes.Equal(r[36:], reply[36:]) {
				t.Errorf("a reply of %d bytes arrived with %d", len(reply), len(r))
			}
		}
	})

	t.Run("Device Management", func(t *testing.T) {
		class := port.Class{Number: 0x06, Version: 1}
		client, server := registerClass(t, local, class), registerClass(t, peer, class, mad.Get)
		client.send(t, classRequest(class, mad.CommonSize), peer.addr(t), time.Minute)
		got := server.next(t)
		reply := append(got.Message[:mad.CommonSize], bytes.Repeat([]byte{0xff}, mad.Size-mad.CommonSize)...)
		reply.SetMethod(mad.GetResp)
		server.send(t, reply, got.From, 0)
		if r := client.next(t).Message; !bytes.Equal(r, reply) {
			t.Errorf("the reply is %x, want %x", r, reply)
		}
	})

	t.Run("a timeout is not delivered", func(t *testing.T) {
		client := register(t, local.open(t))
		request := mad.NewRequest(mad.Get, mad.AttrClassPortInfo, 0, nil)
		client.send(t, request, port.Addr{LID: 0x999, QP: port.GSIQP}, time.Millisecond)
		// The TID is refused until the kernel has timed the first request out.
		waitFor(t, "the TID to come free", func() bool { return client.Send(request, smNode.addr(t), time.Minute) == nil })
		if r := client.next(t).Message; r.Check() != nil || r.Method() != mad.GetResp {
			t.Errorf("the first message is %x, want the SA's answer", r)
		}
	})

	t.Run("PortInfo", func(t *testing.T) {
		sma := local.open(t).(port.SMA)
		info := must(sma.PortInfo(t.Context(), 0, nil))(t)
		if lid := mad.LID(binary.BigEndian.Uint16(info[16:])); lid != local.lid(t) {
			t.Errorf("PortInfo has LID %d", lid)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if _, err := sma.PortInfo(ctx, 0, &info); err == nil {
			t.Error("the SMA's refusal to go from Active to Active was not reported")
		}
	})
}
