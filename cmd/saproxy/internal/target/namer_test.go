package target

import (
	"context"
	"fmt"
	"testing"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port/sim"
	"github.com/saproxy/saproxy/proxy/sa"
)

func TestNamerSparesTheSA(t *testing.T) {
	fabric := sim.New(sim.Config{Nodes: 200})
	defer fabric.Close()
	client, err := sa.New(fabric.Port(0), sa.DefaultConfig())
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	asked := 0
	n := NewNamer(nil, map[string]sa.Lookup{"up": {SA: client}, "silent": {SA: sa.DoerFunc(func(context.Context, mad.Message) (mad.Message, error) {
		asked++
		return nil, sa.ErrTimeout
	})}})
	for i := range 200 {
		want := fmt.Sprintf("node%d HCA-1", i)
		if byGID, byLID := n.Name(t.Context(), "up", fabric.GID(i), 0), n.Name(t.Context(), "up", mad.GID{}, fabric.LID(i)); byGID != want || byLID != want {
			t.Fatalf("got %q and %q, want %q", byGID, byLID, want)
		}
		n.Name(t.Context(), "silent", fabric.GID(i), 0)
	}
	if sent := client.Stats().Sent; sent != singlesBeforeTable+1 || asked != 1 {
		t.Errorf("%d queries to the SA, and %d to the silent one", sent, asked)
	}
}
