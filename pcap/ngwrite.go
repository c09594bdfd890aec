package pcap

import "time"

// The pcapng format.
const (
	blockSection   = 0x0a0d0d0a
	blockInterface = 1
	blockObsolete  = 2 // an early form of the enhanced packet block
	blockSimple    = 3
	blockEnhanced  = 6

	byteOrderMagic = 0x1a2b3c4d

	optionEnd         = 0
	optionComment     = 1
	optionName        = 2 // of an interface
	optionFlags       = 2 // of a packet
	optionApplication = 4
	optionResolution  = 9
	optionOffset      = 14
)

func padded(n int) int { return (n + 3) &^ 3 }

func pad(b []byte, n int) []byte {
	for range padded(n) - n {
		b = append(b, 0)
	}
	return b
}

func beginBlock(b []byte, kind uint32) []byte { return le.AppendUint32(le.AppendUint32(b, kind), 0) }

// endBlock closes the options of the block at b[start:], and fills in its length.
func endBlock(b []byte, start int) []byte {
	b = le.AppendUint32(b, optionEnd)
	size := uint32(len(b) - start + 4)
	le.PutUint32(b[start+4:], size)
	return le.AppendUint32(b, size)
}

func appendOption(b []byte, code uint16, value string) []byte {
	b = le.AppendUint16(le.AppendUint16(b, code), uint16(len(value)))
	return pad(append(b, value...), len(value))
}

func appendSection(b []byte) []byte {
	start := len(b)
	b = le.AppendUint32(beginBlock(b, blockSection), byteOrderMagic)
	b = le.AppendUint16(le.AppendUint16(b, 1), 0)
	b = le.AppendUint64(b, 1<<64-1) // length unknown
	return endBlock(appendOption(b, optionApplication, "saproxy"), start)
}

func appendInterface(b []byte, name string) []byte {
	start := len(b)
	b = le.AppendUint32(le.AppendUint32(beginBlock(b, blockInterface), linkERF), 0xffff)
	if name != "" {
		b = appendOption(b, optionName, clip(name))
	}
	return endBlock(appendOption(b, optionResolution, "\x09"), start)
}

func beginPacket(b []byte, index uint32, t time.Time, size int) []byte {
	b = le.AppendUint32(beginBlock(b, blockEnhanced), index)
	ns := uint64(t.UnixNano())
	b = le.AppendUint32(le.AppendUint32(b, uint32(ns>>32)), uint32(ns))
	return le.AppendUint32(le.AppendUint32(b, uint32(size)), uint32(size))
}

func endPacket(b []byte, start, size int, r *Record) []byte {
	b = le.AppendUint32(pad(b, size), optionComment)
	text := len(b)
	b = r.Note.appendComment(b, r.Upstream)
	le.PutUint16(b[text-2:], uint16(len(b)-text))
	b = le.AppendUint16(le.AppendUint16(pad(b, len(b)-text), optionFlags), 4)
	return endBlock(le.AppendUint32(b, uint32(r.Direction&3)), start)
}
