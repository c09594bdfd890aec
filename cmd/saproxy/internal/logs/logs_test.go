package logs

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

type output struct {
	mu    sync.Mutex
	lines []string
}

func (o *output) Write(b []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.lines = append(o.lines, string(b))
	return len(b), nil
}

func (o *output) take() []string {
	o.mu.Lock()
	defer o.mu.Unlock()
	lines := o.lines
	o.lines = nil
	return lines
}

func TestFloodEndsOnItsLastMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out output
		log := New(&out, true, slog.LevelInfo)
		for i := range 1000 {
			log.With("port", "a").Warn("SA silent", "try", i)
		}
		synctest.Wait()
		if lines := out.take(); len(lines) != burst {
			t.Fatalf("a flood logged %d lines, want %d", len(lines), burst)
		}
		log.Warn("SA silent", "port", "b")
		log.Warn("something else", "port", "a")
		synctest.Wait()
		if lines := out.take(); len(lines) != 2 {
			t.Fatalf("the flood hid another port or message: %q", lines)
		}

		time.Sleep(window)
		synctest.Wait()
		lines := out.take()
		var got struct {
			Port            string
			Try, Suppressed int
		}
		if len(lines) != 1 || json.Unmarshal([]byte(lines[0]), &got) != nil || got.Port != "a" || got.Try != 999 || got.Suppressed != 1000-burst-1 {
			t.Fatalf("the window ended with %q", lines)
		}
		log.Warn("SA silent", "port", "a")
		synctest.Wait()
		if len(out.take()) != 1 {
			t.Error("the message is still held back after its window")
		}
	})
}

func TestVariedMessagesAreBounded(t *testing.T) {
	var out output
	log := New(&out, false, slog.LevelInfo)
	for i := range 10 * maxWindows {
		log.Warn(fmt.Sprint("fault ", i))
	}
	log.Flush()
	lines := out.take()
	if len(lines) != maxWindows+burst+1 || !strings.Contains(lines[len(lines)-1], "suppressed=") {
		t.Errorf("logged %d lines, the last being %q", len(lines), lines[len(lines)-1])
	}
}

func TestDebugIsNotLimited(t *testing.T) {
	for level, want := range map[slog.Level]int{slog.LevelDebug: 100, slog.LevelInfo: 0} {
		var out output
		log := New(&out, false, level)
		for range 100 {
			log.Debug("query")
		}
		log.Flush()
		if got := len(out.take()); got != want {
			t.Errorf("at level %v: %d lines, want %d", level, got, want)
		}
	}
}
