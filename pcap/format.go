package pcap

import (
	"math/bits"
	"net/netip"
	"slices"
	"strconv"

	"github.com/saproxy/saproxy/mad"
)

// The standard library's formatting took most of the time of printing a capture. These
// give the same text, and leave what is rare to it.

func appendDecimal(b []byte, v uint64) []byte {
	switch {
	case v < 10:
		return append(b, '0'+byte(v))
	case v < 100:
		return append(b, '0'+byte(v/10), '0'+byte(v%10))
	case v < 1000:
		return append(b, '0'+byte(v/100), '0'+byte(v/10%10), '0'+byte(v%10))
	case v < 10000:
		return append(b, '0'+byte(v/1000), '0'+byte(v/100%10), '0'+byte(v/10%10), '0'+byte(v%10))
	}
	return strconv.AppendUint(b, v, 10)
}

// appendGID is quick for a port's GID in a subnet whose prefix is one group of digits,
// such as the default. Its run of zeros is then the longest, if the GUID does not start with more.
func appendGID(b []byte, g *mad.GID) []byte {
	prefix, guid := be.Uint64(g[:]), be.Uint64(g[8:])
	if prefix == 0 || prefix<<16 != 0 || guid>>48 == 0 {
		return netip.AddrFrom16(*g).AppendTo(b)
	}
	b = slices.Grow(b, 32)
	text := (*[32]byte)(b[len(b):cap(b)])
	n := putGroup(text[:], uint16(prefix>>48))
	text[n] = ':'
	n++
	for shift := 48; shift >= 0; shift -= 16 {
		text[n] = ':'
		n += 1 + putGroup(text[n+1:], uint16(guid>>shift))
	}
	return b[:len(b)+n]
}

// putGroup writes v in hex without leading zeros, and returns the digits' number. It
// overwrites four bytes.
func putGroup(text []byte, v uint16) int {
	const digits = "0123456789abcdef"
	n := (bits.Len16(v|1) + 3) / 4
	v <<= (16 - 4*n) & 15
	_ = text[3]
	text[0], text[1], text[2], text[3] = digits[v>>12], digits[v>>8&15], digits[v>>4&15], digits[v&15]
	return n
}
