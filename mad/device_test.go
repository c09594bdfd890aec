package mad_test

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/saproxy/saproxy/mad"
)

// scanCodecs are those of what a scan for storage reads, with the bytes that each needs.
var scanCodecs = map[string]struct {
	needs  int
	recode func([]byte) ([]byte, error)
}{
	"IOUnitInfo":          {mad.IOUnitInfoSize, codec(mad.ParseIOUnitInfo)},
	"IOControllerProfile": {mad.IOControllerProfileSize, codec(mad.ParseIOControllerProfile)},
	"ServiceEntries":      {mad.ServiceEntriesSize, codec(mad.ParseServiceEntries)},
	"Redirect":            {mad.ClassPortInfoSize, codec(mad.ParseRedirect)},
	"PortInfoRecord":      {40, codec(mad.ParsePortInfoRecord)},
}

func TestShortDeviceAttributesAreRefused(t *testing.T) {
	for name, c := range scanCodecs {
		b := make([]byte, c.needs)
		if got, err := c.recode(b); err != nil || !bytes.HasPrefix(got, b) {
			t.Errorf("%s of %d zeros: %x, %v", name, len(b), got, err)
		}
		if _, err := c.recode(b[1:]); !errors.Is(err, mad.ErrShort) {
			t.Errorf("%s a byte short: %v", name, err)
		}
	}
}

func TestPresentSlots(t *testing.T) {
	u := mad.IOUnitInfo{Slots: 255, List: [128]byte{0x10, 0xf1, 0x23, 127: 0x11}}
	if got := u.Present(); !slices.Equal(got, []uint8{1, 4, 255}) {
		t.Errorf("controllers in %v", got)
	}
	u.Slots = 3
	if got := u.Present(); !slices.Equal(got, []uint8{1}) {
		t.Errorf("of three slots, controllers in %v", got)
	}
}

// The offsets are those of struct umad_class_port_info. ib_srpt never redirects.
func TestRedirectFields(t *testing.T) {
	r := mad.Redirect{GID: mad.GID{0xfe, 15: 1}, TClass: 0x12, SL: 3, FlowLabel: 0x45678, LID: 0x9ab, PKey: 0x8001, QP: 0xcdef01, QKey: 0x11223344}
	want := []byte{1, 0x12, 0x34, 0x56, 0x78, 0x09, 0xab, 0x80, 0x01, 0, 0xcd, 0xef, 0x01, 0x11, 0x22, 0x33, 0x44}
	if b := r.Append(nil); b[8] != 0xfe || !bytes.Equal(b[23:40], want) || must(mad.ParseRedirect(b)) != r {
		t.Errorf("encoded as %x, want %x", b[23:40], want)
	}
}

func TestTargetReadsAsIbsrpdmPrintsIt(t *testing.T) {
	r := load(t, "device/ib_srpt")
	first := mad.ServiceRange{Slot: 1}
	for i, built := range []mad.Message{
		mad.NewDeviceRequest(mad.DeviceIOUnitInfo, 0),
		mad.NewDeviceRequest(mad.DeviceIOControllerProfile, 1),
		mad.NewDeviceRequest(mad.DeviceServiceEntries, first.Modifier()),
	} {
		request, data := r.messages[2*i], r.messages[2*i+1].DeviceData()
		if built.SetTID(request.TID()); !bytes.Equal(built, request) {
			t.Errorf("built    %x\nrecorded %x", built, request)
		}
		if got := must(scanCodecs[mad.DeviceAttr(request.Attr()).String()].recode(data)); !bytes.HasPrefix(data, got) {
			t.Errorf("encoded  %x\nrecorded %x", got, data)
		}
	}
	u := must(mad.ParseIOUnitInfo(r.messages[1].DeviceData()))
	p := must(mad.ParseIOControllerProfile(r.messages[3].DeviceData()))
	s := must(mad.ParseServiceEntries(r.messages[5].DeviceData()))[0]
	got := fmt.Sprintf("change ID: %04x max controllers: %#x controller[%2d] GUID: %016x vendor ID: %06x device ID: %06x IO class : %04x "+
		"Maximum size of Send Messages in bytes: %d ID: %s service entries: %d service[ 0]: %016x / %s ",
		u.ChangeID, u.Slots, u.Present()[0], uint64(p.GUID), p.VendorID, p.DeviceID, p.IOClass, p.SendSize, p.ID, p.ServiceEntries, uint64(s.ID), s.Name)
	if printed := strings.Join(r.printed, ""); !strings.HasSuffix(printed, got) {
		t.Errorf("read    %s\nprinted %s", got, printed)
	}
	// ibsrpdm leaves these out. They are constants of ib_srpt.
	if p.IOSubclass != 0x609e || p.Protocol != 0x0108 || p.ProtocolVersion != 1 || p.RDMAReadDepth != 4 || p.RDMASize != 1<<16 || p.Operations != 0x2b {
		t.Errorf("%+v", p)
	}
}

func FuzzDevice(f *testing.F) {
	for _, m := range load(f, "device/ib_srpt").messages {
		f.Add([]byte(m))
	}
	f.Add(bytes.Repeat([]byte{0x11}, mad.Size))
	f.Fuzz(func(t *testing.T, b []byte) {
		m := mad.Message(b)
		for name, c := range scanCodecs {
			if once, err := c.recode(m.DeviceData()); err == nil && !bytes.Equal(must(c.recode(once)), once) {
				t.Fatalf("%s does not survive encoding: %x", name, once)
			}
		}
		if u, err := mad.ParseIOUnitInfo(m.DeviceData()); err == nil {
			if slots := u.Present(); len(slots) > 0 && (slots[0] == 0 || slices.Max(slots) > u.Slots) {
				t.Fatalf("controllers in %v of %d slots", slots, u.Slots)
			}
		}
		if len(m) >= mad.CommonSize {
			if r := mad.ParseServiceRange(m.AttrModifier()); r.Modifier() != m.AttrModifier() || r.Len() < 0 || r.Len() > mad.ServicesPerMAD {
				t.Fatalf("modifier %#x reads as %+v", m.AttrModifier(), r)
			}
		}
	})
}
