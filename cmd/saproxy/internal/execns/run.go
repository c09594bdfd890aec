package execns

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
)

// Options say how a program is run.
type Options struct {
	Client control.Client
	// Reports has the daemon give up the Report method while the program runs.
	Reports bool
	// Helper is a command line that passes its further arguments to Enter.
	Helper []string
	// Say tells the user when the program's queries stop going to the daemon, or go there again.
	Say func(text string)
}

// Run runs argv with its SA queries going to the daemon, and returns how it ended. After an
// error argv has not run.
func Run(ctx context.Context, opts Options, argv []string) (syscall.WaitStatus, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	f, err := newFollower(ctx, opts, sysfsRoot)
	if err != nil {
		return 0, err
	}
	defer f.overlay.close()
	c, err := start(f.overlay, opts.Helper, argv)
	if err != nil {
		return 0, err
	}
	// A warning to a closed pipe must not end this process, and with it the program.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	var following sync.WaitGroup
	following.Go(func() { f.run(ctx) })
	status := c.wait()
	stop()
	following.Wait()
	return status, nil
}

// usable returns the ports that the daemon answers on, or will once they are active, and what
// is wrong with the others.
func usable(redirects []control.Redirect) (names []string, problem error) {
	var problems []string
	for _, r := range redirects {
		if r.Problem == "" {
			names = append(names, r.Port)
		} else {
			problems = append(problems, fmt.Sprintf("port %s: %s", r.Port, r.Problem))
		}
	}
	switch {
	case len(redirects) == 0:
		return nil, errors.New("the daemon has an SA agent on none of this host's ports")
	case len(problems) > 0:
		return names, errors.New(strings.Join(problems, "; "))
	}
	return names, nil
}
