package capture

import (
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/pcap"
)

// maxFollowed is how many matching requests a liveFilter remembers at least, and half of
// the most. What follows an older one is left out.
const maxFollowed = 1 << 16

// liveFilter is a Filter for messages or single packets that no Reader has paired.
type liveFilter struct {
	Filter
	followed, earlier map[transaction]struct{}
}

type transaction struct {
	port     string
	upstream bool
	lid      mad.LID // the requester's
	qp       mad.QPN
	tid      mad.TID
}

// transactionOf also holds for an RMPP ACK, whose method has the opposite response bit of its transfer's.
func transactionOf(r *pcap.Record) transaction {
	requester := &r.Src
	if r.Message.Method().IsResponse() {
		requester = &r.Dst
	}
	return transaction{r.Port, r.Upstream, requester.LID, requester.QP, r.Message.TID()}
}

func (f *liveFilter) pass(r *pcap.Record) bool {
	// On all else, a response is like its request.
	if len(f.Clients)+len(f.Methods)+len(f.Attrs)+len(f.GIDs)+len(f.DLIDs) == 0 {
		return f.Match(r)
	}
	t, m := transactionOf(r), r.Message
	if m.Method().IsResponse() || isContinuation(m) {
		_, followed := f.followed[t]
		_, earlier := f.earlier[t]
		// The answer that first shows a destination's LID is kept, though its request has gone by.
		return f.learn(m) && f.Match(r) || followed || earlier
	}
	if !f.Match(r) {
		delete(f.followed, t)
		delete(f.earlier, t)
		return false
	}
	if f.followed == nil || len(f.followed) == maxFollowed {
		f.followed, f.earlier = map[transaction]struct{}{}, f.followed
	}
	f.followed[t] = struct{}{}
	return true
}
