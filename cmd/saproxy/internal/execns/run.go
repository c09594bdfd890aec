package execns

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/ports"
	"github.com/saproxy/saproxy/mad"
)

const (
	// pollPeriod is how soon a new LID, a new SM or a new daemon is noticed. The daemon's
	// death is noticed at once.
	pollPeriod = time.Second
	// patience is how long the daemon may take to answer before it counts as hung.
	patience = 5 * time.Second
)

// Run runs argv with its SA queries going to the daemon, and returns how it ended. The
// helper is a command line that passes its further arguments to Enter. With reports, the
// daemon gives up the Report method until ctx ends. After an error argv has not run.
func Run(ctx context.Context, client control.Client, reports bool, helper, argv []string) (syscall.WaitStatus, error) {
	d := &daemon{client: client, reports: reports}
	lids, err := d.serving(ctx)
	if err != nil {
		return 0, err
	}
	if len(lids) == 0 {
		return 0, fmt.Errorf("the daemon has an SA agent on none of this host's ports%s", d.excuse)
	}
	o, err := newOverlay(sysfsRoot, slices.Sorted(maps.Keys(lids)))
	if err != nil {
		return 0, err
	}
	defer o.close()
	if err := o.point(lids); err != nil {
		return 0, err
	}
	c, err := start(o, helper, argv)
	if err != nil {
		return 0, err
	}
	following, stop := context.WithCancel(ctx)
	var follower sync.WaitGroup
	follower.Go(func() { d.follow(following, o) })
	defer follower.Wait()
	defer stop()
	return c.wait(), nil
}

// daemon is the view of a daemon that may come and go.
type daemon struct {
	client  control.Client
	reports bool
	gone    <-chan struct{} // nil while there is no connection
	excuse  string          // why some port has no agent
}

// serving returns the LIDs of the ports on which the daemon answers MADs.
func (d *daemon) serving(ctx context.Context) (map[string]mad.LID, error) {
	call, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	status, err := d.client.Status(call)
	if errors.Is(call.Err(), context.DeadlineExceeded) {
		return nil, errors.New("the daemon does not answer")
	} else if err != nil {
		return nil, err
	}
	if d.gone == nil {
		if err := d.connect(ctx); err != nil {
			return nil, err
		}
	}
	lids := map[string]mad.LID{}
	for _, p := range status.Ports {
		switch {
		case !ports.IsUmad(p.Name):
		case p.Agent:
			lids[p.Name] = p.LID
		case len(p.Degraded) > 0:
			d.excuse = fmt.Sprintf(" (%s: %s)", p.Name, strings.Join(p.Degraded, "; "))
		}
	}
	return lids, nil
}

// connect makes a call that lasts as long as both the daemon and ctx.
func (d *daemon) connect(ctx context.Context) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer time.AfterFunc(patience, cancel).Stop()
	if d.reports {
		d.gone, err = d.client.YieldReports(ctx, "")
	} else {
		d.gone, err = d.client.Alive(ctx)
	}
	if err != nil {
		cancel()
	}
	return err
}

// follow keeps the overlay pointing at a live SA.
func (d *daemon) follow(ctx context.Context, o *overlay) {
	for tick := time.Tick(pollPeriod); ; {
		select {
		case <-ctx.Done():
			return
		case <-d.gone:
			d.gone = nil
			o.point(nil)
		case <-tick:
			lids, _ := d.serving(ctx)
			o.point(lids) // fails only for a device that has gone
		}
	}
}
