package storage_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/storage/storagetest"
)

// Changes overtake the SA's answers and each other at random. Two seconds after the last one,
// the replica must list just the ports that are up and manage devices, with no rescan to help it.
func TestRandomChangesAreFollowed(t *testing.T) {
	const nodes, histories = 6, 150
	for seed := range uint64(histories) {
		withReplica(t, nodes, func(t *testing.T, f *fixture) {
			random := rand.New(rand.NewPCG(seed, 0))
			f.Latency = time.Duration(random.IntN(20)) * time.Millisecond
			var down, target [nodes]bool
			for node := 1; node < nodes; node++ {
				f.Serve(node, 1, storagetest.Target{Services: []int{1}, Delay: time.Duration(random.IntN(30)) * time.Millisecond})
			}
			f.listing()
			byMaster := seed%3 == 0

			for round := range 4 {
				for range 1 + random.IntN(10) {
					time.Sleep(time.Duration(random.IntN(60)) * time.Millisecond)
					node := 1 + random.IntN(nodes-1)
					former := f.LID(node)
					var notify func()
					switch choice := random.IntN(8); {
					case choice == 0:
						f.replica.EverythingChanged()
						go f.replica.Units(t.Context(), rescan)
						continue
					case down[node]:
						f.UpWithNewLID(node)
						down[node], notify = false, func() { f.trap(mad.TrapPortUp, node) }
					case choice < 3:
						f.Down(node)
						down[node], notify = true, func() { f.trap(mad.TrapPortDown, node) }
					default:
						var now mad.PortCapabilities
						if target[node] = !target[node]; target[node] {
							now = mad.PortManagesDevices
						}
						if !byMaster { // the trap comes first
							f.trap144(node, now)
							time.Sleep(time.Duration(random.IntN(100)) * time.Millisecond)
						}
						f.List(node, target[node])
					}
					if byMaster {
						f.replica.LIDsChanged(only(former), only(f.LID(node)))
					} else if notify != nil {
						notify()
					}
				}
				time.Sleep(2 * time.Second)
				var got, want []string
				for _, u := range f.listing().Units {
					got = append(got, fmt.Sprint(u.GID, " ", u.LID, " ", u.State))
				}
				for node := range nodes {
					if target[node] && !down[node] {
						want = append(want, fmt.Sprint(f.GID(node), " ", f.LID(node), " ok"))
					}
				}
				if !slices.Equal(got, want) {
					t.Fatalf("seed %d, round %d: %q, want %q", seed, round, got, want)
				}
			}
			f.replica.Close()
			time.Sleep(time.Second) // for the answers on their way
		})
	}
}
