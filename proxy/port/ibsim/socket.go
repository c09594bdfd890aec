package ibsim

import (
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/saproxy/saproxy/proxy/port"
)

// maxBacklog is how many packets wait for room in the socket before more are refused.
const maxBacklog = 16384

// dataSocket carries packets to and from ibsim.
//
// Under load its reader blocks in the kernel instead of using Go's poller, which would add
// two system calls to each packet, and wake again whenever ibsim takes one. Sending never
// blocks: ibsim spins while a client's socket is full, so a reader that waited to send
// would stall the fabric for good.
type dataSocket struct {
	fd int

	mu       sync.Mutex
	down     bool
	buf      [packetSize]byte
	backlog  [][packetSize]byte // the first is being sent
	draining sync.WaitGroup
}

func listenData(name string) (*dataSocket, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	if err := unix.Bind(fd, &unix.SockaddrUnix{Name: name}); err != nil {
		unix.Close(fd)
		return nil, os.NewSyscallError("bind", err)
	}
	return &dataSocket{fd: fd}, nil
}

func (s *dataSocket) connect(name string) error {
	return os.NewSyscallError("connect", unix.Connect(s.fd, &unix.SockaddrUnix{Name: name}))
}

// read passes each datagram to f until shutdown, and then closes the socket.
func (s *dataSocket) read(f func([]byte)) {
	defer s.close()
	buf := make([]byte, packetSize+1)
	var pace pace
	for {
		if !pace.busy() {
			awaitInput(s.fd)
		}
		n, err := unix.Read(s.fd, buf)
		switch {
		case n > 0:
			pace.note(time.Now())
			f(buf[:n])
		case err != unix.EINTR:
			return
		}
	}
}

func (s *dataSocket) send(e envelope, m []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.down {
		return port.ErrClosed
	}
	e.encode(&s.buf, m)
	switch len(s.backlog) {
	case 0:
		if err := unix.Send(s.fd, s.buf[:], unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL); err != unix.EAGAIN {
			return os.NewSyscallError("send to ibsim", err)
		}
		s.draining.Go(s.drain)
	case maxBacklog:
		return fmt.Errorf("ibsim is not reading: %d packets wait for it", maxBacklog)
	}
	s.backlog = append(s.backlog, s.buf)
	return nil
}

// drain sends the backlog, waiting for room. A packet that fails is lost, as on a fabric.
func (s *dataSocket) drain() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.backlog) > 0 && !s.down {
		packet := &s.backlog[0]
		s.mu.Unlock()
		err := unix.Send(s.fd, packet[:], unix.MSG_NOSIGNAL)
		s.mu.Lock()
		if err != unix.EINTR {
			s.backlog = s.backlog[1:]
		}
	}
	s.backlog = nil
}

// shutdown wakes read and drain.
func (s *dataSocket) shutdown() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.down {
		s.down = true
		unix.Shutdown(s.fd, unix.SHUT_RDWR)
	}
}

// close is for a socket that nobody reads any more.
func (s *dataSocket) close() {
	s.shutdown()
	s.draining.Wait()
	unix.Close(s.fd)
}
