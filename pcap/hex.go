package pcap

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/rmpp"
)

// umadHeaderSize is what libibmad's dump of a request shows before the MAD.
const umadHeaderSize = 64

// hexReader reads messages from text. A block is a run of rows of hex digits, and holds
// one message or several. A comment runs from # to the end of its line. Any other line
// ends a block, so a program's dumps can be read from among the rest of its output.
type hexReader struct {
	in    *input
	lines *bufio.Scanner
	line  int

	block    hexBlock
	first    int    // the line of the block's first row
	rest     []byte // of the block, not yet returned
	label    string // the latest line of prose, until a block follows it
	prose    int    // the first line of prose
	foundMAD bool
}

func newHexReader(in *input) *hexReader {
	lines := bufio.NewScanner(transform.NewReader(in, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(nil, readBuffer)
	lines.Split(scanLines)
	return &hexReader{in: in, lines: lines}
}

// looksLikeText takes a file's first four bytes.
func looksLikeText(start []byte) bool {
	utf16 := bytes.HasPrefix(start, []byte{0xff, 0xfe}) || bytes.HasPrefix(start, []byte{0xfe, 0xff})
	return utf16 || !bytes.ContainsFunc(start, func(c rune) bool {
		return c == 0x7f || c < ' ' && !strings.ContainsRune("\t\n\r\x1b", c)
	})
}

// scanLines is a bufio.SplitFunc for lines that end in LF, CR LF or CR.
func scanLines(data []byte, atEOF bool) (advance int, line []byte, err error) {
	end := bytes.IndexAny(data, "\r\n")
	if end < 0 || data[end] == '\n' || end+1 == len(data) || data[end+1] == '\n' {
		return bufio.ScanLines(data, atEOF)
	}
	return end + 1, data[:end], nil
}

func (r *hexReader) next(f *frame) error {
	for len(r.rest) == 0 {
		if err := r.readBlock(); err != nil {
			return err
		}
	}
	m := mad.Message(r.rest[:messageEnd(r.rest)])
	r.rest = r.rest[len(m):]
	isMAD := m[0] == mad.BaseVersion
	if isMAD && len(m) > mad.Size && !m.IsRMPP() && !m.Method().IsTable() {
		return fmt.Errorf("line %d: a message of %d bytes is longer than a MAD, and has no RMPP header: put a blank line between messages", r.first, len(m))
	}
	r.foundMAD = r.foundMAD || isMAD
	*f = frame{data: m, length: len(m), link: linkMessage}
	return nil
}

// readBlock sets rest, which stays empty for a block that only repeats part of another.
func (r *hexReader) readBlock() error {
	r.block.reset()
	label := ""
	for r.lines.Scan() {
		r.line++
		text, _, isComment := strings.Cut(r.lines.Text(), "#")
		// DOS editors end a file with Ctrl-Z.
		text = strings.TrimSpace(strings.TrimSuffix(text, "\x1a"))
		if text == "" && isComment {
			continue
		}
		empty := len(r.block.bytes) == 0
		isRow, err := r.block.add(text)
		switch {
		case err != nil:
			return fmt.Errorf("line %d %w", r.line, err)
		case len(r.block.bytes) > rmpp.MaxMessage:
			return fmt.Errorf("line %d: the message is longer than %d bytes", r.line, rmpp.MaxMessage)
		case isRow && empty:
			r.first, label, r.label = r.line, r.label, ""
		case !isRow && text != "":
			r.label, r.prose = text, cmp.Or(r.prose, r.line)
		}
		if !isRow && !empty {
			break
		}
	}
	if len(r.block.bytes) == 0 || r.lines.Err() != nil {
		return r.end()
	}
	r.rest = r.block.bytes
	switch {
	case strings.HasSuffix(label, "mad data"): // libibmad shows the record of a response once more
		r.rest = nil
	case len(r.rest) > umadHeaderSize && r.rest[1] == 0 && r.rest[umadHeaderSize] == mad.BaseVersion:
		r.rest = r.rest[umadHeaderSize:]
	}
	return nil
}

// end returns what ended the text. One without a single MAD is no capture.
func (r *hexReader) end() error {
	const hint = "; saquery prints its MADs with -d -d -d, and ibaddr with -d -d"
	switch err := r.lines.Err(); {
	case err == bufio.ErrTooLong:
		return fmt.Errorf("line %d is longer than %d bytes", r.line+1, readBuffer)
	case err != nil:
		return r.in.failure(err)
	case r.foundMAD:
		return io.EOF
	case r.prose > 0:
		return fmt.Errorf("not a capture: line %d is neither a comment nor hex digits, and no line starts a MAD%s", r.prose, hint)
	}
	return fmt.Errorf("not a capture: no line starts a MAD, whose first byte is 01%s", hint)
}

// messageEnd returns where the next SA header follows in a block, or else the block's length.
func messageEnd(block []byte) int {
	for at := mad.HeaderSize; at+mad.HeaderSize <= len(block); at += 4 {
		m := mad.Message(block[at:])
		if m.BaseVersion() == mad.BaseVersion && m.Class() == mad.ClassSA && m.ClassVersion() == mad.ClassVersion &&
			m.Method().Response() <= mad.DeleteResp && m.Attr() != 0 && m.Attr() <= mad.AttrInformInfoRecord {
			return at
		}
	}
	return len(block)
}
