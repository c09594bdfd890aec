package lab

import (
	"bytes"
	"embed"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

//go:embed testdata/*.c
var librarySources embed.FS

// preload returns the LD_PRELOAD that puts OpenSM on the fabric as it is configured.
func (l *Lab) preload(cfg SMConfig) string {
	l.t.Helper()
	var libraries []string
	if !cfg.CutTables {
		libraries = append(libraries, l.library("wholetables"))
	}
	if cfg.OddPorts {
		libraries = append(libraries, l.library("oddports"))
	}
	if cfg.Timeouts {
		libraries = append(libraries, l.library("timeouts"))
	}
	if cfg.Renames {
		libraries = append(libraries, l.library("renames"))
	}
	return strings.Join(append(libraries, l.shim), " ")
}

// library returns the path of a library whose source is in testdata, and builds it if need be.
func (l *Lab) library(name string) string {
	l.t.Helper()
	path := filepath.Join(l.Dir, name+".so")
	if _, err := os.Stat(path); err == nil {
		return path
	}
	source, err := librarySources.ReadFile("testdata/" + name + ".c")
	l.check(err)
	cc := exec.Command(Program(l.t, "gcc"), "-shared", "-fPIC", "-Wall", "-o", path, "-x", "c", "-", "-ldl")
	cc.Stdin = bytes.NewReader(source)
	if out, err := cc.CombinedOutput(); err != nil {
		l.t.Fatalf("lab: build %s, which takes gcc and libc6-dev: %v\n%s", path, err, out)
	}
	return path
}
