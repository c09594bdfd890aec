package daemon

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/mad"
)

func TestAllRanksShareOneLookAtThePorts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var looks, lid atomic.Int32
		r := &redirector{look: func() []control.Redirect {
			looks.Add(1)
			return []control.Redirect{{Port: "a:1", LID: mad.LID(lid.Load())}}
		}}
		var b *bulletin
		for range 1000 {
			b = r.join()
		}
		began := time.Now()
		expect := func(at time.Duration, want mad.LID) {
			t.Helper()
			<-b.ready
			if got := time.Since(began); got != at || b.redirects[0].LID != want {
				t.Errorf("a bulletin after %v has %+v, want LID %d after %v", got, b.redirects, want, at)
			}
			b = b.next
		}
		expect(0, 0)
		expect(control.RedirectsBeat, 0)
		lid.Store(9)
		expect(control.RedirectsBeat+redirectPeriod, 9)
		for range 1000 {
			r.leave()
		}
		time.Sleep(time.Hour)
		if n := looks.Load(); n != 4 {
			t.Errorf("the ports were looked at %d times in 3 s with callers and an hour without", n)
		}
	})
}
