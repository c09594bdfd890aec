package demo

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

// The layout fits 80 columns.
const (
	labelWidth  = 22
	columnWidth = 18
	barWidth    = 30
	redraw      = 100 * time.Millisecond
)

type style string

const (
	bold  style = "1"
	dim   style = "2"
	red   style = "31"
	green style = "32"
)

// Screen shows the demo: with progress bars and colour on a terminal, else as plain lines.
type Screen struct {
	w            io.Writer
	live, colour bool
}

// NewScreen returns a screen that writes to w. It honours NO_COLOR and TERM=dumb.
func NewScreen(w io.Writer) *Screen {
	f, ok := w.(*os.File)
	live := ok && term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb"
	return &Screen{w: w, live: live, colour: live && os.Getenv("NO_COLOR") == ""}
}

func (s *Screen) paint(st style, text string) string {
	if !s.colour || st == "" {
		return text
	}
	return "\x1b[" + string(st) + "m" + text + "\x1b[0m"
}

func (m Mode) title() string {
	return map[Mode]string{Direct: "without saproxy", Proxied: "with saproxy", Preloaded: "with preload"}[m]
}

func (s *Screen) introduce(r Report) {
	fmt.Fprintf(s.w, "%s\nBefore two ranks connect, one asks the subnet's single SA for a path.\n\n",
		s.paint(bold, fmt.Sprintf("A job of %d nodes x %d ranks connects all to all: %s path lookups.", r.Nodes, r.Ranks, grouped(r.Lookups))))
	fmt.Fprintf(s.w, "%s\n%s\n\n",
		s.paint(dim, fmt.Sprintf("The fabric is simulated. Its SA takes %d us a query, like OpenSM, and queues", sim.DefaultConfig().TransactionCost.Microseconds())),
		s.paint(dim, fmt.Sprintf("up to %s. The proxy on each node is the real one.", grouped(saQueue))))
}

// follow shows the progress of a launch until the returned function is called.
func (s *Screen) follow(mode Mode, total int64, done func() int64) (stop func()) {
	label := fmt.Sprintf("  %-*s", labelWidth-4, mode.title())
	if !s.live {
		fmt.Fprint(s.w, label)
		return func() { fmt.Fprintf(s.w, "%s of %s lookups\n", grouped(done()), grouped(total)) }
	}
	colour := green
	if mode == Direct {
		colour = red
	}
	draw := func() {
		n := done()
		full := int(n * barWidth / total)
		fmt.Fprintf(s.w, "\r%s%s%s %3d%%  %s lookups\x1b[K", label,
			s.paint(colour, strings.Repeat("━", full)), s.paint(dim, strings.Repeat("─", barWidth-full)), n*100/total, grouped(n))
	}
	var wg sync.WaitGroup
	ended := make(chan struct{})
	wg.Go(func() {
		for tick := time.Tick(redraw); ; {
			draw()
			select {
			case <-tick:
			case <-ended:
				return
			}
		}
	})
	return func() {
		close(ended)
		wg.Wait()
		draw()
		fmt.Fprintln(s.w)
	}
}

func (s *Screen) conclude(r Report) {
	row := func(label string, cell func(Launch) (string, style)) {
		fmt.Fprintf(s.w, "  %-*s", labelWidth, label)
		for _, l := range r.Launches {
			text, st := cell(l)
			fmt.Fprint(s.w, s.paint(st, fmt.Sprintf("%*s", columnWidth, text)))
		}
		fmt.Fprintln(s.w)
	}
	trouble := func(n int64) (string, style) {
		if n > 0 {
			return grouped(n), red
		}
		return "0", ""
	}
	fmt.Fprintln(s.w)
	row("", func(l Launch) (string, style) { return l.Mode.title(), bold })
	row("path queries at the SA", func(l Launch) (string, style) { return grouped(l.PathQueries), bold })
	row("other queries", func(l Launch) (string, style) { return grouped(l.SAQueries - l.PathQueries), "" })
	row("dropped by the SA", func(l Launch) (string, style) { return trouble(int64(l.Dropped)) })
	row("packets on the wire", func(l Launch) (string, style) { return grouped(l.Packets), "" })
	row("SA busy for", func(l Launch) (string, style) { return fmt.Sprintf("%.2f s", l.SABusy), bold })
	row("failed lookups", func(l Launch) (string, style) { return trouble(l.Failed) })
	row("wrong answers", func(l Launch) (string, style) { return trouble(l.Wrong) })
	if r.Check() != nil {
		return
	}

	direct, proxied, preloaded := r.Launches[0], r.Launches[1], r.Launches[2]
	fewer := func(l Launch) string { return grouped(direct.PathQueries / max(1, l.PathQueries)) }
	fmt.Fprintf(s.w, "\n%s\nAll %s answers were checked against the SA's own.\n",
		s.paint(green, fmt.Sprintf("The SA saw %s times fewer path queries, and %s times fewer with preload.", fewer(proxied), fewer(preloaded))),
		grouped(direct.Right+proxied.Right+preloaded.Right))
}

func (s *Screen) showEdit(e Edit) {
	fmt.Fprintf(s.w, "\n%s\n", s.paint(bold, "Now a peer is taken out of its partition. No notice tells of that."))
	for _, row := range []struct {
		label string
		Reaction
	}{{"a node alone", e.Alone}, {"with a master", e.WithMaster}} {
		text := s.paint(green, fmt.Sprintf("agrees with the SA after %.1f s", row.Seconds))
		if row.Stale {
			text = s.paint(red, fmt.Sprintf("still gives the path, for up to %.0f minutes", proxy.DefaultConfig().Cache.TTL.Minutes()))
		}
		fmt.Fprintf(s.w, "  %-*s%s\n", labelWidth-4, row.label, text)
	}
	fmt.Fprintf(s.w, "\n%s\n", s.paint(dim, "Next: 'make lab' for a real OpenSM, or 'saproxy doctor' on an InfiniBand node."))
}

// grouped writes a count with commas between the thousands.
func grouped[T int | int64 | uint64](n T) string {
	digits := strconv.FormatUint(uint64(n), 10)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}
