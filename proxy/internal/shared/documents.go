package shared

import (
	"context"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/singleflight"

	"github.com/saproxy/saproxy/mad"
)

const (
	// maxDocuments holds the list of ports, and the two documents of each table that a store holds.
	maxDocuments = 40
	// documentTimeout allows for the longest document at the rate that a master gives one port.
	documentTimeout = 45 * time.Second
)

// documents fetches the master's documents, and keeps the latest as they came. A digest names
// its content, so they never go stale. It needs no lock.
type documents struct {
	ctx      context.Context
	held     *lru.Cache[mad.Digest, []byte]
	fetching singleflight.Group
}

func newDocuments(ctx context.Context) *documents {
	held, _ := lru.New[mad.Digest, []byte](maxDocuments) // the size is positive
	return &documents{ctx: ctx, held: held}
}

// get returns a document for each digest. It fetches all that it lacks at once.
func (d *documents) get(m Master, digests ...mad.Digest) ([][]byte, error) {
	bodies := make([][]byte, len(digests))
	var g errgroup.Group
	for i, digest := range digests {
		var ok bool
		if bodies[i], ok = d.held.Get(digest); ok {
			continue
		}
		g.Go(func() error {
			body, err, _ := d.fetching.Do(string(digest[:]), func() (any, error) { return d.fetch(m, digest) })
			bodies[i] = body.([]byte)
			return err
		})
	}
	return bodies, g.Wait()
}

func (d *documents) fetch(m Master, digest mad.Digest) ([]byte, error) {
	ctx, cancel := context.WithTimeout(d.ctx, documentTimeout)
	defer cancel()
	body, err := m.Fetch(ctx, digest, mad.MaxShared)
	if err == nil {
		d.held.Add(digest, body)
	}
	return body, err
}
