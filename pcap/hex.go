package pcap

import (
	"bufio"
	"bytes"
	"encoding/hex"
	"fmt"
	"io"
	"unicode"

	"github.com/saproxy/saproxy/rmpp"
)

// hexReader reads messages written as rows of hex digits, with a blank line between
// them. A comment runs from # to the end of its line.
type hexReader struct {
	in      *input
	line    int
	message []byte
}

func looksLikeHex(start []byte) bool {
	rest := bytes.TrimLeft(start, "0123456789abcdefABCDEF \t\r\n")
	return len(rest) == 0 || rest[0] == '#'
}

func (r *hexReader) next(f *frame) error {
	r.message = r.message[:0]
	for {
		line, err := r.in.ReadSlice('\n')
		r.in.offset += int64(len(line))
		r.line++
		if err == bufio.ErrBufferFull {
			return fmt.Errorf("line %d is longer than %d bytes", r.line, readBuffer)
		}
		if err != nil && err != io.EOF {
			return r.in.failure(err)
		}
		digits, _, isComment := bytes.Cut(line, []byte("#"))
		digits = bytes.Map(dropSpace, digits)
		var bad error
		if r.message, bad = hex.AppendDecode(r.message, digits); bad != nil {
			return fmt.Errorf("line %d is neither a comment nor pairs of hex digits", r.line)
		}
		if len(r.message) > rmpp.MaxMessage {
			return fmt.Errorf("line %d: the message is longer than %d bytes", r.line, rmpp.MaxMessage)
		}
		if len(r.message) > 0 && (err == io.EOF || len(digits) == 0 && !isComment) {
			*f = frame{data: r.message, length: len(r.message), link: linkMessage}
			return nil
		}
		if err == io.EOF {
			return io.EOF
		}
	}
}

func dropSpace(c rune) rune {
	if unicode.IsSpace(c) {
		return -1
	}
	return c
}
