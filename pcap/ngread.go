package pcap

import (
	"bytes"
	"io"
	"math/bits"
	"slices"
	"time"
)

const (
	maxInterfaces = 4096     // in a section
	maxBlock      = 16 << 20 // of a kind that is skipped; others must fit readBuffer
	minBlock      = 12
)

type ngInterface struct {
	link      int
	name      string
	perSecond uint64 // timestamp units
	offset    int64  // seconds
}

func (i *ngInterface) time(ticks uint64) time.Time {
	switch i.perSecond { // dividing by a constant is much quicker
	case 1e9:
		return time.Unix(int64(ticks/1e9)+i.offset, int64(ticks%1e9))
	case 1e6:
		return time.Unix(int64(ticks/1e6)+i.offset, int64(ticks%1e6*1e3))
	}
	hi, lo := bits.Mul64(ticks%i.perSecond, 1e9)
	ns, _ := bits.Div64(hi, lo, i.perSecond)
	return time.Unix(int64(ticks/i.perSecond)+i.offset, int64(ns))
}

type ngReader struct {
	in         *input
	order      byteOrder
	interfaces []ngInterface
	infiniBand bool // some interface so far is
}

func (r *ngReader) next(f *frame) error {
	for {
		kind, size, err := r.blockHeader()
		if err == io.EOF && !r.infiniBand && len(r.interfaces) > 0 {
			return wrongLink(r.interfaces[0].link)
		}
		if err != nil {
			return err
		}
		isPacket := kind == blockEnhanced || kind == blockSimple || kind == blockObsolete
		if isPacket || kind == blockInterface {
			if err := r.readBlock(kind, size, f); err != nil {
				return err
			}
		}
		if err := r.in.skip(size); err != nil || isPacket {
			return err
		}
	}
}

// blockHeader looks at the next block, and follows a new section's byte order.
func (r *ngReader) blockHeader() (kind uint32, size int, err error) {
	h, err := r.in.look(minBlock, true)
	if err != nil {
		return 0, 0, err
	}
	if le.Uint32(h) == blockSection {
		switch r.interfaces = r.interfaces[:0]; uint32(byteOrderMagic) {
		case le.Uint32(h[8:]):
			r.order.big = false
		case be.Uint32(h[8:]):
			r.order.big = true
		default:
			return 0, 0, r.in.damaged("a section has the byte-order mark % x", h[8:])
		}
	}
	length := r.order.Uint32(h[4:])
	if length < minBlock || length > maxBlock || length%4 != 0 {
		return 0, 0, r.in.damaged("a block claims a length of %d bytes", length)
	}
	return r.order.Uint32(h), int(length), nil
}

func (r *ngReader) readBlock(kind uint32, size int, f *frame) error {
	if size > readBuffer {
		return r.in.damaged("a block claims a length of %d bytes, and the most is %d", size, readBuffer)
	}
	b, err := r.in.look(size, false)
	if err != nil {
		return err
	}
	if again := r.order.Uint32(b[size-4:]); again != uint32(size) {
		return r.in.damaged("a block starts with a length of %d bytes and ends with %d", size, again)
	}
	if kind == blockInterface {
		return r.readInterface(b[8 : size-4])
	}
	return r.readPacket(kind, b[8:size-4], f)
}

func (r *ngReader) readInterface(body []byte) error {
	if len(body) < 8 {
		return r.in.damaged("an interface block of %d bytes is too short", len(body))
	}
	if len(r.interfaces) == maxInterfaces {
		return r.in.damaged("more than %d interfaces", maxInterfaces)
	}
	i := ngInterface{link: int(r.order.Uint16(body)), perSecond: 1e6}
	for options := body[8:]; len(options) > 0; {
		code, value, rest := r.option(options)
		switch options = rest; {
		case code == optionName:
			i.name = printable(bytes.TrimRight(value, "\x00"))
		case code == optionOffset && len(value) == 8:
			if i.offset = int64(le.Uint64(value)); r.order.big {
				i.offset = int64(be.Uint64(value))
			}
		case code == optionResolution && len(value) == 1:
			var ok bool
			if i.perSecond, ok = resolution(value[0]); !ok {
				return r.in.damaged("an interface has the impossible timestamp resolution %#02x", value[0])
			}
		}
	}
	r.interfaces = append(r.interfaces, i)
	r.infiniBand = r.infiniBand || isInfiniBand(i.link)
	return nil
}

// resolution decodes a negative power of ten, or with the top bit set, of two.
func resolution(code uint8) (perSecond uint64, ok bool) {
	if code&0x80 != 0 {
		return 1 << (code & 0x7f), code&0x7f < 64
	}
	perSecond = 1
	for range code {
		perSecond *= 10
	}
	return perSecond, code < 20
}

func (r *ngReader) readPacket(kind uint32, body []byte, f *frame) error {
	header := 20
	if kind == blockSimple {
		header = 4
	}
	if len(body) < header {
		return r.in.damaged("a packet block of %d bytes is too short", len(body))
	}
	length, rest := r.order.Uint32(body[header-4:]), body[header:]
	index, size := uint32(0), min(length, uint32(len(rest)))
	switch kind {
	case blockEnhanced:
		index, size = r.order.Uint32(body), r.order.Uint32(body[12:])
	case blockObsolete:
		index, size = uint32(r.order.Uint16(body)), r.order.Uint32(body[12:])
	}
	switch {
	case size > uint32(len(rest)):
		return r.in.damaged("a packet claims a length of %d bytes, in a block that has room for %d", size, len(rest))
	case index >= uint32(len(r.interfaces)):
		return r.in.damaged("a packet is from interface %d, which the file does not describe", index)
	case !r.infiniBand:
		return wrongLink(r.interfaces[index].link)
	}
	from := &r.interfaces[index]
	*f = frame{data: slices.Clip(rest[:size]), length: int(length), link: from.link, index: int(index), port: from.name}
	if kind == blockSimple {
		return nil
	}
	f.time = from.time(uint64(r.order.Uint32(body[4:]))<<32 | uint64(r.order.Uint32(body[8:])))
	for options := rest[padded(int(size)):]; len(options) > 0; {
		code, value, rest := r.option(options)
		switch options = rest; {
		case code == optionComment && bytes.HasPrefix(value, []byte("side=")):
			f.comment = value
		case code == optionFlags && len(value) == 4:
			f.direction = Direction(r.order.Uint32(value) & 3)
		}
	}
	return nil
}

// option splits off the first option of b, whose length is a multiple of 4. One that
// overruns its block ends the options, and leaves the packet usable.
func (r *ngReader) option(b []byte) (code uint16, value, rest []byte) {
	code, size := r.order.Uint16(b), int(r.order.Uint16(b[2:]))
	if code == optionEnd || 4+size > len(b) {
		return optionEnd, nil, nil
	}
	return code, b[4 : 4+size], b[4+padded(size):]
}
