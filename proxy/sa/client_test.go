package sa

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

func withClient(t *testing.T, fabric sim.Config, cfg Config, test func(*testing.T, *sim.Fabric, *Client)) {
	synctest.Test(t, func(t *testing.T) {
		f := sim.New(fabric)
		defer f.Close()
		c, err := New(f.Port(0), cfg)
		if err != nil {
			t.Fatal(err)
		}
		defer c.Close()
		test(t, f, c)
	})
}

func pathTo(f *sim.Fabric, node int) mad.Message {
	p := mad.PathRecord{SGID: f.GID(0), DGID: f.GID(node)}
	return mad.NewRequest(mad.Get, mad.AttrPathRecord, mad.PathSGID|mad.PathDGID, p.Append(nil))
}

func TestEqualQueriesShareOneEvenIfTheFirstGivesUp(t *testing.T) {
	withClient(t, sim.Config{TransactionCost: 100 * time.Millisecond}, DefaultConfig(), func(t *testing.T, f *sim.Fabric, c *Client) {
		var wg sync.WaitGroup
		for i := range 50 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Duration(1+i*1000)*time.Millisecond)
			defer cancel()
			wg.Go(func() {
				req := pathTo(f, 1)
				req.SetTID(mad.TID(i))
				if resp, err := c.Do(ctx, req); (err != nil) != (i == 0) || i > 0 && resp.Status() != mad.StatusOK {
					t.Errorf("caller %d: %v", i, err)
				}
			})
			synctest.Wait()
		}
		wg.Wait()
		if s := c.Stats(); f.Stats().Transactions() != 1 || s.Coalesced != 49 || s.Records != 1 || s.Latency.Buckets[100*time.Millisecond] != 1 {
			t.Errorf("stats: %+v", s)
		}
	})
}

func TestTheWindowAndTheQueueAreBoundedAndLanesTakeTurns(t *testing.T) {
	cfg := Config{Timeout: time.Second, Window: 4, Queue: 10}
	withClient(t, sim.Config{TransactionCost: time.Millisecond}, cfg, func(t *testing.T, f *sim.Fabric, c *Client) {
		order, shed := make(chan Lane, 100), 0
		start := func(lane Lane) {
			_, err := c.Start(pathTo(f, 1), Options{Alone: true, Lane: lane}, func(Reply, error) { order <- lane })
			if errors.Is(err, ErrOverload) {
				shed++
			}
		}
		for range 20 {
			start(0)
		}
		start(1)
		start(1)
		if s := c.Stats(); shed != 7 || s.InFlight != 4 || s.Queued != 11 {
			t.Errorf("%d shed; %+v", shed, s)
		}
		others := 0
		for range 6 {
			others += int(<-order)
		}
		if others != 2 {
			t.Errorf("%d of the first 6 answers were for the second lane, want both of its 2", others)
		}
	})
}

func TestRetries(t *testing.T) {
	for _, c := range []struct {
		name         string
		cost         time.Duration
		faults       sim.Faults
		heals        time.Duration
		status       mad.Status
		err          error
		transactions uint64
	}{
		{name: "silent at first", faults: sim.Faults{Silent: true}, heals: time.Millisecond, transactions: 2},
		{name: "silent", faults: sim.Faults{Silent: true}, heals: time.Minute, err: ErrTimeout, transactions: 3},
		{name: "busy at first", faults: sim.Faults{Busy: true}, heals: time.Millisecond, transactions: 2},
		{name: "busy", faults: sim.Faults{Busy: true}, heals: time.Minute, status: mad.StatusBusy, transactions: 3},
		{name: "slower than a try", cost: 3600 * time.Millisecond, transactions: 3},
	} {
		withClient(t, sim.Config{TransactionCost: c.cost}, DefaultConfig(), func(t *testing.T, f *sim.Fabric, client *Client) {
			f.SetFaults(c.faults)
			defer time.AfterFunc(c.heals, func() { f.SetFaults(sim.Faults{}) }).Stop()
			resp, err := client.Do(t.Context(), pathTo(f, 1))
			if !errors.Is(err, c.err) || err == nil && resp.Status() != c.status || f.Stats().Transactions() != c.transactions {
				t.Errorf("%s: %x, %v after %d transactions", c.name, resp, err, f.Stats().Transactions())
			}
			if len(client.tries) != 0 || len(client.shared) != 0 || client.inFlight != 0 {
				t.Errorf("%s: state is left behind", c.name)
			}
		})
	}
}

func TestTheClientFollowsANewSM(t *testing.T) {
	withClient(t, sim.Config{}, DefaultConfig(), func(t *testing.T, f *sim.Fabric, c *Client) {
		f.Failover()
		if _, err := c.Do(t.Context(), pathTo(f, 1)); err != nil {
			t.Error(err)
		}
		c.SetSA(port.Addr{})
		if _, err := c.Do(t.Context(), pathTo(f, 1)); !errors.Is(err, ErrNoSA) {
			t.Errorf("with no SA: %v", err)
		}
	})
}

func TestCloseFailsWhatIsUnderWay(t *testing.T) {
	withClient(t, sim.Config{}, Config{Timeout: time.Hour, Window: 1, Queue: 1}, func(t *testing.T, f *sim.Fabric, c *Client) {
		f.SetFaults(sim.Faults{Silent: true})
		time.AfterFunc(time.Second, func() { c.Close() })
		var wg sync.WaitGroup
		for node := range 2 {
			wg.Go(func() {
				if _, err := c.Do(t.Context(), pathTo(f, node)); !errors.Is(err, port.ErrClosed) {
					t.Errorf("got %v", err)
				}
			})
		}
		wg.Wait()
	})
}
