package voucher

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

// firstPieceRetry doubles with each request for a piece that goes unanswered, up to documentTimeout.
const firstPieceRetry = 250 * time.Millisecond

// ErrGone means that the master no longer has a document. Its next voucher names the new one.
var ErrGone = errors.New("the master no longer has the document")

// Fetch gets a document of up to limit bytes, piece by piece, from the master that gave the last
// voucher. The digest must come from a voucher or a document, as nothing else proves the content.
// It goes on until ctx ends or the client is closed.
func (c *Client) Fetch(ctx context.Context, digest mad.Digest, limit int) ([]byte, error) {
	replies := c.line.pieces.listen(digest)
	defer c.line.pieces.stop(replies)
	var body []byte
	for {
		p, err := c.fetchPiece(ctx, mad.Piece{Digest: digest, Offset: uint32(len(body))}, replies)
		if err != nil {
			return nil, err
		}
		if uint64(p.Total) > uint64(limit) {
			return nil, fmt.Errorf("the master's document has %d bytes, and the limit is %d", p.Total, limit)
		}
		if body = append(body, p.Body...); len(body) == int(p.Total) {
			break
		}
	}
	if mad.DigestOf(body) != digest {
		c.line.forged.Add(1)
		return nil, errors.New("the document does not have the digest that the master signed")
	}
	return body, nil
}

// fetchPiece repeats a request until a piece with its offset comes, which is not empty.
func (c *Client) fetchPiece(ctx context.Context, wanted mad.Piece, replies <-chan pieceReply) (mad.Piece, error) {
	retry := time.NewTimer(0)
	defer retry.Stop()
	for wait := firstPieceRetry; ; {
		select {
		case <-ctx.Done():
			return mad.Piece{}, context.Cause(ctx)
		case <-c.done:
			return mad.Piece{}, port.ErrClosed
		case <-retry.C:
			c.mu.Lock()
			to := c.master
			c.mu.Unlock()
			// A request that cannot be sent is made again, like one that is lost.
			_ = c.line.send(wanted.Message(mad.Get), to, documentTimeout)
			retry.Reset(jitter(wait))
			wait = min(2*wait, documentTimeout)
		case r := <-replies:
			switch {
			case r.refused:
				return mad.Piece{}, ErrGone
			case r.Offset == wanted.Offset && len(r.Body) > 0:
				return r.Piece, nil
			}
		}
	}
}

// pieces takes each piece to the calls of Fetch that wait for its document.
type pieces struct {
	mu      sync.Mutex
	waiting map[chan pieceReply]mad.Digest
}

type pieceReply struct {
	mad.Piece
	refused bool
}

func (p *pieces) listen(digest mad.Digest) chan pieceReply {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.waiting == nil {
		p.waiting = map[chan pieceReply]mad.Digest{}
	}
	replies := make(chan pieceReply, maxReplies)
	p.waiting[replies] = digest
	return replies
}

func (p *pieces) stop(replies chan pieceReply) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.waiting, replies)
}

// deliver reports whether m is well formed. It keeps no part of m.
func (p *pieces) deliver(m mad.Message) bool {
	piece, err := mad.ParsePiece(bytes.Clone(m))
	if err != nil {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for replies, digest := range p.waiting {
		if digest == piece.Digest {
			select {
			case replies <- pieceReply{piece, m.Status() != mad.StatusOK}:
			default: // as good as lost
			}
		}
	}
	return true
}
