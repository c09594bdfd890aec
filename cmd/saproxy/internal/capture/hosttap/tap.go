// Package hosttap sees every management packet that this host's kernel sends or receives
// in the classes of the SA, of Device Management and of the master, from eBPF programs on
// the MAD layer's tracepoints. It holds no agent and sends nothing. Programs with a QP of
// their own bypass that layer.
package hosttap

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"

	"github.com/saproxy/saproxy/pcap"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/umad"
)

const (
	// ringBytes holds 36,000 packets. Those that come while it is full are lost, and counted.
	ringBytes = 16 << 20
	// infoAge is how old the LIDs and P_Keys that go into packets may be.
	infoAge = time.Second
	// The kernel lets only programs under the GPL read its memory.
	license = "Dual MIT/GPL"
)

// Tap is the host's packets since Open. Only Dropped is safe for concurrent use.
type Tap struct {
	names   []string
	ports   map[portID]*hostPort
	lost    *ebpf.Map
	told    uint64 // losses that records have told of
	ring    *ringbuf.Reader
	sample  ringbuf.Record
	closers []io.Closer
}

type portID struct {
	device [deviceNameSize]byte
	number uint32
}

// Open taps "DEVICE:N", every port of "DEVICE", or with "" the whole host.
func Open(name string) (*Tap, error) {
	all, err := umad.List()
	if err != nil {
		return nil, err
	}
	if len(all) == 0 {
		return nil, errors.New("this host has no InfiniBand port: load the HCA's driver, such as mlx5_ib")
	}
	t := &Tap{ports: map[portID]*hostPort{}}
	for _, p := range all {
		if name == "" || p == name || strings.HasPrefix(p, name+":") {
			t.names = append(t.names, p)
		}
	}
	if t.names == nil {
		return nil, fmt.Errorf("this host has no InfiniBand port %q: use one of %s", name, strings.Join(all, ", "))
	}
	device, number, _ := strings.Cut(name, ":")
	n, _ := strconv.Atoi(number) // none is 0
	if err = t.attach(selection{device, int32(n)}); err == nil {
		err = t.checkAccess()
	}
	if err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

func (t *Tap) attach(only selection) error {
	l, err := loadLayout()
	if err != nil {
		return err
	}
	ring, err := ebpf.NewMap(&ebpf.MapSpec{Name: "saproxy_ring", Type: ebpf.RingBuf, MaxEntries: ringBytes})
	if err != nil {
		return refused("creating the eBPF ring", err)
	}
	t.closers = append(t.closers, ring)
	if t.lost, err = ebpf.NewMap(&ebpf.MapSpec{Name: "saproxy_lost", Type: ebpf.Array, KeySize: 4, ValueSize: 8, MaxEntries: 1}); err != nil {
		return refused("creating the eBPF counter", err)
	}
	t.closers = append(t.closers, t.lost)
	if t.ring, err = ringbuf.NewReader(ring); err != nil {
		return refused("mapping the eBPF ring", err)
	}
	t.closers = append(t.closers, t.ring)
	t.ring.SetDeadline(time.Now())

	a := &assembler{layout: l, ring: ring, lost: t.lost, only: only}
	onReceive, onSend := a.onReceive(), a.onSend()
	if l.err != nil {
		return l.err
	}
	// A packet that finds the send queue full is posted later, when another is done.
	if err := t.load("saproxy_send", onSend, "ib_mad_ib_send_mad", "ib_mad_send_done_resend"); err != nil {
		return err
	}
	return t.load("saproxy_receive", onReceive, "ib_mad_recv_done_handler")
}

func (t *Tap) load(name string, code asm.Instructions, tracepoints ...string) error {
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Name: name, Type: ebpf.RawTracepoint, Instructions: code, License: license})
	if err != nil {
		return refused("loading the eBPF program", err)
	}
	t.closers = append(t.closers, program)
	for _, tracepoint := range tracepoints {
		attached, err := link.AttachRawTracepoint(link.RawTracepointOptions{Name: tracepoint, Program: program})
		if errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("the module ib_core has no tracepoint %s: use a build of it with CONFIG_TRACEPOINTS, or record with ibdump", tracepoint)
		} else if err != nil {
			return refused("attaching to "+tracepoint, err)
		}
		t.closers = append(t.closers, attached)
	}
	return nil
}

func refused(what string, err error) error {
	if errors.Is(err, unix.EPERM) {
		return fmt.Errorf("%s is not permitted: run as root, outside any container, on a kernel that is not locked down for confidentiality", what)
	}
	return fmt.Errorf("%s: %w", what, err)
}

// checkAccess fails now, where the ports' LIDs could not be read later.
func (t *Tap) checkAccess() error {
	p, err := umad.Open(t.names[0])
	if err != nil {
		return err
	}
	return p.Close()
}

// Ports returns the names of the ports that were there at the start.
func (t *Tap) Ports() []string { return t.names }

// Dropped returns how many packets found the ring full.
func (t *Tap) Dropped() (n uint64) {
	_ = t.lost.Lookup(uint32(0), &n) // an array has all its keys
	return n
}

// Drain calls add with each packet that has come so far. It may change the record, which
// is valid until it returns.
func (t *Tap) Drain(add func(*pcap.Record)) error {
	var monotonic unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &monotonic); err != nil {
		return err
	}
	now := time.Now()
	var r pcap.Record
	// Counting them first ends the loop, however fast more come.
	for n := t.ring.AvailableBytes() / eventSize; n > 0 && t.ring.AvailableBytes() > 0; {
		if err := t.ring.ReadInto(&t.sample); errors.Is(err, os.ErrDeadlineExceeded) {
			continue
		} else if err != nil {
			return fmt.Errorf("reading the eBPF ring: %w", err)
		}
		n--
		e := (*event)(unsafe.Pointer((*[eventSize]byte)(t.sample.RawSample)))
		if !t.portOf(e, now).record(&r, e) {
			continue
		}
		r.Time = now.Add(time.Duration(int64(e.time) - monotonic.Nano()))
		if e.lost > t.told {
			r.Lost, t.told = e.lost-t.told, e.lost
		}
		add(&r)
	}
	return nil
}

// portOf returns an event's port, with its state as of about now.
func (t *Tap) portOf(e *event, now time.Time) *hostPort {
	id := portID{e.device, e.port}
	p := t.ports[id]
	if p == nil {
		p = &hostPort{name: fmt.Sprintf("%s:%d", unix.ByteSliceToString(e.device[:]), e.port)}
		t.ports[id] = p
	}
	if age := now.Sub(p.read); age > infoAge || age > 0 && p.info.State != port.Active {
		p.refresh(now)
	}
	return p
}

// refresh keeps the last state of a port that has gone. It opens the port each time, so
// that it follows a driver that is loaded again.
func (p *hostPort) refresh(now time.Time) {
	p.read = now
	opened, err := umad.Open(p.name)
	if err != nil {
		return
	}
	defer opened.Close()
	if info, err := opened.Info(); err == nil {
		p.info = info
	}
}

// Close detaches the programs, as the end of the process does.
func (t *Tap) Close() (err error) {
	for _, c := range slices.Backward(t.closers) {
		err = errors.Join(err, c.Close())
	}
	return err
}
