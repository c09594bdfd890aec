package kernel

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// receiveBuffer holds a few thousand lookups while the daemon waits for a CPU.
const receiveBuffer = 4 << 20

// conn is the seam to the kernel.
type conn interface {
	// receive waits for a datagram, and returns its sender's netlink port: 0 for the kernel.
	receive(b []byte) (n int, sender uint32, err error)
	send(b []byte) error
	Close() error
}

type socket struct {
	*os.File
	raw syscall.RawConn
}

// Check reports why this process cannot answer the kernel's lookups, or nil if it can.
// It does not listen for any.
func Check() error {
	s, err := dial()
	if err != nil {
		return err
	}
	return s.Close()
}

// dial opens a socket that may answer lookups, but does not receive them yet.
func dial() (*socket, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_RDMA)
	if errors.Is(err, unix.EPROTONOSUPPORT) {
		return nil, fmt.Errorf("the kernel has no RDMA netlink (%w): run 'modprobe ib_core'", err)
	} else if err != nil {
		return nil, fmt.Errorf("open an RDMA netlink socket: %w", err)
	}
	if err := probe(fd); err != nil {
		unix.Close(fd)
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "RDMA netlink")
	raw, err := file.SyscallConn()
	if err != nil {
		file.Close()
		return nil, err
	}
	return &socket{file, raw}, nil
}

// probe declines a lookup that nobody made, and asks how the kernel took it. Some kernels
// let anyone listen but then refuse the replies, which would stall every lookup for 2 s.
func probe(fd int) error {
	m := message{op: opResolve}.decline()
	m.flags |= unix.NLM_F_ACK
	if err := unix.Sendto(fd, m.bytes(), 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return fmt.Errorf("write to RDMA netlink: %w", err)
	}
	// The kernel has queued its acknowledgement by the time the write returns.
	buf := make([]byte, 256)
	n, err := unix.Read(fd, buf)
	if err != nil {
		return fmt.Errorf("read from RDMA netlink: %w", err)
	}
	for ack := range messages(buf[:n]) {
		if ack.op != unix.NLMSG_ERROR || len(ack.body) < 4 {
			continue
		}
		switch errno := unix.Errno(-int32(native.Uint32(ack.body))); errno {
		case 0:
			return nil
		case unix.EPERM:
			return fmt.Errorf("answering the kernel's path lookups takes CAP_NET_ADMIN (%w): run as root, or grant that capability", errno)
		default:
			return fmt.Errorf("the kernel takes no path answers from here (%w): run in the host's network namespace", errno)
		}
	}
	return errors.New("RDMA netlink did not acknowledge a message")
}

func (s *socket) join() (err error) {
	controlErr := s.raw.Control(func(fd uintptr) {
		// Best effort: the default buffer only overflows sooner.
		unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, receiveBuffer)
		err = unix.SetsockoptInt(int(fd), unix.SOL_NETLINK, unix.NETLINK_ADD_MEMBERSHIP, groupLS)
	})
	return errors.Join(controlErr, err)
}

func (s *socket) receive(b []byte) (n int, sender uint32, err error) {
	var from unix.Sockaddr
	if err := s.raw.Read(func(fd uintptr) bool {
		n, from, err = unix.Recvfrom(int(fd), b, 0)
		return err != unix.EAGAIN
	}); err != nil {
		return 0, 0, err
	}
	if err != nil {
		return 0, 0, err
	}
	addr, ok := from.(*unix.SockaddrNetlink)
	if !ok {
		return 0, 0, errors.New("a datagram has no netlink sender")
	}
	return n, addr.Pid, nil
}

// send needs no address: that of an unconnected netlink socket's writes is the kernel.
func (s *socket) send(b []byte) error {
	_, err := s.Write(b)
	return err
}
