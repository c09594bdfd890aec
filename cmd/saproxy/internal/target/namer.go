package target

import (
	"context"
	"errors"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/names"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/sa"
)

// A Namer asks for single nodes, until there are so many that the table of all costs the SA
// less. Where the table was refused or cut, it goes on with single ones up to maxSingles.
const (
	singlesBeforeTable = 32
	maxSingles         = 256
)

// Namer finds the names of the ports that a command shows. A nil Namer finds none.
// Names are an aid: one that the SA does not give is left out, and fails nothing.
type Namer struct{ fabrics map[string]*fabric }

// A fabric is what one local port sees.
type fabric struct {
	lookup    sa.Lookup
	directory *names.Directory
	asked     map[string]bool // by target
	silent    bool
}

// NewNamer returns a namer that prefers the names in m, and asks through the local ports' lookups.
func NewNamer(m names.Map, lookups map[string]sa.Lookup) *Namer {
	n := &Namer{map[string]*fabric{}}
	for port, l := range lookups {
		n.fabrics[port] = &fabric{lookup: l, directory: names.NewDirectory(m), asked: map[string]bool{}}
	}
	return n
}

// LearnAll fetches every node's name now. The SA no longer knows a port that has left.
func (n *Namer) LearnAll(ctx context.Context) {
	if n != nil {
		for _, f := range n.fabrics {
			f.learn(ctx, sa.Target{})
		}
	}
}

// Arrived tells that the SA now knows a port, which it may not have when it was last asked.
func (n *Namer) Arrived(port string, gid mad.GID) {
	if n != nil && n.fabrics[port] != nil {
		delete(n.fabrics[port].asked, sa.ByGID(gid).String())
		n.fabrics[port].silent = false
	}
}

// Name returns the name of the port with this GID, or if that is zero this LID, as the local port sees it.
func (n *Namer) Name(ctx context.Context, port string, gid mad.GID, lid mad.LID) string {
	if n == nil || n.fabrics[port] == nil || gid.IsMulticast() {
		return ""
	}
	f := n.fabrics[port]
	t, name := sa.ByGID(gid), func() string { return f.directory.GID(gid) }
	if gid == (mad.GID{}) {
		if !lid.IsUnicast() {
			return ""
		}
		t, name = sa.ByLID(lid), func() string { return f.directory.LID(lid) }
	}
	if name() == "" && len(f.asked) >= singlesBeforeTable {
		f.learn(ctx, sa.Target{})
	}
	if name() == "" && len(f.asked) < maxSingles {
		f.learn(ctx, t)
	}
	return name()
}

// learn asks for each target once, and asks a silent SA no more.
func (f *fabric) learn(ctx context.Context, t sa.Target) {
	if f.silent || f.asked[t.String()] {
		return
	}
	f.asked[t.String()] = true
	f.silent = errors.Is(f.directory.Learn(ctx, f.lookup, t), sa.ErrTimeout)
}
