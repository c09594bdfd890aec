package main

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/harness"
)

// systemd's watchdog sends SIGABRT, and the units do not restart after an exit with status 2.
func TestAnAbortIsNotTakenForABadConfiguration(t *testing.T) {
	dir := t.TempDir()
	key := filepath.Join(dir, "key")
	runInProcess(context.Background(), "keygen", key)
	for _, c := range []struct{ serve, ask string }{
		{"run --config " + os.DevNull, "status"},
		{"master --key " + key, "fleet status"},
	} {
		socket := " --control " + filepath.Join(dir, c.ask[:1])
		cmd := exec.Command("saproxy", strings.Fields(c.serve+" --port sim"+socket)...)
		cmd.Dir = dir // for a core file
		p := harness.Start(t, dir, cmd)
		p.Await(t, "an answer", func() bool {
			_, status := runInProcess(t.Context(), strings.Fields(c.ask+socket)...)
			return status == 0
		})
		p.Signal(syscall.SIGABRT)
		if p.Wait(t); cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() != syscall.SIGABRT {
			t.Errorf("%s ended with %v", c.serve, cmd.ProcessState)
		}
	}
}

func TestTheMastersTemplateHasItsSandbox(t *testing.T) {
	ownLines := regexp.MustCompile(`(?m)^(#|Description=|EnvironmentFile=|Exec).*\n`)
	var shared []string
	for _, unit := range []string{"saproxy-master.service", "saproxy-master@.service"} {
		text, err := os.ReadFile("../../docs/deploy/" + unit)
		if err != nil {
			t.Fatal(err)
		}
		shared = append(shared, ownLines.ReplaceAllString(string(text), ""))
	}
	if shared[0] != shared[1] {
		t.Errorf("the units differ:\n%s\n%s", shared[0], shared[1])
	}
}
