package pcap

import (
	"hash/crc32"
	"sync"
)

const (
	icrcSize = 4
	vcrcSize = 2

	vcrcPolynomial = 0xd008 // reflected
)

// appendCRCs appends the ICRC and the VCRC of the packet at b[start:].
func appendCRCs(b []byte, start int) []byte {
	b = le.AppendUint32(b, icrc(b[start:]))
	return le.AppendUint16(b, vcrc(b[start:]))
}

// icrc covers a packet with the fields that may change on the way set to ones.
func icrc(packet []byte) uint32 {
	var saved [lrhSize + grhSize + bthSize]byte
	copy(saved[:], packet)
	bth := lrhSize
	if packet[1]&3 == lrhNextGRH {
		be.PutUint64(packet, 1<<64-1)
		grh := packet[lrhSize:]
		be.PutUint32(grh, be.Uint32(grh)|0x0fffffff) // traffic class and flow label
		grh[7] = 0xff                                // hop limit
		bth += grhSize
	} else {
		packet[0] |= 0xf0 // virtual lane
	}
	packet[bth+4] = 0xff
	sum := crc32.ChecksumIEEE(packet)
	copy(packet, saved[:])
	return sum
}

// vcrcTables[k][v] is the CRC of byte v followed by k zero bytes.
var vcrcTables = sync.OnceValue(func() *[16][256]uint16 {
	t := new([16][256]uint16)
	for v := range 256 {
		crc := uint16(v)
		for k := range t {
			for range 8 {
				crc = crc>>1 ^ vcrcPolynomial*(crc&1)
			}
			t[k][v] = crc
		}
	}
	return t
})

// vcrc takes 16 bytes a step, and skips the lookups for the zeros that fill most MADs.
func vcrc(p []byte) uint16 {
	t, crc := vcrcTables(), uint16(0xffff)
	for ; len(p) >= 16; p = p[16:] {
		lo, hi := le.Uint64(p), le.Uint64(p[8:])
		crc = t[15][p[0]^byte(crc)] ^ t[14][p[1]^byte(crc>>8)]
		if lo != 0 {
			crc ^= t[13][p[2]] ^ t[12][p[3]] ^ t[11][p[4]] ^ t[10][p[5]] ^ t[9][p[6]] ^ t[8][p[7]]
		}
		if hi != 0 {
			crc ^= t[7][p[8]] ^ t[6][p[9]] ^ t[5][p[10]] ^ t[4][p[11]] ^ t[3][p[12]] ^ t[2][p[13]] ^ t[1][p[14]] ^ t[0][p[15]]
		}
	}
	for _, v := range p {
		crc = crc>>8 ^ t[0][v^byte(crc)]
	}
	return ^crc
}
