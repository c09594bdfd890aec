package inspect

import (
	"context"
	"fmt"
	"io"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/replay"
)

// maxServeLines bounds the lines that wait for a slow terminal.
const maxServeLines = 4096

// ServeLog prints a line for each request to a played SA, and each Report from it, without ever holding it up.
type ServeLog struct {
	out     io.Writer
	asJSON  bool
	lines   chan servedLine
	printer Printer
	omitted uint64
}

type servedLine struct {
	LID      mad.LID `json:"lid"`
	Request  string  `json:"request"`
	Recorded bool    `json:"recorded"`
	Answer   string  `json:"answer"`
	Error    string  `json:"error,omitempty"`
	Omitted  uint64  `json:"omitted,omitempty"` // lines before this one
}

// NewServeLog returns a log that holds its lines until Print runs.
func NewServeLog(out io.Writer, asJSON bool) *ServeLog {
	return &ServeLog{out: out, asJSON: asJSON, lines: make(chan servedLine, maxServeLines)}
}

// Add takes a request. It is for one goroutine at a time.
func (l *ServeLog) Add(s replay.Served) {
	line := servedLine{LID: s.From.LID, Request: l.printer.Request(s.Request), Recorded: s.Recorded, Answer: "silence", Omitted: l.omitted}
	if s.Request.Method() == mad.Report {
		line.Answer = "sent"
	}
	if s.Answer != nil {
		line.Answer = s.Answer.Status().String()
	}
	if s.Err != nil {
		line.Error = s.Err.Error()
	}
	select {
	case l.lines <- line:
		l.omitted = 0
	default:
		l.omitted++
	}
}

// Print prints lines until ctx has ended and none waits.
func (l *ServeLog) Print(ctx context.Context) (err error) {
	for err == nil && (ctx.Err() == nil || len(l.lines) > 0) {
		select {
		case line := <-l.lines:
			err = l.print(line)
		case <-ctx.Done():
		}
	}
	return err
}

func (l *ServeLog) print(line servedLine) error {
	if l.asJSON {
		return view.NewJSONEncoder(l.out).Encode(line)
	}
	text := unlessZero("(%s lines left out)\n", line.Omitted) + fmt.Sprintf("LID %d: %s: %s", line.LID, line.Request, line.Answer)
	if !line.Recorded {
		text += " (not in the capture)"
	}
	if line.Error != "" {
		text += " (not sent: " + line.Error + ")"
	}
	_, err := fmt.Fprintln(l.out, text)
	return err
}
