package daemon

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/ports"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy"
)

// allTables stands for a table's name where a whole port is skipped.
const allTables = "all"

// ipTables are those whose clients need an IP address.
var ipTables = []string{"ipoib", "rdma_cm", "rdma_cm6"}

func (d *daemon) preload(ctx context.Context, req control.Preload, out control.Sender[control.Preloaded]) error {
	if err := req.Check(); err != nil {
		return err
	}
	slots, err := d.served(req.Port)
	if err == nil {
		slots, err = active(slots)
	}
	if err != nil {
		return err
	}
	var sending sync.Mutex
	send := func(s slot, p proxy.Preloaded) {
		sending.Lock()
		defer sending.Unlock()
		out.Send(control.Preloaded{Port: s.name, Preloaded: p}) // a failure ends ctx
	}
	loads, err := d.planPreload(req, slots, send)
	if err != nil {
		return err
	}
	var loading sync.WaitGroup
	errs := make([]error, len(loads))
	for i, l := range loads {
		opts := proxy.PreloadOptions{Only: l.only, PKey: req.PKey, IfNeeded: req.IfNeeded}
		if req.Job != nil {
			opts.Admit = takeTurns(ctx, *req.Job, len(loads))
		}
		loading.Go(func() { errs[i] = l.engine.PreloadWith(ctx, opts, func(p proxy.Preloaded) { send(l.slot, p) }) })
	}
	loading.Wait()

	// A partition may be of one fabric only. That no port is in it is a mistake.
	if slices.ContainsFunc(errs, func(err error) bool { return !errors.Is(err, proxy.ErrNotMember) }) {
		for i, l := range loads {
			if errors.Is(errs[i], proxy.ErrNotMember) {
				errs[i] = nil
				send(l.slot, proxy.Preloaded{Table: allTables, Skipped: fmt.Sprintf("the port is not in partition %v", req.PKey)})
			}
		}
	}
	return errors.Join(errs...)
}

// load is a port, and the tables that it is to fetch: with none, the usual ones.
type load struct {
	slot
	only []string
}

// planPreload leaves out what is not needed for want of an IP address. Such a port keeps only
// the tables that are asked for by name and need none.
func (d *daemon) planPreload(req control.Preload, slots []slot, skipped func(slot, proxy.Preloaded)) (loads []load, err error) {
	var addressed []mad.GUID
	if req.IfNeeded {
		if addressed, err = d.machine.ipoibPorts(); err != nil {
			return nil, fmt.Errorf("look for IPoIB addresses: %w", err)
		}
	}
	withoutIP := slices.DeleteFunc(slices.Clone(req.Only), func(table string) bool { return slices.Contains(ipTables, table) })
	for _, s := range slots {
		switch {
		case !req.IfNeeded, !ports.IsUmad(s.spec), slices.Contains(addressed, s.engine.Status().GID.GUID()): // the kernel knows no simulated port
			loads = append(loads, load{s, req.Only})
		case len(withoutIP) > 0:
			loads = append(loads, load{s, withoutIP})
		default:
			skipped(s, proxy.Preloaded{Table: allTables, Skipped: "the port has no IPoIB address, and so no rdma_cm"})
		}
	}
	return loads, nil
}

// takeTurns admits a table only if a job whose nodes all connect to each other would have it
// fetched anyway. It then waits for a random turn, so that the job's tables leave the SA half idle.
func takeTurns(ctx context.Context, job control.Job, portsPerNode int) func(proxy.TableCost) string {
	last := time.Now().Add(job.MaxWait)
	return func(cost proxy.TableCost) string {
		if job.Nodes <= cost.Lookups {
			return fmt.Sprintf("it is worth the SA's time only for a job of over %d nodes", cost.Lookups)
		}
		turn := rand.N(2*cost.Time*time.Duration(job.Nodes*portsPerNode) + 1)
		if turn > time.Until(last) {
			return "this node's turn would come too late, so the table comes on demand"
		}
		select {
		case <-ctx.Done(): // as on all nodes at once, when the job is cancelled
			return "the command has ended"
		case <-time.After(turn):
			return ""
		}
	}
}
