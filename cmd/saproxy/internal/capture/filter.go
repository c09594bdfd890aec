package capture

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/pcap"
	"github.com/saproxy/saproxy/policy"
)

// Side is one of a proxy's two sides. The empty one means both.
type Side string

// The sides.
const (
	ClientSide Side = "client"
	SASide     Side = "sa"
)

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Side) UnmarshalText(b []byte) error {
	if *s = Side(b); *s != ClientSide && *s != SASide {
		return fmt.Errorf("unknown side %q: use client or sa", b)
	}
	return nil
}

// Filter selects requests, and with them their responses. A request must match one
// entry of each list that is not empty.
type Filter struct {
	Sides   []Side          `json:"sides,omitempty"`
	Ports   []string        `json:"ports,omitempty"`
	Clients []policy.Client `json:"clients,omitempty"`
	Methods []mad.Method    `json:"methods,omitempty"`
	Attrs   []mad.Attr      `json:"attrs,omitempty"`
	LIDs    []mad.LID       `json:"lids,omitempty"` // of the sender or the receiver
	GIDs    []mad.GID       `json:"gids,omitempty"` // anywhere in the record
}

// Match judges a response by its Request, and by itself if it has none.
func (f *Filter) Match(r *pcap.Record) bool {
	if len(f.Sides)+len(f.Ports)+len(f.Clients)+len(f.Methods)+len(f.Attrs)+len(f.LIDs)+len(f.GIDs) == 0 {
		return true
	}
	if r.Request != nil {
		r = r.Request
	}
	side, m := ClientSide, r.Message
	if r.Upstream {
		side = SASide
	}
	return anyOf(f.Sides, func(s Side) bool { return s == side }) &&
		anyOf(f.Ports, func(p string) bool { return p == r.Port || strings.HasPrefix(r.Port, p+":") }) &&
		anyOf(f.Clients, func(c policy.Client) bool { return !r.Upstream && c == ClientOf(r) }) &&
		anyOf(f.Methods, func(v mad.Method) bool { return v == m.Method() || v.Response() == m.Method() }) &&
		anyOf(f.Attrs, func(a mad.Attr) bool { return a == m.Attr() }) &&
		anyOf(f.LIDs, func(l mad.LID) bool { return l == r.Src.LID || l == r.Dst.LID }) &&
		anyOf(f.GIDs, func(g mad.GID) bool { return bytes.Contains(m.Data(), g[:]) })
}

func anyOf[T any](list []T, matches func(T) bool) bool {
	return len(list) == 0 || slices.ContainsFunc(list, matches)
}

// maxFollowed bounds the matching requests whose responses a liveFilter awaits. Past
// it, they are forgotten and their responses left out.
const maxFollowed = 1 << 16

// liveFilter is a Filter for messages that no Reader has paired.
type liveFilter struct {
	Filter
	followed map[transaction]struct{}
}

type transaction struct {
	port      string
	upstream  bool
	requester pcap.Endpoint
	tid       mad.TID
}

func (f *liveFilter) pass(r *pcap.Record) bool {
	// On all else, a response is like its request.
	if len(f.Methods)+len(f.Attrs)+len(f.GIDs) == 0 {
		return f.Match(r)
	}
	if r.Message.Method().IsResponse() {
		t := transaction{r.Port, r.Upstream, r.Dst, r.Message.TID()}
		_, ok := f.followed[t]
		delete(f.followed, t)
		return ok
	}
	if !f.Match(r) {
		return false
	}
	if f.followed == nil || len(f.followed) == maxFollowed {
		f.followed = map[transaction]struct{}{}
	}
	f.followed[transaction{r.Port, r.Upstream, r.Src, r.Message.TID()}] = struct{}{}
	return true
}
