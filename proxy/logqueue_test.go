package proxy

import (
	"bufio"
	"io"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
)

func TestLogQueueDropsWhatAStalledReaderMisses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := io.Pipe()
		q := NewLogQueue(slog.NewTextHandler(w, nil))
		log := slog.New(q).With("port", "a")
		log.Info("first") // which the pipe's writer takes, and waits with
		synctest.Wait()
		for i := range 1024 + 7 {
			log.Info("more", "n", i)
		}
		q.Flush()
		if got := q.Dropped(); got != 7 {
			t.Errorf("dropped %d lines, want 7", got)
		}
		lines := bufio.NewScanner(r)
		for range 1 + 1024 {
			lines.Scan()
		}
		if !strings.HasSuffix(lines.Text(), "port=a n=1023") {
			t.Errorf("the last line is %q", lines.Text())
		}
	})
}

func TestLogQueueWritesItsLastLines(t *testing.T) {
	var out strings.Builder
	q := NewLogQueue(slog.NewTextHandler(&out, nil))
	for i := range 100 {
		slog.New(q).Info("line", "n", i)
	}
	q.Flush()
	if text := out.String(); strings.Count(text, "\n") != 100 || !strings.HasSuffix(text, "n=99\n") {
		t.Errorf("got %q", text)
	}
}
