package service

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAFIFOIsNoRulesFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "rules.toml")
	if err := unix.Mkfifo(path, 0o600); err != nil {
		t.Fatal(err)
	}
	// The writer lets a reader that opens the FIFO go on, and the last reader does so for the writer.
	written := make(chan error)
	go func() { written <- os.WriteFile(path, nil, 0) }()
	if _, err := (Options{Rules: path}).readRules(); err == nil || !strings.Contains(err.Error(), "is not a regular file") {
		t.Errorf("reading it gave %v", err)
	}
	last, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer last.Close()
	<-written
}
