package pcap

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"strconv"
	"unicode/utf16"

	"github.com/saproxy/saproxy/mad"
)

// Field is one field of an SA record, for programs that print or compare records of any
// attribute. Its methods take a record as mad.Message.Records yields it.
type Field struct {
	Name string   // as in the JSON of package mad
	Mask mad.Mask // its bits in a query's component mask; 0 if it has none, or they are not known
	Key  bool     // with the other keys, it tells a table's records apart

	kind       mad.Form
	bit, width int // a width of 0 is the rest of the record
}

var opaqueFields = []Field{{Name: "data", kind: mad.AsBytes}}

var attrFields = func() map[mad.Attr][]Field {
	fields := map[mad.Attr][]Field{}
	for attr, layout := range mad.Layouts() {
		for _, c := range layout {
			fields[attr] = append(fields[attr], Field{c.Name, c.Mask, c.Key, c.Form, c.Bit, c.Width})
		}
	}
	return fields
}()

// Fields returns the fields of an attribute's records, in their order on the wire,
// without reserved bits and secret keys. An attribute that is not known has one field,
// "data". The caller must not change the slice.
func Fields(attr mad.Attr) []Field {
	if fields, ok := attrFields[attr]; ok {
		return fields
	}
	return opaqueFields
}

// In reports whether the record is long enough to hold the field.
func (f *Field) In(record []byte) bool { return f.bit+f.width <= 8*len(record) }

func (f *Field) bytes(record []byte) []byte {
	if f.width == 0 {
		return record[f.bit/8:]
	}
	return record[f.bit/8 : (f.bit+f.width+7)/8]
}

func (f *Field) uint(record []byte) (v uint64) {
	if at := uint(f.bit) / 8; int(at)+8 <= len(record) {
		return be.Uint64(record[at:]) << (f.bit & 7) >> ((64 - f.width) & 63)
	}
	for _, b := range f.bytes(record) {
		v = v<<8 | uint64(b)
	}
	return v >> (-(f.bit + f.width) & 7) & (1<<f.width - 1)
}

// AppendText appends the field's value as people write it, without a space unless in
// quotes, or "-" if the record is too short. It is safe for a terminal.
func (f *Field) AppendText(b, record []byte) []byte {
	if !f.In(record) {
		return append(b, '-')
	}
	switch f.kind {
	case mad.AsFlag:
		return strconv.AppendBool(b, f.uint(record) != 0)
	case mad.AsHex:
		return hex.AppendEncode(append(b, "0x"...), f.bytes(record))
	case mad.AsGID:
		return appendGID(b, (*mad.GID)(record[f.bit/8:]))
	case mad.AsText:
		return strconv.AppendQuote(b, f.text(record))
	case mad.AsBytes:
		// Trailing zeros are left out: they cannot be told from a MAD's padding.
		return hex.AppendEncode(b, bytes.TrimRight(f.bytes(record), "\x00"))
	case mad.AsMTU:
		if size := mad.MTU(f.uint(record)).Bytes(); size != 0 {
			return appendDecimal(b, uint64(size))
		}
	case mad.AsRate:
		if mbps := mad.Rate(f.uint(record)).Mbps(); mbps%1000 != 0 {
			return append(strconv.AppendFloat(b, float64(mbps)/1000, 'f', -1, 64), "Gb/s"...)
		} else if mbps != 0 {
			return append(appendDecimal(b, uint64(mbps/1000)), "Gb/s"...)
		}
	}
	return appendDecimal(b, f.uint(record))
}

// AppendJSON appends the field's value as JSON, or null if the record is too short.
// An MTU and a rate are their codes, and raw bytes a string of hex digits.
func (f *Field) AppendJSON(b, record []byte) []byte {
	switch {
	case !f.In(record):
		return append(b, "null"...)
	case f.kind == mad.AsDecimal || f.kind == mad.AsMTU || f.kind == mad.AsRate:
		return appendDecimal(b, f.uint(record))
	case f.kind == mad.AsFlag:
		return strconv.AppendBool(b, f.uint(record) != 0)
	case f.kind == mad.AsText:
		return appendASCIIString(b, f.text(record))
	}
	return append(f.AppendText(append(b, '"'), record), '"')
}

func (f *Field) text(record []byte) string {
	s, _, _ := bytes.Cut(f.bytes(record), []byte{0})
	return string(s)
}

// appendASCIIString escapes more than JSON asks for, because JSON is read in terminals too.
func appendASCIIString(b []byte, s string) []byte {
	b = append(b, '"')
	for _, c := range s {
		if c >= ' ' && c <= '~' && c != '"' && c != '\\' {
			b = append(b, byte(c))
			continue
		}
		for _, unit := range utf16.AppendRune(nil, c) {
			b = fmt.Appendf(b, `\u%04x`, unit)
		}
	}
	return append(b, '"')
}
