package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/sys/unix"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"saproxy": main, "saproxy-as": mainAs})
}

// mainAs is "saproxy-as UID GROUP ARGS...": saproxy as a user with a supplementary group.
func mainAs() {
	uid, _ := strconv.Atoi(os.Args[1])
	group, _ := strconv.Atoi(os.Args[2])
	groups := []int{group}
	for i := range 40 { // more than the daemon first makes room for
		groups = append(groups, 100+i)
	}
	for _, err := range []error{syscall.Setgroups(groups), syscall.Setgid(uid), syscall.Setuid(uid)} {
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(99)
		}
	}
	os.Args = os.Args[2:]
	main()
}

// TestScripts runs testdata/script. In each, $RUN is a short folder that any user may
// write to, and $SAPROXY_CONTROL is in it.
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata/script",
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			dir, err := os.MkdirTemp("", "saproxy")
			if err != nil {
				return err
			}
			env.Defer(func() { os.RemoveAll(dir) })
			env.Setenv("RUN", dir)
			env.Setenv(control.SocketEnv, filepath.Join(dir, "control.sock"))
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			return os.Chmod(dir, 0o777|os.ModeSticky)
		},
		Condition: func(cond string) (bool, error) {
			if cond != "root" {
				return false, fmt.Errorf("unknown condition %q", cond)
			}
			return os.Geteuid() == 0, nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"exits": scriptExits, "eventually": scriptEventually, "signal": scriptSignal,
		},
	})
}

// exits STATUS PROGRAM ARGS... runs a program, which must end with that status.
func scriptExits(ts *testscript.TestScript, _ bool, args []string) {
	got := "exit status 0"
	if err := ts.Exec(args[1], args[2:]...); err != nil {
		got = err.Error()
	}
	if got != "exit status "+args[0] {
		ts.Fatalf("%s, want %s", got, args[0])
	}
}

// eventually PATTERN PROGRAM ARGS... runs a program until it succeeds and its output matches.
func scriptEventually(ts *testscript.TestScript, _ bool, args []string) {
	pattern := regexp.MustCompile("(?m)" + args[0])
	deadline := time.Now().Add(time.Minute)
	for ts.Exec(args[1], args[2:]...) != nil || !pattern.MatchString(ts.ReadFile("stdout")) {
		if time.Now().After(deadline) {
			ts.Fatalf("gave up waiting for %q from %s", args[0], strings.Join(args[1:], " "))
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// signal NAME [N] signals the first program in the background, or the Nth after it.
func scriptSignal(ts *testscript.TestScript, _ bool, args []string) {
	n := 0
	if len(args) > 1 {
		n, _ = strconv.Atoi(args[1])
	}
	ts.Check(ts.BackgroundCmds()[n].Process.Signal(unix.SignalNum("SIG" + args[0])))
}
