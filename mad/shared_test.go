package mad_test

import (
	"bytes"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/saproxy/saproxy/mad"
)

var (
	samplePorts  = mad.PortList{{GUID: 1, LID: 0xbfff}, {GUID: 0x0002c90300000011, LID: 1}, {GUID: 1<<64 - 1, LID: 9}}
	sampleLayout = mad.Layout{Added: samplePorts, Columns: []uint16{0, 1, 1, 0x1234}}
)

func TestSharedDocumentsComeBackAsTheyWerePacked(t *testing.T) {
	if got, err := mad.UnpackPortList(samplePorts.Pack()); err != nil || !slices.Equal(got, samplePorts) {
		t.Errorf("the ports became %v, %v", got, err)
	}
	if got, err := mad.UnpackLayout(sampleLayout.Pack()); err != nil || !reflect.DeepEqual(got, sampleLayout) {
		t.Errorf("the layout became %v, %v", got, err)
	}
}

func TestALayoutsBytes(t *testing.T) {
	want := []byte{2, 0x81, 0x01, 0, 7, 1, 0xff, 0xfe, 0, 0, 1, 2}
	layout := mad.Layout{Added: mad.PortList{{GUID: 129, LID: 7}, {GUID: 130, LID: 5}}, Columns: []uint16{0, 0x102}}
	if got, err := mad.UnpackRecords(layout.Pack()); err != nil || !bytes.Equal(got, want) {
		t.Errorf("got %x, %v; want %x", got, err, want)
	}
}

func TestBadSharedDocumentsAreRefused(t *testing.T) {
	for want, document := range map[string][]byte{
		"unpack a shared":   samplePorts.Pack()[:5],
		"unpacks to over":   mad.PackRecords(make([]byte, mad.MaxShared+1)),
		"impossible length": mad.PackRecords([]byte{0xff, 0xff, 0x7f}),
		"ends after 1":      mad.PackRecords([]byte{2, 1, 0, 1, 1, 0}),
		"out of order":      mad.PortList{{GUID: 2, LID: 1}, {GUID: 2, LID: 2}}.Pack(),
		"at LID 49152":      mad.PortList{{GUID: 2, LID: 0xc000}}.Pack(),
		"cannot take 1 b":   mad.PackRecords([]byte{0, 0}),
		"cannot take 98306": mad.Layout{Columns: make([]uint16, 0xc001)}.Pack(),
	} {
		if _, err := mad.UnpackLayout(document); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		if _, err := mad.UnpackPortList(document); err == nil {
			t.Errorf("a list of ports passed despite %q", want)
		}
	}
}

func TestWhichShapesAreShareable(t *testing.T) {
	const byGID = mad.PathSGID | mad.PathDGID
	for mask, want := range map[mad.Mask]bool{
		byGID: true, mad.MaskIPoIB: true, mad.MaskSRP: true, mad.MaskRDMACM: true, mad.MaskRDMACM6: true,
		mad.PathDGID: false, mad.PathSLID | mad.PathDLID: false, byGID | mad.PathSLID: false, byGID | mad.PathSL: false,
		byGID | mad.PathRawTraffic: false, byGID | mad.PathRateSelector | mad.PathRate: false,
	} {
		if got := (mad.TableShape{Attr: mad.AttrPathRecord, Mask: mask}).Shareable(); got != want {
			t.Errorf("mask %v: %v", mask, got)
		}
	}
	if !(mad.TableShape{Attr: mad.AttrNodeRecord}).Shareable() || (mad.TableShape{Attr: mad.AttrServiceRecord}).Shareable() {
		t.Error("NodeRecords are shared, and ServiceRecords are not")
	}
}

func FuzzSharedDocuments(f *testing.F) {
	for _, document := range [][]byte{samplePorts.Pack(), sampleLayout.Pack()} {
		unpacked, _ := mad.UnpackRecords(document)
		f.Add(document)
		f.Add(unpacked)
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		for _, document := range [][]byte{b, mad.PackRecords(b)} {
			if ports, err := mad.UnpackPortList(document); err == nil {
				if again, err := mad.UnpackPortList(ports.Pack()); err != nil || !slices.Equal(again, ports) {
					t.Errorf("%v became %v, %v", ports, again, err)
				}
			}
			if layout, err := mad.UnpackLayout(document); err == nil {
				if again, err := mad.UnpackLayout(layout.Pack()); err != nil || !reflect.DeepEqual(again, layout) {
					t.Errorf("%v became %v, %v", layout, again, err)
				}
			}
		}
	})
}
