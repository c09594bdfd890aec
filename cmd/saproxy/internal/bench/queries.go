package bench

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/sa"
)

const (
	// maxPeers bounds the destinations of one benchmark.
	maxPeers = 49_151
	// maxLIDGap is how many unused LIDs in a row end the search for peers.
	maxLIDGap = 1024
	// servicesPerPeer stands for the ranks of a node, each with a port number of its own.
	servicesPerPeer = 4
	firstPortNumber = 20_000
)

// Query is a request, and the answer that it must get.
type Query struct {
	Request, Want mad.Message
}

// findPeers returns up to most ports that self has a path to. It asks LID by LID, which
// also works with an SA that refuses or cuts tables.
func findPeers(ctx context.Context, client *sa.Client, self Peer, most int) ([]Peer, error) {
	byLID := Shape{Method: mad.Get, Mask: mad.PathSLID | mad.PathDLID}
	var peers []Peer
	seen := map[mad.GID]bool{self.GID: true}
	last := self.LID
	for lid := mad.LID(1); lid.IsUnicast() && lid <= last+maxLIDGap && len(peers) < most; lid++ {
		resp, err := client.Do(ctx, byLID.Request(self, Peer{LID: lid}, 0))
		if err != nil {
			return nil, fmt.Errorf("ask the SA for the path to LID %d: %w", lid, err)
		}
		if path, err := mad.ParsePathRecord(records(resp)); err == nil {
			if last = max(last, lid); !seen[path.DGID] {
				seen[path.DGID] = true
				peers = append(peers, Peer{path.DGID, lid})
			}
		}
	}
	if len(peers) == 0 {
		return nil, errors.New("the SA has no path from this port to any other")
	}
	return peers, nil
}

// makeQueries makes each shape's requests for each peer, in a fixed random order, and takes
// the SA's answers as the right ones.
func makeQueries(ctx context.Context, client *sa.Client, self Peer, peers []Peer, shapes []Shape) ([]Query, error) {
	var queries []Query
	for _, shape := range shapes {
		services := 1
		if shape.Mask.Has(mad.PathServiceID) {
			services = servicesPerPeer
		}
		for i := range services * len(peers) {
			peer := peers[i/services]
			req := shape.Request(self, peer, mad.TCPService(uint16(firstPortNumber+i)))
			want, err := client.Do(ctx, req)
			if err != nil && !errors.Is(err, sa.ErrCut) {
				return nil, fmt.Errorf("ask the SA for the path to %v as %s does: %w", peer.GID, shape.Name, err)
			}
			queries = append(queries, Query{req, want})
		}
	}
	rand.New(rand.NewPCG(1, 0)).Shuffle(len(queries), func(i, j int) { queries[i], queries[j] = queries[j], queries[i] })
	return queries, nil
}
