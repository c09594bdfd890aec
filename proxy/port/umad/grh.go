package umad

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

// needsGRH reports whether the kernel refuses addresses without a GRH on this port, as it
// does on an SR-IOV virtual function. Neither sysfs nor netlink tells.
func (d *device) needsGRH() bool {
	plain := port.Addr{LID: 1, QP: port.GSIQP}
	global := plain
	global.GRH = port.GRH{Present: true, GID: mad.NewGID(mad.DefaultPrefix, 1)}
	return d.refuses(plain) && !d.refuses(global)
}

// refuses reports whether the kernel rejects an address, and sends nothing. The kernel checks
// the address before it reads a MAD's data, so a write that ends in unreadable memory fails
// with EINVAL for a bad address, and with EFAULT for a good one.
func (d *device) refuses(to port.Addr) bool {
	page := os.Getpagesize()
	memory, err := unix.Mmap(-1, 0, 2*page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return false
	}
	defer unix.Munmap(memory)
	buf := memory[page-headerSize-mad.HeaderSize:][:headerSize+mad.Size]
	copy(buf, append(header{addr: to}.append(nil), mad.NewRequest(mad.Get, mad.AttrClassPortInfo, 0, nil)...))
	if unix.Mprotect(memory[page:], unix.PROT_NONE) != nil {
		return false
	}
	_, err = d.file.Write(buf)
	return errors.Is(err, unix.EINVAL)
}
