package umad

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

// The ABI of rdma/ib_user_mad.h.
const (
	registerAgent2 = 0xc0281b04 // _IOWR(0x1b, 4, struct ib_user_mad_reg_req2)
	headerSize     = 64         // struct ib_user_mad_hdr, with the P_Key index
)

// registration is struct ib_user_mad_reg_req2.
type registration struct {
	id          uint32
	qp          mad.QPN
	class       uint8
	version     uint8
	_           uint16
	_           uint32 // flags
	methods     [2]uint64
	oui         uint32
	rmppVersion uint8
	_           [3]byte
}

func (r *registration) addMethod(m mad.Method) { r.methods[m/64%2] |= 1 << (m % 64) }

// header precedes each MAD that is read or written. Its agent ID is always 0, because
// each open file holds one agent.
type header struct {
	status  unix.Errno // of a send that timed out
	timeout time.Duration
	retries uint32
	length  uint32 // of the header and the message
	addr    port.Addr
}

var native, be = binary.NativeEndian, binary.BigEndian

func (h header) append(b []byte) []byte {
	a := h.addr
	b = native.AppendUint32(b, 0)
	b = native.AppendUint32(b, uint32(h.status))
	b = native.AppendUint32(b, uint32((h.timeout+time.Millisecond-1)/time.Millisecond))
	b = native.AppendUint32(b, h.retries)
	b = native.AppendUint32(b, h.length)
	b = be.AppendUint32(b, uint32(a.QP))
	b = be.AppendUint32(b, port.GSIQKey)
	b = be.AppendUint16(b, uint16(a.LID))
	var global uint8
	if a.GRH.Present {
		global = 1
	}
	b = append(b, uint8(a.SL), a.PathBits, global, a.GRH.GIDIndex, a.GRH.HopLimit, a.GRH.TClass)
	b = append(b, a.GRH.GID[:]...)
	b = be.AppendUint32(b, a.GRH.FlowLabel)
	b = native.AppendUint16(b, a.PKeyIndex)
	return append(b, 0, 0, 0, 0, 0, 0)
}

func parseHeader(b *[headerSize]byte) header {
	h := header{
		status:  unix.Errno(native.Uint32(b[4:])),
		timeout: time.Duration(native.Uint32(b[8:])) * time.Millisecond,
		retries: native.Uint32(b[12:]),
		length:  native.Uint32(b[16:]),
		addr: port.Addr{
			QP: mad.QPN(be.Uint32(b[20:])), LID: mad.LID(be.Uint16(b[28:])),
			SL: mad.SL(b[30]), PathBits: b[31], PKeyIndex: native.Uint16(b[56:]),
		},
	}
	if b[32] != 0 {
		h.addr.GRH = port.GRH{
			Present: true, GIDIndex: b[33], HopLimit: b[34], TClass: b[35],
			GID: mad.GID(b[36:]), FlowLabel: be.Uint32(b[52:]),
		}
	}
	return h
}

// device is an open umad file with one agent on it. Any goroutine may write, one may read.
type device struct {
	file *os.File
	buf  [4096]byte
}

func openNode(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|unix.O_NONBLOCK, 0)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("%w: run as root, or give this user read and write access to it", err)
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%w: check that udev is running, or in a container pass /dev/infiniband in", err)
	}
	return file, err
}

func openDevice(path string, r registration) (*device, error) {
	file, err := openNode(path)
	if err != nil {
		return nil, err
	}
	var errno unix.Errno
	conn, err := file.SyscallConn()
	if err == nil {
		err = conn.Control(func(fd uintptr) {
			_, _, errno = unix.Syscall(unix.SYS_IOCTL, fd, registerAgent2, uintptr(unsafe.Pointer(&r)))
		})
	}
	switch {
	case errno == unix.EINVAL && r.methods != [2]uint64{}:
		err = port.ErrMethodInUse
	case errno == unix.EPROTONOSUPPORT:
		err = unsupported(fmt.Sprintf("the port has no QP%d", r.qp))
	case errno != 0:
		err = errno
	}
	if err != nil {
		file.Close()
		return nil, fmt.Errorf("register for class %#02x on %s: %w", r.class, path, err)
	}
	return &device{file: file}, nil
}

var sendBuffers = sync.Pool{New: func() any { return new([headerSize + mad.Size]byte) }}

func (d *device) write(h header, message []byte) error {
	buf := sendBuffers.Get().(*[headerSize + mad.Size]byte)
	defer sendBuffers.Put(buf)
	_, err := d.file.Write(append(h.append(buf[:0]), message...))
	return err
}

// read waits for a message, which is valid until the next call. It skips reports of
// timeouts, and messages over port.MaxMessage.
func (d *device) read() ([]byte, port.Addr, error) {
	buf := d.buf[:]
	for {
		n, err := d.file.Read(buf)
		h := parseHeader((*[headerSize]byte)(buf))
		switch tooLong := errors.Is(err, unix.ENOSPC); {
		case tooLong && h.length > headerSize+port.MaxMessage:
			if err := d.discard(int(h.length)); err != nil {
				return nil, port.Addr{}, err
			}
		case tooLong:
			buf = make([]byte, h.length)
		case err != nil:
			return nil, port.Addr{}, err
		case n >= headerSize && h.status == 0:
			return buf[headerSize:n], h.addr, nil
		}
	}
}

// discard drops the next message. The kernel lets go of one only when it is read whole,
// so this reads it into memory that goes straight back to the system.
func (d *device) discard(length int) error {
	buf, err := unix.Mmap(-1, 0, length, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_NORESERVE)
	if err != nil {
		return fmt.Errorf("discard a message of %d bytes: %w", length, err)
	}
	defer unix.Munmap(buf)
	conn, err := d.file.SyscallConn()
	if err != nil {
		return err
	}
	var readErr error
	err = conn.Control(func(fd uintptr) { _, readErr = unix.Read(int(fd), buf) })
	return errors.Join(err, readErr)
}
