package inspect

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/pcap"
	"github.com/saproxy/saproxy/proxy/replay"
)

const (
	// maxDifferences bounds what is printed of one answer as text. JSON has them all.
	maxDifferences = 20

	progressOnTerminal = 250 * time.Millisecond
	progressElsewhere  = 10 * time.Second
)

// IsField reports whether the records of some attribute have a field of this name.
func IsField(name string) bool {
	for attr := range mad.Attr(256) {
		if slices.ContainsFunc(pcap.Fields(attr), func(f pcap.Field) bool { return f.Name == name }) {
			return true
		}
	}
	return false
}

// ReplayTotals counts a replay's requests by verdict.
type ReplayTotals struct {
	Same      uint64      `json:"same"`
	Different uint64      `json:"different"`
	Silent    uint64      `json:"silent"`
	Unchecked uint64      `json:"unchecked"`
	Skipped   uint64      `json:"skipped"`
	Partial   uint64      `json:"partial"`
	Seconds   float64     `json:"seconds"`
	Latency   Percentiles `json:"latency"`
	Recorded  Percentiles `json:"recorded_latency"`
}

func (t *ReplayTotals) sent() uint64 { return t.Same + t.Different + t.Silent + t.Unchecked }

func (t *ReplayTotals) verdicts() string {
	return fmt.Sprintf("%s same, %s different", count(t.Same), count(t.Different)) +
		unlessZero(", %s unanswered", t.Silent) + unlessZero(", %s with no recorded answer", t.Unchecked)
}

// ReplayLog prints a replay's differences as they come, its progress, and its totals.
type ReplayLog struct {
	out, progress    io.Writer
	asJSON, terminal bool
	start            time.Time

	mu                sync.Mutex
	timer             *time.Timer // nil once closed
	shown             bool        // a line of progress is on the terminal
	totals            ReplayTotals
	latency, recorded Histogram
	printer           Printer
	err               error
}

// NewReplayLog starts a log. On a terminal, progress is one line that is rewritten.
func NewReplayLog(out io.Writer, asJSON bool, progress io.Writer, terminal bool) *ReplayLog {
	l := &ReplayLog{out: out, progress: progress, asJSON: asJSON, terminal: terminal, start: time.Now()}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.timer = time.AfterFunc(l.period(), l.showProgress)
	return l
}

func (l *ReplayLog) period() time.Duration {
	if l.terminal {
		return progressOnTerminal
	}
	return progressElsewhere
}

func (l *ReplayLog) showProgress() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.timer == nil {
		return
	}
	l.clearProgress()
	fmt.Fprintf(l.progress, "%s requests after %v: %s", count(l.totals.sent()), time.Since(l.start).Round(time.Second), l.totals.verdicts())
	if l.shown = l.terminal; !l.terminal {
		fmt.Fprintln(l.progress)
	}
	l.timer.Reset(l.period())
}

func (l *ReplayLog) clearProgress() {
	if l.shown {
		fmt.Fprint(l.progress, "\r\x1b[K")
		l.shown = false
	}
}

// Add takes the result of one request.
func (l *ReplayLog) Add(r replay.Result) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if r.Answered {
		l.latency.Add(r.Latency)
	}
	if r.Recorded > 0 {
		l.recorded.Add(r.Recorded)
	}
	if r.Partial {
		l.totals.Partial++
	}
	switch r.Verdict {
	case replay.Same:
		l.totals.Same++
	case replay.Unchecked:
		l.totals.Unchecked++
	case replay.Skipped:
		l.totals.Skipped++
	case replay.Silent:
		l.totals.Silent++
		l.printMismatch(r)
	case replay.Different:
		l.totals.Different++
		l.printMismatch(r)
	}
}

func (l *ReplayLog) printMismatch(r replay.Result) {
	request := l.printer.Request(r.Request)
	var b bytes.Buffer
	fmt.Fprintf(&b, "packet %d: %s\n", r.Packet, request)
	if r.Verdict == replay.Silent {
		b.WriteString("  no answer\n")
	}
	for i, d := range r.Differences {
		if i == maxDifferences {
			fmt.Fprintf(&b, "  and %d more, which --json prints\n", len(r.Differences)-i)
			break
		}
		if b.WriteString("  "); d.Record != "" {
			b.WriteString(d.Record + ": ")
		}
		fmt.Fprintf(&b, "%s was %s, is %s\n", d.Field, cmp.Or(d.Recorded, "0"), cmp.Or(d.Got, "0"))
	}
	l.print(b.Bytes(), struct {
		Packet      uint64              `json:"packet"`
		Request     string              `json:"request"`
		Verdict     replay.Verdict      `json:"verdict"`
		Differences []replay.Difference `json:"differences,omitempty"`
	}{r.Packet, request, r.Verdict, r.Differences})
}

func (l *ReplayLog) print(text []byte, object any) {
	l.clearProgress()
	var err error
	if l.asJSON {
		err = view.NewJSONEncoder(l.out).Encode(object)
	} else {
		_, err = l.out.Write(text)
	}
	l.err = cmp.Or(l.err, err)
}

// Close prints the totals, and returns them with the first error of the output.
func (l *ReplayLog) Close() (ReplayTotals, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.timer.Stop()
	l.timer = nil
	t, elapsed := l.totals, time.Since(l.start)
	t.Seconds, t.Latency, t.Recorded = elapsed.Seconds(), l.latency.Percentiles(), l.recorded.Percentiles()
	text := fmt.Appendf(nil, "%s requests in %s: %s\n%s%sLatency now:      %v\nLatency recorded: %v\n", count(t.sent()), short(elapsed), t.verdicts(),
		unlessZero("Not sent: %s (Sets and Deletes take --writes)\n", t.Skipped),
		unlessZero("Tables that were cut, and compared only up to there: %s\n", t.Partial), t.Latency, t.Recorded)
	l.print(text, struct {
		Totals ReplayTotals `json:"totals"`
	}{t})
	return t, l.err
}
