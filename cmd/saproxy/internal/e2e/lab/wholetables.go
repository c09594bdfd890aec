package lab

import (
	_ "embed"
	"os/exec"
	"path/filepath"
	"strings"
)

//go:embed testdata/wholetables.c
var wholeTablesSource string

// wholeTables returns the path of the library that gives OpenSM RMPP, and builds it if need be.
func (l *Lab) wholeTables() string {
	l.t.Helper()
	if l.rmpp != "" {
		return l.rmpp
	}
	library := filepath.Join(l.Dir, "wholetables.so")
	cc := exec.Command(Program(l.t, "gcc"), "-shared", "-fPIC", "-Wall", "-o", library, "-x", "c", "-", "-ldl")
	cc.Stdin = strings.NewReader(wholeTablesSource)
	if out, err := cc.CombinedOutput(); err != nil {
		l.t.Fatalf("lab: build %s, which takes gcc and libc6-dev: %v\n%s", library, err, out)
	}
	l.rmpp = library
	return library
}
