package logs

import (
	"fmt"
	"io"
	"testing"
	"testing/synctest"
)

func TestQueueDropsWhatAStalledReaderMisses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := io.Pipe()
		q := NewQueue(w)
		fmt.Fprint(q, "a") // which the pipe's writer takes, and waits with
		synctest.Wait()
		for range maxQueued + 7 {
			fmt.Fprint(q, "b")
		}
		q.Close()
		if got := q.Dropped(); got != 7 {
			t.Errorf("dropped %d lines, want 7", got)
		}
		if _, err := io.ReadFull(r, make([]byte, 1+maxQueued)); err != nil {
			t.Error(err)
		}
	})
}

func TestQueueWritesItsLastLines(t *testing.T) {
	var out output
	q := NewQueue(&out)
	for i := range 100 {
		fmt.Fprint(q, i)
	}
	q.Close()
	if lines := out.take(); len(lines) != 100 || lines[99] != "99" {
		t.Errorf("got %q", lines)
	}
}
