package pcap

import (
	"time"

	"github.com/google/gopacket"
)

const (
	erfSize          = 16
	erfExtensionSize = 8
	erfMore          = 0x80 // in a type byte: an extension header follows
	erfInfiniBand    = 21
	erfVarying       = 0x04 // flag: records vary in length
	erfInterface     = 0x03 // in the flags: the capture interface

	// ibdump writes capture interface 0, and a capture card 0 and 1 for a link's two directions.
	erfUpstream = 3
)

// ERF is the layer of an Extensible Record Format header, with any extension headers.
type ERF struct {
	span
	Time         time.Time
	Type         uint8 // 21 is InfiniBand
	Flags        uint8
	RecordLength uint16
	Lost         uint16
	WireLength   uint16
}

// DecodeFromBytes implements gopacket.DecodingLayer.
func (e *ERF) DecodeFromBytes(data []byte, df gopacket.DecodeFeedback) error {
	size := erfSize
	for at := 8; at < len(data) && data[at]&erfMore != 0; size += erfExtensionSize {
		at = size
	}
	if err := e.take("ERF header", data, size, df); err != nil {
		return err
	}
	e.Time = time.Unix(int64(le.Uint32(data[4:])), int64((uint64(le.Uint32(data))*1e9+1<<31)>>32))
	e.Type, e.Flags = data[8]&^erfMore, data[9]
	e.RecordLength, e.Lost, e.WireLength = be.Uint16(data[10:]), be.Uint16(data[12:]), be.Uint16(data[14:])
	// Real files pad a record, or overstate its length.
	e.payload = e.payload[:min(len(e.payload), int(e.WireLength))]
	return nil
}

func (e *ERF) append(b []byte) []byte {
	b = le.AppendUint32(b, uint32((uint64(e.Time.Nanosecond())<<32+5e8)/1e9))
	b = le.AppendUint32(b, uint32(e.Time.Unix()))
	b = be.AppendUint16(append(b, e.Type, e.Flags), e.RecordLength)
	return be.AppendUint16(be.AppendUint16(b, e.Lost), e.WireLength)
}

// LayerType implements gopacket.Layer.
func (*ERF) LayerType() gopacket.LayerType { return LayerTypeERF }

// CanDecode implements gopacket.DecodingLayer.
func (*ERF) CanDecode() gopacket.LayerClass { return LayerTypeERF }

// NextLayerType implements gopacket.DecodingLayer.
func (e *ERF) NextLayerType() gopacket.LayerType {
	if e.Type == erfInfiniBand {
		return LayerTypeLRH
	}
	return gopacket.LayerTypePayload
}
