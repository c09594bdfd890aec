package pcap

import (
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"github.com/saproxy/saproxy/rmpp"
)

// odOffsetDigits is the width of od's octal offsets, and of those of hexdump without -C.
const odOffsetDigits = 7

// hexBlock gathers rows of hex digits. They are bare, or each starts with its offset, as
// xxd, hexdump -C, od -t x1 and Wireshark print them. The first row decides which.
type hexBlock struct {
	bytes   []byte
	offsets bool
	base    uint64 // the first row's offset
	lastRow int    // where the latest row starts in bytes
	repeats bool   // a "*" stands for copies of that row
}

func (b *hexBlock) reset() { *b = hexBlock{bytes: b.bytes[:0]} }

// add takes a trimmed line, and reports whether it is a row. An error completes "line N".
func (b *hexBlock) add(line string) (isRow bool, err error) {
	words := strings.Fields(line)
	if len(words) == 0 {
		return false, nil
	}
	if len(b.bytes) == 0 {
		b.offsets = len(words) > 1 && isOffset(words[0], words[1])
	}
	if b.offsets {
		return b.addAtOffset(words[0], line[len(words[0]):])
	}
	digits := strings.Join(words, "")
	if row, err := hex.DecodeString(digits); err == nil {
		b.bytes = append(b.bytes, row...)
		return true, nil
	}
	if mostlyHex(digits) {
		return false, errors.New("is neither a comment nor pairs of hex digits")
	}
	return false, nil
}

func isHex(s string) bool { return s != "" && strings.Trim(s, "0123456789abcdefABCDEF") == "" }

// mostlyHex tells a row with a slip in it from prose.
func mostlyHex(s string) bool {
	others := 0
	for _, c := range s {
		if !unicode.Is(unicode.ASCII_Hex_Digit, c) {
			others++
		}
	}
	return len(s) >= 8 && isHex(s[:1]) && 8*others <= len(s)
}

func offsetDigits(word string) string {
	return strings.TrimPrefix(strings.TrimSuffix(word, ":"), "0x")
}

// isOffset judges a row's first word by its colon, or by being wider than the second.
func isOffset(word, next string) bool {
	digits := offsetDigits(word)
	if !isHex(digits) || !isHex(next) || len(digits) < 4 || len(digits) > 16 {
		return false
	}
	return strings.HasSuffix(word, ":") || digits[0] == '0' && digits[1] == '0' && len(digits) > len(next)
}

func (b *hexBlock) addAtOffset(word, rest string) (isRow bool, err error) {
	if word == "*" {
		b.repeats = true
		return true, nil
	}
	digits, radix := offsetDigits(word), 16
	row, width := rowBytes(rest)
	if len(word) == odOffsetDigits && word == digits {
		if width > 2 {
			return false, errors.New("has words in the host's byte order: print bytes, with 'hexdump -C' or 'od -t x1'")
		}
		radix = 8
	}
	offset, err := strconv.ParseUint(digits, radix, 64)
	if err != nil || len(row) == 0 && rest != "" {
		return false, nil
	}
	// A dump that follows another starts at the same offset again.
	if len(b.bytes) == 0 || offset == 0 {
		b.base = offset - uint64(len(b.bytes))
	}
	if offset-b.base > rmpp.MaxMessage {
		return false, fmt.Errorf("has the offset %s, which is out of order", digits)
	}
	for last := b.bytes[b.lastRow:]; b.repeats && len(last) > 0 && uint64(len(b.bytes)) < offset-b.base; {
		b.bytes = append(b.bytes, last...)
	}
	if uint64(len(b.bytes)) != offset-b.base {
		return false, fmt.Errorf("has the offset %s, but the rows before it hold %d bytes: one is missing or garbled", digits, len(b.bytes))
	}
	b.lastRow, b.repeats = len(b.bytes), false
	b.bytes = append(b.bytes, row...)
	return true, nil
}

// rowBytes decodes the groups of digits after an offset, and returns the first one's width.
// It stops at the column of characters, which a wider gap sets apart.
func rowBytes(text string) (row []byte, width int) {
	for {
		rest := strings.TrimLeftFunc(text, unicode.IsSpace)
		gap := len([]rune(text[:len(text)-len(rest)]))
		word := rest
		if end := strings.IndexFunc(rest, unicode.IsSpace); end >= 0 {
			word = rest[:end]
		}
		halfway := gap == 2 && width == 2 && len(row) == 8 // hexdump -C leaves a gap there
		group, err := hex.DecodeString(word)
		if err != nil || word == "" || width > 0 && (len(word) > width || gap > 1 && !halfway) {
			return row, width
		}
		row, width, text = append(row, group...), max(width, len(word)), rest[len(word):]
	}
}
