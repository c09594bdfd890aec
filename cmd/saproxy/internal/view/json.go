package view

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"unicode/utf16"
)

// NewJSONEncoder returns an encoder whose output is safe on a terminal. Package json escapes
// only ASCII's controls, and leaves such as U+009B (CSI) and U+202E (right to left) as they are.
func NewJSONEncoder(w io.Writer) *json.Encoder { return json.NewEncoder(jsonEscaper{w}) }

// jsonEscaper relies on the encoder, which writes a whole value at a time.
type jsonEscaper struct{ w io.Writer }

func (e jsonEscaper) Write(b []byte) (int, error) {
	escaped := make([]byte, 0, len(b))
	for _, r := range string(b) {
		if r == '\n' || strconv.IsPrint(r) {
			escaped = append(escaped, string(r)...)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		}
	}
	if _, err := e.w.Write(escaped); err != nil {
		return 0, err
	}
	return len(b), nil
}
