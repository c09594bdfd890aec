package sim_test

import (
	"bytes"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/sim"
	"github.com/saproxy/saproxy/rmpp"
)

var (
	vendorClass = port.Class{Number: 0x30, Version: 1, OUI: 0x020304}
	deviceClass = port.Class{Number: 0x06, Version: 1}
)

func classGet(c port.Class, tid mad.TID) mad.Message {
	m := make(mad.Message, rmpp.HeaderSize(c.Number))
	m[0], m[1], m[2] = mad.BaseVersion, c.Number, c.Version
	m[37], m[38], m[39] = byte(c.OUI>>16), byte(c.OUI>>8), byte(c.OUI)
	m.SetMethod(mad.Get)
	m.SetTID(tid)
	return m
}

// askClass sends a request from node 0, and returns the response.
func askClass(t *testing.T, f *sim.Fabric, c port.Class, node int, req mad.Message) mad.Message {
	t.Helper()
	replies := make(chan mad.Message, 1)
	a, err := f.Port(0).(port.ClassPort).RegisterClass(c, func(p port.Packet) { replies <- slices.Clone(p.Message) })
	if err != nil {
		t.Fatal(err)
	}
	defer a.Close()
	if err := a.Send(req, port.Addr{LID: f.LID(node), QP: port.GSIQP}, time.Minute); err != nil {
		t.Fatal(err)
	}
	select {
	case m := <-replies:
		return m
	case <-time.After(time.Minute):
		t.Fatalf("class %+v: no response from node %d", c, node)
		return nil
	}
}

// serveEcho answers each Get with the request itself.
func serveEcho(f *sim.Fabric, c port.Class, node int) (a port.Agent, err error) {
	a, err = f.Port(node).(port.ClassPort).RegisterClass(c, func(p port.Packet) {
		p.Message.SetMethod(mad.GetResp)
		a.Send(p.Message, p.From, 0)
	}, mad.Get)
	return a, err
}

func TestOtherClassesGoByRMPPBesideTheSA(t *testing.T) {
	onFabric(t, sim.Config{}, func(t *testing.T, f *sim.Fabric) {
		for _, c := range []port.Class{vendorClass, deviceClass} {
			if _, err := serveEcho(f, c, f.SM()); err != nil {
				t.Fatal(err)
			}
			if _, err := serveEcho(f, c, f.SM()); !errors.Is(err, port.ErrMethodInUse) {
				t.Errorf("a second owner of class %+v: %v", c, err)
			}
			header := rmpp.HeaderSize(c.Number)
			for _, size := range []int{0, 1, mad.Size - header, mad.Size - header + 1, 2 * (mad.Size - header), 50_001} {
				req := classGet(c, 1)
				req.SetRMPP(mad.RMPPHeader{Flags: mad.RMPPActive})
				for i := range size {
					req = append(req, byte(i%251))
				}
				if got := askClass(t, f, c, f.SM(), req); got.Status() != mad.StatusOK || !bytes.Equal(got[36:], req[36:]) {
					t.Errorf("class %+v: %d bytes came back as %d, with status %v", c, len(req), len(got), got.Status())
				}
			}
			if got := askClass(t, f, c, f.SM(), classGet(c, 2)); len(got) != mad.Size || got.Status() != mad.StatusOK {
				t.Errorf("class %+v: a plain MAD came back as %d bytes, with status %v", c, len(got), got.Status())
			}
		}
		newClient(t, f.Port(0)).expect(getPath(f, 0, 1), mad.StatusOK)
	})
}

func TestAPortWithoutAListenerEchoes(t *testing.T) {
	onFabric(t, sim.Config{}, func(t *testing.T, f *sim.Fabric) {
		otherOUI, otherVersion := vendorClass, vendorClass
		otherOUI.OUI++
		otherVersion.Version++
		for node, c := range map[int]port.Class{2: otherOUI, 3: otherVersion} {
			if _, err := serveEcho(f, c, node); err != nil {
				t.Fatal(err)
			}
		}
		for _, node := range []int{1, 2, 3, f.SM()} {
			if got := askClass(t, f, vendorClass, node, classGet(vendorClass, 1)); got.Status() != mad.StatusUnsupportedAttr {
				t.Errorf("node %d answered with status %v", node, got.Status())
			}
		}
		for _, c := range []port.Class{{Number: mad.ClassSA}, {Number: 0x30}, {Number: 0x06, OUI: 1}, {Number: 0x81}} {
			if _, err := serveEcho(f, c, 1); err == nil {
				t.Errorf("class %+v was registered", c)
			}
		}
	})
}
