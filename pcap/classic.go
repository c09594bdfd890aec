package pcap

import "time"

// The classic pcap format.
const (
	magicMicro    = 0xa1b2c3d4
	magicNano     = 0xa1b23c4d
	magicModified = 0xa1b2cd34 // microseconds, and 8 more bytes before each packet

	classicHeaderSize = 24
	classicRecordSize = 16
)

func isClassic(magic uint32) bool {
	return magic == magicMicro || magic == magicNano || magic == magicModified
}

func appendClassicHeader(b []byte) []byte {
	b = le.AppendUint16(le.AppendUint16(le.AppendUint32(b, magicMicro), 2), 4)
	b = le.AppendUint64(b, 0) // time zone and accuracy
	return le.AppendUint32(le.AppendUint32(b, 0xffff), linkERF)
}

func appendClassicRecord(b []byte, t time.Time, size int) []byte {
	b = le.AppendUint32(le.AppendUint32(b, uint32(t.Unix())), uint32(t.Nanosecond()/1000))
	return le.AppendUint32(le.AppendUint32(b, uint32(size)), uint32(size))
}

type classicReader struct {
	in         *input
	order      byteOrder
	link       int
	tick       int64 // nanoseconds
	recordSize int
}

func openClassic(in *input, order byteOrder) (container, error) {
	h, err := in.look(classicHeaderSize, false)
	if err != nil {
		return nil, err
	}
	// The snapshot length is ignored: tools write 0, or less than their packets' length.
	r := &classicReader{in: in, order: order, link: int(order.Uint32(h[20:]) & 0xffff), tick: 1000, recordSize: classicRecordSize}
	switch order.Uint32(h) {
	case magicNano:
		r.tick = 1
	case magicModified:
		r.recordSize += 8
	}
	if !isInfiniBand(r.link) {
		return nil, wrongLink(r.link)
	}
	return r, in.skip(classicHeaderSize)
}

func (r *classicReader) next(f *frame) error {
	b, err := r.in.look(r.recordSize, true)
	if err != nil {
		return err
	}
	size := r.order.Uint32(b[8:])
	if size > maxPacket {
		return r.in.damaged("a packet claims a length of %d bytes, and the most is %d", size, maxPacket)
	}
	if b, err = r.in.look(r.recordSize+int(size), false); err != nil {
		return err
	}
	f.time = time.Unix(int64(r.order.Uint32(b)), int64(r.order.Uint32(b[4:]))*r.tick)
	f.data, f.length, f.link = b[r.recordSize:], int(r.order.Uint32(b[12:])), r.link
	return r.in.skip(len(b))
}
