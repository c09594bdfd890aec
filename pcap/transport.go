package pcap

import (
	"github.com/google/gopacket"

	"github.com/saproxy/saproxy/mad"
)

const (
	bthSize  = 12
	dethSize = 8

	opcodeUDSend = 0x64
	gsiQKey      = 0x80010000
	low24        = 0xffffff
)

// BTH is the layer of a Base Transport Header.
type BTH struct {
	span
	Opcode uint8 // 0x64 sends an unreliable datagram
	Flags  uint8 // solicited event, migration, pad count and version
	PKey   mad.PKey
	DestQP mad.QPN
	PSN    uint32
}

// DecodeFromBytes implements gopacket.DecodingLayer.
func (t *BTH) DecodeFromBytes(data []byte, df gopacket.DecodeFeedback) error {
	if err := t.take("BTH", data, bthSize, df); err != nil {
		return err
	}
	t.Opcode, t.Flags, t.PKey = data[0], data[1], mad.PKey(be.Uint16(data[2:]))
	t.DestQP, t.PSN = mad.QPN(be.Uint32(data[4:])&low24), be.Uint32(data[8:])&low24
	return nil
}

func (t *BTH) append(b []byte) []byte {
	b = be.AppendUint16(append(b, t.Opcode, t.Flags), uint16(t.PKey))
	return be.AppendUint32(be.AppendUint32(b, uint32(t.DestQP)&low24), t.PSN&low24)
}

// LayerType implements gopacket.Layer.
func (*BTH) LayerType() gopacket.LayerType { return LayerTypeBTH }

// CanDecode implements gopacket.DecodingLayer.
func (*BTH) CanDecode() gopacket.LayerClass { return LayerTypeBTH }

// NextLayerType implements gopacket.DecodingLayer.
func (t *BTH) NextLayerType() gopacket.LayerType {
	if t.Opcode == opcodeUDSend {
		return LayerTypeDETH
	}
	return gopacket.LayerTypePayload
}

// DETH is the layer of a Datagram Extended Transport Header.
type DETH struct {
	span
	QKey  uint32
	SrcQP mad.QPN
}

// DecodeFromBytes implements gopacket.DecodingLayer.
func (d *DETH) DecodeFromBytes(data []byte, df gopacket.DecodeFeedback) error {
	if err := d.take("DETH", data, dethSize, df); err != nil {
		return err
	}
	d.QKey, d.SrcQP = be.Uint32(data), mad.QPN(be.Uint32(data[4:])&low24)
	return nil
}

func (d *DETH) append(b []byte) []byte {
	return be.AppendUint32(be.AppendUint32(b, d.QKey), uint32(d.SrcQP)&low24)
}

// LayerType implements gopacket.Layer.
func (*DETH) LayerType() gopacket.LayerType { return LayerTypeDETH }

// CanDecode implements gopacket.DecodingLayer.
func (*DETH) CanDecode() gopacket.LayerClass { return LayerTypeDETH }

// NextLayerType implements gopacket.DecodingLayer. A MAD comes from QP 0 or 1, or goes
// to QP 1, which takes the well-known Q_Key.
func (d *DETH) NextLayerType() gopacket.LayerType {
	if d.SrcQP <= 1 || d.QKey == gsiQKey {
		return LayerTypeMAD
	}
	return gopacket.LayerTypePayload
}
