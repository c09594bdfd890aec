package control

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// While the daemon's queue of connections is full, a client tries this often, this far apart.
const (
	dialTries = 200
	dialPause = 10 * time.Millisecond
)

// Client makes calls, each on a connection of its own. It is safe for concurrent use.
type Client struct {
	// Path is the socket. Empty means $SAPROXY_CONTROL, or else the socket of this
	// user's own daemon if one is running, or else SystemSocket.
	Path string
}

func (c Client) dial(ctx context.Context) (*net.UnixConn, error) {
	path := cmp.Or(c.Path, os.Getenv(SocketEnv))
	if path == "" {
		if own := userSocket(); isOwnDir(filepath.Dir(own)) {
			if conn, err := dial(ctx, own); err == nil {
				return conn, nil
			}
		}
		path = SystemSocket
	}
	conn, err := dial(ctx, path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ECONNREFUSED) {
		return nil, fmt.Errorf("%w at %s: start one with 'saproxy run', or name its socket with --control", ErrNoDaemon, path)
	} else if err != nil {
		return nil, fmt.Errorf("control socket %s: %w", path, err)
	}
	return conn, nil
}

func dial(ctx context.Context, path string) (*net.UnixConn, error) {
	addr, err := address(path)
	if err != nil {
		return nil, err
	}
	for try := 1; ; try++ {
		conn, err := net.DialUnix("unix", nil, addr)
		if !errors.Is(err, unix.EAGAIN) || try == dialTries || ctx.Err() != nil {
			return conn, err
		}
		time.Sleep(dialPause)
	}
}

// Stream is a call in progress.
type Stream[Item any] struct {
	ctx    context.Context
	conn   *net.UnixConn
	lines  *bufio.Reader
	detach func() bool
	next   *Item
	err    error
}

// Open makes the call, and returns once it has taken effect. It lasts until it is done,
// the stream is closed or ctx ends.
func (c Call[Req, Item]) Open(ctx context.Context, client Client, req Req) (*Stream[Item], error) {
	args, err := json.Marshal(req)
	if err != nil {
		return nil, err
	}
	conn, err := client.dial(ctx)
	if err != nil {
		return nil, err
	}
	s := &Stream[Item]{ctx: ctx, conn: conn, lines: bufio.NewReader(conn)}
	s.detach = context.AfterFunc(ctx, func() { conn.Close() })
	// If this fails, the daemon has hung up, and what it sent first says why.
	writeLine(conn, request{protocolVersion, c.Name, args})
	if s.read(); s.err != nil && s.err != io.EOF {
		s.Close()
		return nil, s.err
	}
	return s, nil
}

func (s *Stream[Item]) read() {
	line, err := readLine(s.lines, maxFrame)
	var f frame[Item]
	switch {
	case err != nil && s.ctx.Err() != nil:
		s.err = context.Cause(s.ctx)
	case errors.Is(err, net.ErrClosed), errors.Is(err, errTooLong):
		s.err = err
	case err != nil:
		s.err = ErrGone
	default:
		if err := json.Unmarshal(line, &f); err != nil {
			s.err = fmt.Errorf("the answer on the control socket is not a saproxy daemon's: %w", err)
		} else if f.Error != nil {
			s.err = f.Error
		} else if f.Done {
			s.err = io.EOF
		} else {
			s.next = f.Item
		}
	}
}

// Next waits for the next item. The error is io.EOF once the call is done, and matches
// ErrGone if the daemon has ended.
func (s *Stream[Item]) Next() (item Item, err error) {
	for s.next == nil && s.err == nil {
		s.read()
	}
	if s.next == nil {
		return item, s.err
	}
	item, s.next = *s.next, nil
	return item, nil
}

// Close ends the call. It may be used to interrupt Next.
func (s *Stream[Item]) Close() error {
	s.detach()
	return s.conn.Close()
}

// Each makes the call, and passes every item to f, until the call is done or either fails.
func (c Call[Req, Item]) Each(ctx context.Context, client Client, req Req, f func(Item) error) error {
	s, err := c.Open(ctx, client, req)
	if err != nil {
		return err
	}
	defer s.Close()
	for {
		item, err := s.Next()
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
		if err := f(item); err != nil {
			return err
		}
	}
}

// Do makes a call that yields one item. If the item is followed by an error, it returns both.
func (c Call[Req, Item]) Do(ctx context.Context, client Client, req Req) (item Item, err error) {
	got := false
	err = c.Each(ctx, client, req, func(i Item) error {
		item, got = i, true
		return nil
	})
	if err == nil && !got {
		err = fmt.Errorf("the daemon ended the %s call without an answer", c.Name)
	}
	return item, err
}

// callTimeout is how long a call that never waits for the SA may take.
const callTimeout = 10 * time.Second

// Promptly keeps a stopped or hung daemon from hanging its caller too.
func Promptly(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, callTimeout, fmt.Errorf("the daemon did not answer within %v: see whether it is stopped or hung", callTimeout))
}
