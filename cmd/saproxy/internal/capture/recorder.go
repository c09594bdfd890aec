// Package capture records an engine's traffic, or a host's, without delaying it.
package capture

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/saproxy/saproxy/pcap"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port"
)

const (
	// flushPeriod is the longest that a message waits for its write, and so what a crash loses.
	flushPeriod = 50 * time.Millisecond
	flushBytes  = 256 << 10
)

// Options says what to record. The zero value is everything, for ever, as pcapng.
type Options struct {
	Filter   Filter        `json:"filter"`
	Format   pcap.Format   `json:"format"`
	Count    uint64        `json:"count,omitempty"` // of messages
	Duration time.Duration `json:"duration,omitempty"`
	FileSize uint64        `json:"file_size,omitempty"` // the bytes after which the next file starts
	Keys     bool          `json:"keys,omitempty"`      // leave secrets in
}

// Output takes a capture. Each write is whole messages, and fails or succeeds as a whole.
type Output interface {
	io.Writer
	// Rotate ends one file and starts the next. If it fails, the old one goes on.
	Rotate() error
}

// ErrOutputGone, wrapped in an Output's error, ends a capture. After any other error,
// such as a full disk's, the messages count as dropped and the capture goes on.
var ErrOutputGone = errors.New("the output is gone")

// Totals counts a capture's messages.
type Totals struct {
	Written uint64 `json:"written"`
	Dropped uint64 `json:"dropped"`
	Problem string `json:"problem,omitempty"` // the latest error of the output
}

// Reason says why messages were dropped.
func (t Totals) Reason() string { return cmp.Or(t.Problem, "they came faster than the disk took them") }

// Recorder is one capture, of any number of ports.
type Recorder struct {
	options Options
	queue   queue
	packets PacketSource // if set, it stands in for the queue

	mu     sync.Mutex
	totals Totals // without the queue's drops
	ports  []string

	// The rest belongs to Run.
	filter    liveFilter
	out       Output
	file      *pcap.Writer
	fileBytes uint64
	unflushed uint64 // messages
	untold    uint64 // losses that those tell of
	lost      uint64 // losses that no message tells of yet
	taken     uint64
	gone      error
}

// NewRecorder returns a Recorder that queues events from now on.
func NewRecorder(o Options) *Recorder {
	return &Recorder{options: o, filter: liveFilter{Filter: o.Filter}, queue: queue{filling: newBatch(), wake: make(chan struct{}, 1)}}
}

// PacketSource gives single packets, as they were on the wire.
type PacketSource interface {
	Ports() []string
	// Drain calls add with each packet that has come so far.
	Drain(add func(*pcap.Record)) error
	// Dropped is safe for concurrent use.
	Dropped() uint64
}

// NewPacketRecorder returns a Recorder of from. Its Count and its Totals are of packets.
func NewPacketRecorder(o Options, from PacketSource) *Recorder {
	return &Recorder{options: o, filter: liveFilter{Filter: o.Filter}, packets: from, ports: from.Ports()}
}

// Tap returns the function that records the events of p's engine.
func (r *Recorder) Tap(p port.Port) func(proxy.Event) {
	from := &source{port: p, name: p.Name()}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ports = append(r.ports[:min(len(r.ports), maxAnnounced-1)], from.name)
	return func(e proxy.Event) { r.queue.add(from, &e) }
}

// maxAnnounced bounds the ports that a file describes before they have had a message.
const maxAnnounced = 64

// Totals returns the counts so far.
func (r *Recorder) Totals() Totals {
	r.mu.Lock()
	defer r.mu.Unlock()
	t := r.totals
	t.Dropped += r.queue.drops()
	if r.packets != nil {
		t.Dropped += r.packets.Dropped()
	}
	return t
}

// Run writes to out until a limit is reached or ctx ends, and then what is still queued.
func (r *Recorder) Run(ctx context.Context, out Output) error {
	if r.options.Duration > 0 {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, r.options.Duration)
		defer cancel()
	}
	r.out = out
	r.startFile()
	r.flush()
	tick := time.NewTicker(flushPeriod)
	defer tick.Stop()
	var b batch
	if r.packets == nil {
		b = newBatch()
	}
	for last := false; !last && !r.done(); {
		select {
		case <-r.queue.wake:
		case <-tick.C:
		case <-ctx.Done():
		}
		last = ctx.Err() != nil
		if r.packets == nil {
			b = r.queue.swap(b)
			r.addEvents(b.entries)
		} else if err := r.packets.Drain(r.add); err != nil {
			r.gone = err
		}
		r.flush()
	}
	return r.gone
}

func (r *Recorder) done() bool {
	return r.gone != nil || r.options.Count > 0 && r.taken >= r.options.Count
}

func (r *Recorder) startFile() {
	r.file, r.fileBytes = pcap.NewWriter(r.out, r.options.Format), 0
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, name := range r.ports {
		r.file.AddPort(name)
	}
	if r.ports == nil {
		r.file.AddPort("")
	}
}

func (r *Recorder) addEvents(entries []entry) {
	var rec pcap.Record
	for i := range entries {
		e := &entries[i]
		e.from.record(&rec, &e.Event)
		rec.Lost = e.lost
		r.add(&rec)
	}
}

func (r *Recorder) add(rec *pcap.Record) {
	r.lost += rec.Lost
	if r.done() || !r.filter.pass(rec) || !r.makeRoom() {
		return
	}
	if !r.options.Keys {
		pcap.Blank(rec.Message)
	}
	rec.Lost, r.untold, r.lost = r.lost, r.untold+r.lost, 0
	if r.packets != nil {
		r.file.AddPacket(rec)
	} else {
		r.file.Add(rec)
	}
	r.taken++
	r.unflushed++
	if r.file.Buffered() >= flushBytes {
		r.flush()
	}
}

// makeRoom starts the next file if this one is full. If it cannot, the message is dropped.
func (r *Recorder) makeRoom() bool {
	if r.options.FileSize == 0 || r.fileBytes+uint64(r.file.Buffered()) < r.options.FileSize {
		return true
	}
	if r.flush(); r.fileBytes < r.options.FileSize {
		return true // the flush failed
	}
	if err := r.out.Rotate(); err != nil {
		r.settle(1, err)
		return false
	}
	r.startFile()
	return true
}

func (r *Recorder) flush() {
	size := r.file.Buffered()
	if size == 0 {
		return
	}
	err := r.file.Flush()
	if err == nil {
		r.fileBytes += uint64(size)
	} else {
		r.lost += r.untold
	}
	r.settle(r.unflushed, err)
	r.unflushed, r.untold = 0, 0
}

// settle counts messages as written or, with an error, as dropped.
func (r *Recorder) settle(messages uint64, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err == nil {
		r.totals.Written += messages
		return
	}
	r.totals.Dropped, r.totals.Problem = r.totals.Dropped+messages, err.Error()
	if r.lost += messages; errors.Is(err, ErrOutputGone) {
		r.gone = err
	}
}
