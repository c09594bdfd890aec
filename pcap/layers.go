package pcap

import (
	"fmt"

	"github.com/google/gopacket"

	"github.com/saproxy/saproxy/mad"
)

// The gopacket layer types. Link type 197 starts with LayerTypeERF, and 247 with LayerTypeLRH.
var (
	LayerTypeERF  = register[ERF](1970, "ERF")
	LayerTypeLRH  = register[LRH](1971, "LRH")
	LayerTypeGRH  = register[GRH](1972, "GRH")
	LayerTypeBTH  = register[BTH](1973, "BTH")
	LayerTypeDETH = register[DETH](1974, "DETH")
	LayerTypeMAD  = register[MAD](1975, "MAD")
)

type layer[T any] interface {
	*T
	gopacket.Layer
	gopacket.DecodingLayer
}

func register[T any, L layer[T]](number int, name string) gopacket.LayerType {
	decode := func(data []byte, p gopacket.PacketBuilder) error {
		l := L(new(T))
		if err := l.DecodeFromBytes(data, p); err != nil {
			return err
		}
		p.AddLayer(l)
		if next := l.NextLayerType(); next != gopacket.LayerTypeZero {
			return p.NextDecoder(next)
		}
		return nil
	}
	return gopacket.RegisterLayerType(number, gopacket.LayerTypeMetadata{Name: name, Decoder: gopacket.DecodeFunc(decode)})
}

// span is a layer's place in its packet.
type span struct{ contents, payload []byte }

// LayerContents implements gopacket.Layer.
func (s *span) LayerContents() []byte { return s.contents }

// LayerPayload implements gopacket.Layer.
func (s *span) LayerPayload() []byte { return s.payload }

// take makes the first size bytes of data the layer's contents, and the rest its payload.
func (s *span) take(name string, data []byte, size int, df gopacket.DecodeFeedback) error {
	if len(data) < size {
		return truncated(name, len(data), size, df)
	}
	s.contents, s.payload = data[:size], data[size:]
	return nil
}

func truncated(name string, have, want int, df gopacket.DecodeFeedback) error {
	df.SetTruncated()
	return fmt.Errorf("%s of %d bytes is %w: it takes %d", name, have, mad.ErrShort, want)
}

// MAD is the layer of a management datagram, of any class.
type MAD struct {
	span
	BaseVersion  uint8
	Class        uint8
	ClassVersion uint8
	Method       mad.Method
	Status       mad.Status
	TID          mad.TID
	Attr         mad.Attr
	AttrModifier uint32
	// Message is all 256 bytes: of a table, one RMPP segment. Its SA accessors have a
	// meaning only if Class is mad.ClassSA.
	Message mad.Message
}

// DecodeFromBytes implements gopacket.DecodingLayer.
func (m *MAD) DecodeFromBytes(data []byte, df gopacket.DecodeFeedback) error {
	if err := m.take("MAD", data, mad.Size, df); err != nil {
		return err
	}
	msg := mad.Message(m.contents)
	*m = MAD{
		span: span{contents: msg}, Message: msg,
		BaseVersion: msg.BaseVersion(), Class: msg.Class(), ClassVersion: msg.ClassVersion(), Method: msg.Method(),
		Status: msg.Status(), TID: msg.TID(), Attr: msg.Attr(), AttrModifier: msg.AttrModifier(),
	}
	return nil
}

// LayerType implements gopacket.Layer.
func (*MAD) LayerType() gopacket.LayerType { return LayerTypeMAD }

// CanDecode implements gopacket.DecodingLayer.
func (*MAD) CanDecode() gopacket.LayerClass { return LayerTypeMAD }

// NextLayerType implements gopacket.DecodingLayer.
func (*MAD) NextLayerType() gopacket.LayerType { return gopacket.LayerTypeZero }
