package pcap

import (
	"io"
	"slices"
	"time"

	"github.com/google/gopacket"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/rmpp"
)

// Stats counts what a Reader has read so far.
type Stats struct {
	Packets    uint64 `json:"packets"`
	Messages   uint64 `json:"messages"`
	Other      uint64 `json:"other"`      // packets that are not SA traffic
	Control    uint64 `json:"control"`    // RMPP ACK, STOP and ABORT packets
	Damaged    uint64 `json:"damaged"`    // packets too short for their headers, or with a bad RMPP header
	Incomplete uint64 `json:"incomplete"` // messages that lack a segment
	Snapped    uint64 `json:"snapped"`    // packets that lost part of their record to the snapshot length
	Lost       uint64 `json:"lost"`       // what the capture itself says it dropped
}

// Reader reads the SA messages of a capture as a stream, in bounded memory. It takes
// pcap, pcapng and hex files, gzipped or not. It is not safe for concurrent use.
type Reader struct {
	// Unanswered, if set, is called from Next with each request that is given up on:
	// after a minute of the capture's time, when too many others wait, when its sender
	// reuses the TID, or at the end of the file. The record is valid until it returns.
	Unanswered func(*Record)
	// AllClasses has Next also return the messages of Device Management and of saproxy's
	// master. They have no SA header, so look at a message's Class first.
	AllClasses bool

	file      container
	frame     frame
	record    Record
	headers   [mad.HeaderSize]byte // of a message that was cut inside them
	notes     noteCache
	transfers transfers
	queries   queries
	stats     Stats
	lost      uint64 // since the last message
	err       error
}

// NewReader reads the start of a file.
func NewReader(r io.Reader) (*Reader, error) {
	file, err := open(r)
	if err != nil {
		return nil, err
	}
	reader := &Reader{file: file, notes: noteCache{}}
	reader.queries.init(func(request *Record) {
		if reader.Unanswered != nil {
			reader.Unanswered(request)
		}
	})
	return reader, nil
}

// Stats returns the counts so far.
func (r *Reader) Stats() Stats { return r.stats }

// Next returns the next message, which has whole headers and is valid until the next
// call. The error is io.EOF at a clean end, and wraps ErrCut in the middle of a packet.
func (r *Reader) Next() (*Record, error) {
	for {
		if broken := r.transfers.nextBroken(r.err != nil); broken != nil {
			r.stats.Incomplete++
			if broken.Message != nil {
				return r.deliver(broken), nil
			}
			continue
		}
		if r.err != nil {
			r.queries.giveUpAll()
			return nil, r.err
		}
		if r.err = r.file.next(&r.frame); r.err != nil {
			continue
		}
		r.stats.Packets++
		if r.decode() && r.reassemble() {
			return r.deliver(&r.record), nil
		}
	}
}

func (r *Reader) deliver(rec *Record) *Record {
	r.stats.Messages++
	if missing := mad.HeaderSize - len(rec.Message); missing > 0 { // a vendor's headers are shorter
		rec.Message = append(slices.Clip(rec.Message), make([]byte, missing)...)
	}
	rec.Lost, r.lost = r.lost, 0
	r.queries.track(rec)
	return rec
}

// decode fills in the record from the frame, if that holds an SA MAD.
func (r *Reader) decode() bool {
	f, rec := &r.frame, &r.record
	*rec = Record{}
	rec.Time, rec.Port, rec.Direction, rec.Packet = f.time, f.port, f.direction, r.stats.Packets
	var err error
	switch f.link {
	case linkMessage:
		rec.Message = f.data
	case linkERF:
		err = r.decodeERF(f.data)
	case linkInfiniBand:
		err = rec.decodePacket(f.data)
	}
	switch {
	case err != nil, rec.Message != nil && len(rec.Message) < 2:
		r.stats.Damaged++
	case rec.Message == nil || !r.wants(rec.Message):
		r.stats.Other++
	case f.link != linkMessage && len(rec.Message) < mad.Size && !r.acceptSnapped():
	case len(rec.Message) < mad.HeaderSize:
		r.stats.Damaged++
	default:
		if f.comment != nil {
			rec.Note = r.notes.get(f.comment)
		}
		return true
	}
	return false
}

func (r *Reader) wants(m mad.Message) bool {
	return m.Class() == mad.ClassSA || r.AllClasses && (m.Class() == mad.ClassDevice || m.IsMaster())
}

func (r *Reader) decodeERF(data []byte) error {
	var erf ERF
	if err := erf.DecodeFromBytes(data, gopacket.NilDecodeFeedback); err != nil || erf.NextLayerType() != LayerTypeLRH {
		return err
	}
	r.lost += uint64(erf.Lost)
	r.stats.Lost += uint64(erf.Lost)
	rec := &r.record
	rec.Upstream = erf.Flags&erfInterface == erfUpstream
	// The file's own time is the one that editors shift, and ERF's may be finer.
	if rec.Time.IsZero() || time.Duration(erf.Time.UnixNano()-rec.Time.UnixNano()).Abs() < time.Microsecond {
		rec.Time = erf.Time
	}
	return rec.decodePacket(erf.payload)
}

// decodePacket leaves Message nil if the packet is no MAD.
func (rec *Record) decodePacket(data []byte) error {
	quiet := gopacket.NilDecodeFeedback
	var lrh LRH
	if err := lrh.DecodeFromBytes(data, quiet); err != nil {
		return err
	}
	rec.Src.LID, rec.Dst.LID, rec.SL = lrh.SLID, lrh.DLID, lrh.SL
	data, next := lrh.payload, lrh.NextLayerType()
	if next == LayerTypeGRH {
		var grh GRH
		if err := grh.DecodeFromBytes(data, quiet); err != nil {
			return err
		}
		rec.Src.GID, rec.Dst.GID = grh.SGID, grh.DGID
		rec.Route = Route{Global: true, TClass: grh.TClass, HopLimit: grh.HopLimit, FlowLabel: grh.FlowLabel}
		data, next = grh.payload, grh.NextLayerType()
	}
	if next != LayerTypeBTH {
		return nil
	}
	var bth BTH
	if err := bth.DecodeFromBytes(data, quiet); err != nil || bth.NextLayerType() != LayerTypeDETH {
		return err
	}
	var deth DETH
	if err := deth.DecodeFromBytes(bth.payload, quiet); err != nil || deth.NextLayerType() != LayerTypeMAD {
		return err
	}
	rec.PKey, rec.Dst.QP, rec.Src.QP = bth.PKey, bth.DestQP, deth.SrcQP
	size := min(len(deth.payload), mad.Size)
	rec.Message = deth.payload[:size:size]
	return nil
}

// reassemble reports whether the record now holds a whole message.
func (r *Reader) reassemble() bool {
	rec := &r.record
	if !rec.Message.IsRMPP() {
		return true
	}
	switch h := rec.Message.RMPP(); {
	case h.Type == mad.RMPPAck:
		r.stats.Control++
		return false
	case h.Type == mad.RMPPStop || h.Type == mad.RMPPAbort:
		r.stats.Control++
		r.transfers.abort(rec)
		return false
	case h.Type == 0:
		return true // as C programs under ibsim send it
	case len(rec.Message) != mad.Size: // as a MAD layer hands it over: already joined
		if !rec.Incomplete && h.Length > payloadLength(rec.Message) {
			rec.Incomplete = true
			r.stats.Incomplete++
		}
		return true
	}
	if whole, ok := rmpp.Single(rec.Message); ok {
		rec.Message, rec.Segments = whole, 1
		return true
	}
	whole, err := r.transfers.add(rec)
	if err != nil {
		r.stats.Damaged++
	}
	return whole
}

// payloadLength returns what the first segment of m would announce.
func payloadLength(m mad.Message) uint32 {
	if len(m) < rmpp.HeaderSize(m.Class()) {
		return 0
	}
	return rmpp.AppendSegment(nil, m, 1).RMPP().Length
}
