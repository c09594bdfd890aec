package ports

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

// countedPort has the number of its readings for a LID.
type countedPort struct {
	port.Port
	readings atomic.Uint32
}

func (p *countedPort) Info() (port.Info, error) {
	return port.Info{LID: mad.LID(p.readings.Add(1))}, nil
}

func TestReadingsAreSharedOnlyWhilePolling(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := NewPoller(new(countedPort))
		want := func(lid mad.LID) {
			t.Helper()
			synctest.Wait()
			if info, _ := p.Info(); info.LID != lid {
				t.Errorf("got reading %d, want %d", info.LID, lid)
			}
		}
		want(1)
		want(2)
		ctx, stop := context.WithCancel(t.Context())
		go p.Poll(ctx, func() {})
		time.Sleep(3 * PollPeriod)
		want(5)
		want(5)
		stop()
		want(6)
	})
}
