package proxy_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

func TestPathsFromAnotherPortEndWithIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := sim.New(sim.Config{Nodes: 32})
		defer f.Close()
		e, err := proxy.New(f.Port(0), proxy.DefaultConfig())
		if err != nil {
			t.Fatal(err)
		}
		defer e.Close()
		askAll := func(want mad.Status) {
			for to := range f.Nodes() {
				p := mad.PathRecord{SGID: f.GID(1), DGID: f.GID(to)}
				req := mad.NewRequest(mad.Get, mad.AttrPathRecord, mad.PathSGID|mad.PathDGID, p.Append(nil))
				if got, err := e.Ask(t.Context(), policy.MAD, req); err != nil || got.Status() != want {
					t.Fatalf("the path from node 1 to %d does not have status %v (error: %v)", to, want, err)
				}
			}
		}
		askAll(mad.StatusOK) // enough to be worth a table
		f.Down(1)
		time.Sleep(100 * time.Millisecond)
		askAll(mad.StatusNoRecords)
	})
}
