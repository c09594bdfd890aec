package inspect

import (
	"encoding/binary"
	"math/bits"
	"slices"
	"strconv"
)

// A line is some thirty short pieces, so calls to memmove and strconv were most of dump's
// time. What is here copies a fixed size, which the compiler does in place.

// phrase is a piece of text that is printed often.
type phrase struct {
	start [32]byte
	text  string
}

func newPhrase(text string) (p phrase) {
	p.text = text
	copy(p.start[:], text)
	return p
}

func (p *phrase) append(b []byte) []byte {
	if len(p.text) > len(p.start) || cap(b)-len(b) < len(p.start) {
		return append(b, p.text...)
	}
	start := p.start
	*(*[32]byte)(b[len(b):cap(b)]) = start
	return b[:len(b)+len(p.text)]
}

// appendDigits appends the last n of v's eight decimal digits.
func appendDigits(b []byte, v uint32, n int) []byte {
	return binary.LittleEndian.AppendUint64(b, (digits(v)|0x3030303030303030)>>(64-8*n))[:len(b)+n]
}

// digits spreads a number below 10^8 over eight bytes, with its first digit in the lowest.
func digits(v uint32) uint64 {
	fours := uint64(v/10000) | uint64(v%10000)<<32
	hundreds := fours * 10486 >> 20 & 0x7f0000007f
	twos := hundreds | (fours-100*hundreds)<<16
	tens := twos * 103 >> 10 & 0x000f000f000f000f
	return tens | (twos-10*tens)<<8
}

func appendUint(b []byte, v uint64) []byte {
	if v >= 1e8 {
		return strconv.AppendUint(b, v, 10)
	}
	d := digits(uint32(v))
	zeros := bits.TrailingZeros64(d|1<<56) &^ 7
	return binary.LittleEndian.AppendUint64(b, (d|0x3030303030303030)>>zeros)[:len(b)+8-zeros/8]
}

func appendHex(b []byte, v uint64) []byte {
	n := (bits.Len64(v|1) + 3) / 4
	b = slices.Grow(b, n)[:len(b)+n]
	for i := len(b) - 1; n > 0; i, n, v = i-1, n-1, v>>4 {
		b[i] = "0123456789abcdef"[v&15]
	}
	return b
}
