package mad

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// The messages of AttrCheckIn end in tagged fields, so that a later release can add to them.
// A field is a tag, a length as a varint, and a value. One whose value is zero is left out,
// and tag 0, which is the padding, ends the list. A tag is never given a second meaning.

// criticalTag is set in the tag of a field that a reader must not skip in silence.
const criticalTag = 0x80

// taggedField ties a tag to a field of a struct.
type taggedField struct {
	tag   byte
	value taggedValue
}

// taggedValue is a pointer to a field of a struct, converted to a type that knows its encoding.
type taggedValue interface {
	// encode returns nothing for the zero value.
	encode() []byte
	// decode reports whether b is such a value. It keeps no part of b.
	decode(b []byte) bool
}

func appendTagged(b []byte, fields []taggedField) []byte {
	for _, f := range fields {
		if value := f.value.encode(); len(value) > 0 {
			b = append(binary.AppendUvarint(append(b, f.tag), uint64(len(value))), value...)
		}
	}
	return b
}

// parseTagged fills the fields in. It returns how many bytes of b the list takes, and whether
// it has a critical field that is not among them.
func parseTagged(b []byte, fields []taggedField) (size int, unknownCritical bool, err error) {
	for size < len(b) && b[size] != 0 {
		tag := b[size]
		length, n := binary.Uvarint(b[size+1:])
		size += 1 + n
		if n <= 0 || length > uint64(len(b)-size) {
			return 0, false, errors.Join(fmt.Errorf("field %#02x runs past the message's end", tag), ErrShort)
		}
		value := b[size : size+int(length)]
		size += len(value)
		i := slices.IndexFunc(fields, func(f taggedField) bool { return f.tag == tag })
		if i < 0 {
			unknownCritical = unknownCritical || tag&criticalTag != 0
		} else if !fields[i].value.decode(value) {
			return 0, false, fmt.Errorf("field %#02x cannot have these %d bytes", tag, len(value))
		}
	}
	return size, unknownCritical, nil
}

// taggedFlag is true if its field is there.
type taggedFlag bool

func (f *taggedFlag) encode() []byte { return make([]byte, bit(bool(*f))) }

func (f *taggedFlag) decode([]byte) bool {
	*f = true
	return true
}

// taggedNumber is big-endian, without leading zeros.
type taggedNumber[T ~uint16 | ~uint64] struct{ n *T }

func numberAt[T ~uint16 | ~uint64](n *T) taggedValue { return taggedNumber[T]{n} }

func (t taggedNumber[T]) encode() []byte {
	return bytes.TrimLeft(be.AppendUint64(nil, uint64(*t.n)), "\x00")
}

func (t taggedNumber[T]) decode(b []byte) bool {
	if len(b) > 8 {
		return false
	}
	var full [8]byte
	copy(full[8-len(b):], b)
	n := be.Uint64(full[:])
	*t.n = T(n)
	return uint64(*t.n) == n
}

// taggedSigned is a varint.
type taggedSigned int64

func (t *taggedSigned) encode() []byte {
	if *t == 0 {
		return nil
	}
	return binary.AppendVarint(nil, int64(*t))
}

func (t *taggedSigned) decode(b []byte) bool {
	n, size := binary.Varint(b)
	*t = taggedSigned(n)
	return size == len(b)
}

// taggedBytes is a value that another package gives a meaning.
type taggedBytes []byte

func (t *taggedBytes) encode() []byte { return *t }

func (t *taggedBytes) decode(b []byte) bool {
	*t = append([]byte(nil), b...)
	return true
}

type taggedDigest Digest

func (d *taggedDigest) encode() []byte { return bytes.TrimRight(d[:], "\x00") }

func (d *taggedDigest) decode(b []byte) bool {
	*d = taggedDigest{}
	return copy(d[:], b) == len(b)
}

// taggedShortDigest is the start of a digest, which is enough for a person to compare.
type taggedShortDigest Digest

func (d *taggedShortDigest) encode() []byte { return bytes.TrimRight(d[:reportedDigestSize], "\x00") }

func (d *taggedShortDigest) decode(b []byte) bool {
	return len(b) <= reportedDigestSize && (*taggedDigest)(d).decode(b)
}

// Texts are cut to these lengths.
const (
	maxTaggedText  = 255
	maxTaggedTexts = 1024
)

type taggedText string

func (t *taggedText) encode() []byte { return []byte(*t)[:min(len(*t), maxTaggedText)] }

func (t *taggedText) decode(b []byte) bool {
	*t = taggedText(b)
	return len(b) <= maxTaggedText
}

// taggedTexts has NULs between its texts. The last are the ones that a cut takes.
type taggedTexts []string

func (t *taggedTexts) encode() []byte {
	all := strings.Join(*t, "\x00")
	return []byte(all[:min(len(all), maxTaggedTexts)])
}

func (t *taggedTexts) decode(b []byte) bool {
	*t = strings.Split(string(b), "\x00")
	return 0 < len(b) && len(b) <= maxTaggedTexts
}

type taggedLIDRanges []LIDRange

func (t *taggedLIDRanges) encode() (b []byte) {
	for _, r := range *t {
		b = be.AppendUint16(be.AppendUint16(b, uint16(r.First)), uint16(r.Last))
	}
	return b
}

func (t *taggedLIDRanges) decode(b []byte) bool {
	for ; len(b) >= 4; b = b[4:] {
		*t = append(*t, LIDRange{LID(be.Uint16(b)), LID(be.Uint16(b[2:]))})
	}
	return len(b) == 0
}

type taggedGUIDs []GUID

func (t *taggedGUIDs) encode() (b []byte) {
	for _, guid := range *t {
		b = be.AppendUint64(b, uint64(guid))
	}
	return b
}

func (t *taggedGUIDs) decode(b []byte) bool {
	for ; len(b) >= 8; b = b[8:] {
		*t = append(*t, GUID(be.Uint64(b)))
	}
	return len(b) == 0
}
