package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

const (
	requestTimeout = 5 * time.Second        // for a client to send its request
	writeTimeout   = 30 * time.Second       // for a client to take a frame
	farewell       = 200 * time.Millisecond // for last frames, once the server is ending
	acceptPause    = 100 * time.Millisecond // after running out of descriptors
)

// Server answers calls. Each has a goroutine of its own, so none waits for another.
type Server struct {
	path     string
	ln       *net.UnixListener
	release  func()
	log      *slog.Logger
	uid      uint32
	identify func(*net.UnixConn) (peer, error)
	group    atomic.Pointer[Group]
	quota    *quota
	handlers map[string]handler
}

type handler struct {
	public bool
	serve  func(ctx context.Context, args json.RawMessage, conn *net.UnixConn) error
}

// Listen claims the socket at path. An empty path means $SAPROXY_CONTROL, or else
// SystemSocket, or a private one for a user who may not create that.
func Listen(path string, log *slog.Logger) (s *Server, err error) {
	if path == "" {
		path = os.Getenv(SocketEnv)
	}
	if path == "" {
		if path, err = defaultSocket(SystemSocket); err != nil {
			return nil, err
		}
	}
	ln, unlock, err := claim(path)
	if errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("control socket %s: %w; run as root, or give --control a path that this user may write to", path, err)
	} else if err != nil {
		return nil, fmt.Errorf("control socket %s: %w", path, err)
	}
	s = &Server{
		path: path, ln: ln, release: sync.OnceFunc(unlock), log: log, uid: uint32(os.Geteuid()),
		identify: peerOf, quota: newQuota(), handlers: map[string]handler{},
	}
	s.SetGroup(Group{})
	return s, nil
}

// Path returns where the server listens.
func (s *Server) Path() string { return s.path }

// SetGroup sets who, besides root and the daemon's user, may make every call from now on.
func (s *Server) SetGroup(g Group) { s.group.Store(&g) }

// Close removes the socket, and lets another daemon claim it.
func (s *Server) Close() {
	s.ln.Close()
	s.release()
}

// Sender is a handler's way to its client. It is for one goroutine at a time.
type Sender[Item any] struct{ conn *net.UnixConn }

// Ready tells the client that the call has taken effect, if no item is due yet.
func (s Sender[Item]) Ready() error { return send(s.conn, frame[Item]{Ready: true}) }

// Send sends an item. It blocks while the client does not read, for 30 s at most.
func (s Sender[Item]) Send(item Item) error { return send(s.conn, frame[Item]{Item: &item}) }

func send[Item any](conn *net.UnixConn, f frame[Item]) error {
	conn.SetWriteDeadline(time.Now().Add(writeTimeout))
	err := writeLine(conn, f)
	if _, broken := errors.AsType[*net.OpError](err); broken {
		conn.Close() // nothing can follow half a line
	}
	return err
}

// Handle serves a call that yields any number of items. The context ends when the client
// hangs up or the server ends. Handlers must be in place before Serve.
func (c Call[Req, Item]) Handle(s *Server, serve func(context.Context, Req, Sender[Item]) error) {
	s.handlers[c.Name] = handler{c.Public, func(ctx context.Context, args json.RawMessage, conn *net.UnixConn) error {
		req, err := decodeArgs[Req](args)
		if err != nil {
			return err
		}
		return serve(ctx, req, Sender[Item]{conn})
	}}
}

// Answer serves a call that yields one item.
func (c Call[Req, Item]) Answer(s *Server, answer func(context.Context, Req) (Item, error)) {
	c.Handle(s, func(ctx context.Context, req Req, out Sender[Item]) error {
		item, err := answer(ctx, req)
		if err != nil {
			return err
		}
		return out.Send(item)
	})
}

// Serve answers calls until ctx ends, and returns when their handlers have. The socket
// stays claimed until Close.
func (s *Server) Serve(ctx context.Context) {
	defer context.AfterFunc(ctx, func() { s.ln.Close() })()
	var calls sync.WaitGroup
	defer calls.Wait()
	for {
		conn, err := s.ln.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			s.log.Warn("cannot accept a control connection", "error", err)
			time.Sleep(acceptPause)
			continue
		}
		p, err := s.identify(conn)
		var release func()
		if err == nil {
			release, err = s.quota.admit(p, s.isOwner(p))
		}
		if err != nil {
			s.log.Warn("refused a control connection", "uid", p.uid, "pid", p.pid, "error", err)
			finish(conn, err) // cannot block: the socket's buffer is empty
			continue
		}
		calls.Go(func() {
			defer release()
			defer context.AfterFunc(ctx, func() {
				conn.CloseRead()
				time.AfterFunc(farewell, func() { conn.Close() })
			})()
			err := s.serve(ctx, conn, p)
			if err != nil && ctx.Err() != nil {
				err = fmt.Errorf("%w: it is shutting down", ErrGone)
			}
			finish(conn, err)
		})
	}
}

func finish(conn *net.UnixConn, err error) {
	last := frame[None]{Done: err == nil}
	if err != nil {
		last.Error = &Error{CodeOf(err), err.Error()}
	}
	send(conn, last)
	conn.Close()
}

func (s *Server) isOwner(p peer) bool { return p.uid == 0 || p.uid == s.uid }

func (s *Server) serve(ctx context.Context, conn *net.UnixConn, p peer) error {
	conn.SetReadDeadline(time.Now().Add(requestTimeout))
	req, err := readRequest(conn)
	if err != nil {
		return err
	}
	conn.SetReadDeadline(time.Time{})
	h, ok := s.handlers[req.Call]
	if !ok {
		return Errorf(Failed, "the daemon does not know the call %.40q: restart it after an upgrade", req.Call)
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		// Nothing but white space has any business following the request.
		io.CopyN(io.Discard, conn, maxRequest)
		cancel()
	}()

	if group := s.group.Load(); !s.isOwner(p) && !group.has(p) {
		if !h.public {
			return s.denial(group)
		}
		if err := s.quota.pace(p.uid).Wait(ctx); err != nil {
			return err
		}
	}
	s.log.Debug("control call", "call", req.Call, "uid", p.uid, "pid", p.pid)
	return h.serve(ctx, req.Args, conn)
}

func (s *Server) denial(group *Group) error {
	who := "root"
	if s.uid != 0 {
		who += fmt.Sprintf(", user %d", s.uid)
	}
	if group.name == "" {
		return Errorf(Denied, "permission denied: this command takes %s or a member of [access] group, which is not set", who)
	}
	return Errorf(Denied, "permission denied: this command takes %s or a member of group %s", who, group.name)
}
