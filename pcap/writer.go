package pcap

import (
	"fmt"
	"io"
	"slices"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/rmpp"
)

// Format is a capture file's format.
type Format uint8

// The formats that a Writer writes.
const (
	PcapNG Format = iota // keeps each message's port, direction and note
	Pcap                 // as ibdump writes it
)

// Writer writes SA messages as packets. It collects them in memory until Flush, which
// hands them over in one write, so that a file never ends inside a message for long.
// It is not safe for concurrent use.
type Writer struct {
	w       io.Writer
	format  Format
	buf     []byte
	ports   []string // by interface number
	lost    uint64   // not yet told, because a packet can tell of 65,535 at most
	flushed struct {
		header bool
		ports  int
	}
}

// NewWriter returns a Writer that starts a new file on w.
func NewWriter(w io.Writer, format Format) *Writer {
	writer := &Writer{w: w, format: format}
	writer.begin()
	return writer
}

func (w *Writer) begin() {
	w.buf, w.ports = w.buf[:0], w.ports[:w.flushed.ports]
	switch {
	case w.flushed.header:
	case w.format == Pcap:
		w.buf = appendClassicHeader(w.buf)
	default:
		w.buf = appendSection(w.buf)
	}
}

// AddPort describes a port before its first message. Add does so by itself, but some
// programs refuse a pcapng file that has no port at all.
func (w *Writer) AddPort(name string) { w.port(name) }

func (w *Writer) port(name string) uint32 {
	i := slices.Index(w.ports, name)
	if i < 0 && w.format == PcapNG {
		i, w.ports = len(w.ports), append(w.ports, name)
		w.buf = appendInterface(w.buf, name)
	}
	return uint32(i)
}

// Add adds a message, and does not keep r. One that travels by RMPP becomes its DATA
// segments, and any other is padded to a whole MAD.
func (w *Writer) Add(r *Record) {
	w.lost += r.Lost
	index, m := w.port(r.Port), r.Message
	if len(m) < mad.HeaderSize || !needsRMPP(m) {
		w.packet(r, index, 0)
		return
	}
	for n := range rmpp.Count(m) {
		w.packet(r, index, n+1)
	}
}

// AddPacket adds one MAD as it was on the wire, with its own RMPP header, and does not
// keep r. A shorter message is padded, and a longer one cut.
func (w *Writer) AddPacket(r *Record) {
	w.lost += r.Lost
	w.packet(r, w.port(r.Port), 0)
}

// needsRMPP also holds for a short table without the flag: padding would read as records.
func needsRMPP(m mad.Message) bool {
	return m.IsRMPP() || len(m) > mad.Size || len(m) < mad.Size && m.Method().IsTable() && m.Status() == mad.StatusOK
}

// Buffered returns how many bytes the next Flush will write.
func (w *Writer) Buffered() int { return len(w.buf) }

// Flush writes what was added. If that fails, it is dropped, and the Writer goes on as
// if none of it had been written. So cut a partial write off before flushing again.
func (w *Writer) Flush() error {
	if len(w.buf) == 0 {
		return nil
	}
	defer w.begin()
	if _, err := w.w.Write(w.buf); err != nil {
		return fmt.Errorf("writing the capture: %w", err)
	}
	w.flushed.header, w.flushed.ports = true, len(w.ports)
	return nil
}

var padding [mad.Size]byte

// packet adds one RMPP segment of r, or with segment 0 all of it.
func (w *Writer) packet(r *Record, index, segment uint32) {
	wire := lrhSize + bthSize + dethSize + mad.Size + icrcSize + vcrcSize
	lrh := LRH{SL: r.SL, NextHeader: lrhNextBTH, DLID: r.Dst.LID, SLID: r.Src.LID}
	if r.Route.Global {
		wire, lrh.NextHeader = wire+grhSize, lrhNextGRH
	}
	lrh.Length = uint16(wire / 4)
	size := erfSize + wire
	erf := ERF{
		Time: r.Time, Type: erfInfiniBand, Flags: erfVarying,
		RecordLength: uint16(size), Lost: uint16(min(w.lost, 0xffff)), WireLength: uint16(wire),
	}
	w.lost -= uint64(erf.Lost)
	if r.Upstream {
		erf.Flags |= erfUpstream
	}

	b, start := w.buf, len(w.buf)
	if w.format == Pcap {
		b = appendClassicRecord(b, r.Time, size)
	} else {
		b = beginPacket(b, index, r.Time, size)
	}
	b = erf.append(b)
	packet := len(b)
	b = lrh.append(b)
	if r.Route.Global {
		b = (&GRH{
			Version: grhVersion, TClass: r.Route.TClass, FlowLabel: r.Route.FlowLabel, NextHeader: grhNextBTH,
			Length: uint16(wire - lrhSize - grhSize - vcrcSize), HopLimit: r.Route.HopLimit, SGID: r.Src.GID, DGID: r.Dst.GID,
		}).append(b)
	}
	b = (&BTH{Opcode: opcodeUDSend, PKey: r.PKey, DestQP: r.Dst.QP}).append(b)
	b = (&DETH{QKey: gsiQKey, SrcQP: r.Src.QP}).append(b)
	if segment == 0 {
		m := r.Message[:min(len(r.Message), mad.Size)]
		b = append(append(b, m...), padding[len(m):]...)
	} else {
		b = rmpp.AppendSegment(b, r.Message, segment)
	}
	b = appendCRCs(b, packet)
	if w.format == PcapNG {
		b = endPacket(b, start, size, r)
	}
	w.buf = b
}
