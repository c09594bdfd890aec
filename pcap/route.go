package pcap

import (
	"github.com/google/gopacket"

	"github.com/saproxy/saproxy/mad"
)

const (
	lrhSize = 8
	grhSize = 40

	lrhNextBTH = 2
	lrhNextGRH = 3
	grhVersion = 6
	grhNextBTH = 0x1b
)

// LRH is the layer of a Local Route Header.
type LRH struct {
	span
	VL         uint8
	Version    uint8
	SL         mad.SL
	NextHeader uint8 // 2 for a BTH, 3 for a GRH
	DLID       mad.LID
	Length     uint16 // in words of 4 bytes, up to and with the ICRC
	SLID       mad.LID
}

// DecodeFromBytes implements gopacket.DecodingLayer.
func (l *LRH) DecodeFromBytes(data []byte, df gopacket.DecodeFeedback) error {
	if err := l.take("LRH", data, lrhSize, df); err != nil {
		return err
	}
	l.VL, l.Version, l.SL, l.NextHeader = data[0]>>4, data[0]&0xf, mad.SL(data[1]>>4), data[1]&3
	l.DLID, l.Length, l.SLID = mad.LID(be.Uint16(data[2:])), be.Uint16(data[4:])&0x7ff, mad.LID(be.Uint16(data[6:]))
	return nil
}

func (l *LRH) append(b []byte) []byte {
	b = append(b, l.VL<<4|l.Version, uint8(l.SL)<<4|l.NextHeader)
	return be.AppendUint16(be.AppendUint16(be.AppendUint16(b, uint16(l.DLID)), l.Length), uint16(l.SLID))
}

// LayerType implements gopacket.Layer.
func (*LRH) LayerType() gopacket.LayerType { return LayerTypeLRH }

// CanDecode implements gopacket.DecodingLayer.
func (*LRH) CanDecode() gopacket.LayerClass { return LayerTypeLRH }

// NextLayerType implements gopacket.DecodingLayer.
func (l *LRH) NextLayerType() gopacket.LayerType {
	switch l.NextHeader {
	case lrhNextBTH:
		return LayerTypeBTH
	case lrhNextGRH:
		return LayerTypeGRH
	}
	return gopacket.LayerTypePayload
}

// GRH is the layer of a Global Route Header.
type GRH struct {
	span
	Version    uint8
	TClass     uint8
	FlowLabel  uint32
	Length     uint16 // in bytes, from after this header up to and with the ICRC
	NextHeader uint8
	HopLimit   uint8
	SGID, DGID mad.GID
}

// DecodeFromBytes implements gopacket.DecodingLayer.
func (g *GRH) DecodeFromBytes(data []byte, df gopacket.DecodeFeedback) error {
	if err := g.take("GRH", data, grhSize, df); err != nil {
		return err
	}
	word := be.Uint32(data)
	g.Version, g.TClass, g.FlowLabel = uint8(word>>28), uint8(word>>20), word&0xfffff
	g.Length, g.NextHeader, g.HopLimit = be.Uint16(data[4:]), data[6], data[7]
	g.SGID, g.DGID = mad.GID(data[8:]), mad.GID(data[24:])
	return nil
}

func (g *GRH) append(b []byte) []byte {
	b = be.AppendUint32(b, uint32(g.Version)<<28|uint32(g.TClass)<<20|g.FlowLabel&0xfffff)
	b = append(be.AppendUint16(b, g.Length), g.NextHeader, g.HopLimit)
	return append(append(b, g.SGID[:]...), g.DGID[:]...)
}

// LayerType implements gopacket.Layer.
func (*GRH) LayerType() gopacket.LayerType { return LayerTypeGRH }

// CanDecode implements gopacket.DecodingLayer.
func (*GRH) CanDecode() gopacket.LayerClass { return LayerTypeGRH }

// NextLayerType implements gopacket.DecodingLayer.
func (g *GRH) NextLayerType() gopacket.LayerType {
	if g.NextHeader == grhNextBTH {
		return LayerTypeBTH
	}
	return gopacket.LayerTypePayload
}
