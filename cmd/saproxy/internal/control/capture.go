package control

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/capture"
	"github.com/saproxy/saproxy/proxy/port"
)

// CaptureCall streams a capture. The client writes the files, so the daemon needs no
// right to them, and lends nobody its own.
var CaptureCall = Call[Capture, Captured]{Name: "capture"}

// maxCaptured bounds a piece of a capture: the longest message as packets, with the longest comments.
const maxCaptured = 16 * port.MaxMessage

// Capture asks for the traffic of a port, or of every port.
type Capture struct {
	Ports
	Options capture.Options `json:"options"`
}

// Captured is the next thing to do with a capture.
type Captured struct {
	// Size bytes of the file follow this item's line as they are. At a launch storm's
	// rate, JSON would cost more than the queries.
	Size   int             `json:"size,omitempty"`
	Rotate bool            `json:"rotate,omitempty"`
	Totals *capture.Totals `json:"totals,omitempty"` // comes last
}

// CaptureOutput is the capture.Output that leads to a client.
type CaptureOutput struct{ Sender[Captured] }

func (o CaptureOutput) Write(p []byte) (int, error) {
	err := o.Send(Captured{Size: len(p)})
	if err == nil {
		_, err = o.conn.Write(p)
	}
	if err != nil {
		o.conn.Close() // nothing can follow half a piece
		return 0, fmt.Errorf("%w: %w", capture.ErrOutputGone, err)
	}
	return len(p), nil
}

// Rotate implements capture.Output.
func (o CaptureOutput) Rotate() error {
	if err := o.Send(Captured{Rotate: true}); err != nil {
		return fmt.Errorf("%w: %w", capture.ErrOutputGone, err)
	}
	return nil
}

// CopyCapture copies a capture to out until it is over. When ctx ends, the daemon is asked
// to finish, and what it still holds is copied too.
func CopyCapture(ctx context.Context, s *Stream[Captured], out capture.Output) (capture.Totals, error) {
	defer context.AfterFunc(ctx, func() { s.conn.CloseWrite() })()
	var piece []byte
	for {
		item, err := s.Next()
		switch {
		case err == io.EOF:
			err = ErrGone
		case err != nil:
		case item.Totals != nil:
			return *item.Totals, nil
		case item.Rotate:
			err = out.Rotate()
		case item.Size < 0 || item.Size > maxCaptured:
			err = fmt.Errorf("the daemon announced a piece of %d bytes", item.Size)
		default:
			piece = slices.Grow(piece[:0], item.Size)[:item.Size]
			if _, err := io.ReadFull(s.lines, piece); err != nil {
				return capture.Totals{}, ErrGone
			}
			_, err = out.Write(piece)
		}
		if err != nil {
			return capture.Totals{}, err
		}
	}
}
