package ibsim

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// controlTimeout is how long ibsim may take to answer a control message.
const controlTimeout = 5 * time.Second

var errRefused = errors.New("ibsim refused")

// client is one of ibsim's ten places for a program.
type client struct {
	serving bool
	number  uint32
	data    *dataSocket

	mu      sync.Mutex // one control exchange at a time
	control *net.UnixConn
}

// socketName returns an abstract address. ibsim counts the final NUL as part of it.
func socketName(format string, args ...any) string {
	return "@" + fmt.Sprintf(format, args...) + "\x00"
}

// attach joins the ibsim with this socket base name, on node.
func attach(base, node string, serving bool) (*client, error) {
	// C programs use their PID, which is below 2^22.
	id := 1<<22 + rand.Uint32N(1<<30)
	control, err := net.DialUnix("unixgram",
		&net.UnixAddr{Name: socketName("%s:ctl%d", base, id)}, &net.UnixAddr{Name: socketName("%s:ctl", base)})
	if err != nil {
		return nil, cause(err)
	}
	// Bind first: ibsim exits if it cannot reach a new client's data socket.
	data, err := listenData(socketName("%s:in%d", base, id))
	if err != nil {
		control.Close()
		return nil, err
	}
	c := &client{serving: serving, control: control, data: data}
	reply, err := c.ask(controlConnect, connectData(id, node, serving))
	if err != nil {
		control.Close()
		data.close()
		return nil, err
	}
	c.number = host.Uint32(reply[:])
	if err := data.connect(socketName("%s:out%d", base, c.number)); err != nil {
		c.detach()
		data.close()
		return nil, err
	}
	return c, nil
}

// ask exchanges one control message.
func (c *client) ask(kind controlType, data [64]byte) ([64]byte, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.control.SetDeadline(time.Now().Add(controlTimeout))
	defer c.control.SetDeadline(time.Time{}) // or it would wake an idle daemon
	if _, err := c.control.Write(control{client: c.number, kind: kind, data: data}.encode()); err != nil {
		return data, cause(err)
	}
	var buf [controlSize + 1]byte
	for {
		n, err := c.control.Read(buf[:])
		if err != nil {
			return data, cause(err)
		}
		switch reply, err := parseControl(buf[:n]); {
		case err != nil:
			return data, err
		case reply.kind == controlError:
			return data, errRefused
		case reply.kind == kind: // any other is the late reply to an exchange that timed out
			return reply.data, nil
		}
	}
}

// detach gives the place up, which ibsim would not notice by itself, and ends the data
// socket's reader.
func (c *client) detach() {
	c.ask(controlDisconnect, [64]byte{})
	c.control.Close()
	c.data.shutdown()
}

// cause strips the socket names, which hold a NUL, from an error of package net.
func cause(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Err
	}
	return err
}

// isAbsent reports whether err means that nothing listens on ibsim's socket.
func isAbsent(err error) bool {
	return errors.Is(err, unix.ECONNREFUSED) || errors.Is(err, unix.ENOTCONN)
}
