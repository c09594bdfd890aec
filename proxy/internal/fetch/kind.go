package fetch

import (
	"errors"
	"fmt"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/internal/replica"
	"github.com/saproxy/saproxy/proxy/internal/store"
	"github.com/saproxy/saproxy/proxy/sa"
)

// Spec names a table, and says how to ask for it.
type Spec struct {
	ID     store.TableID
	Asked  cache.Class // what to ask the SA, where the shape leaves it out
	Client policy.Client
}

// kind is how one kind of table is asked for and read.
type kind interface {
	request() mad.Message
	// read fills t from a whole and successful response. It needs no lock.
	read(t *store.Table, resp mad.Message) error
}

func (s Spec) kind() kind {
	if s.ID.Attr != mad.AttrPathRecord {
		return directoryKind(s.ID.Attr)
	}
	asked := s.ID.Shape.Table()
	asked.SetClass(s.Asked)
	return pathsKind(asked)
}

// build returns the table in the SA's reply. It needs no lock.
func (s Spec) build(r sa.Reply, stamp cache.Stamp) (*store.Table, error) {
	switch status := r.Message.Status(); {
	case r.Cut:
		return nil, sa.ErrCut
	case status != mad.StatusOK:
		return nil, fmt.Errorf("the SA refused it: %v", status)
	}
	t := &store.Table{ID: s.ID, Asked: s.Asked, Stamp: stamp, Client: s.Client}
	return t, s.kind().read(t, r.Message)
}

// pathsKind is the paths of one shape to all destinations.
type pathsKind cache.Key

func (k pathsKind) request() mad.Message { return (*cache.Key)(&k).Request() }

func (k pathsKind) read(t *store.Table, resp mad.Message) (err error) {
	asked := cache.Key(k)
	a, exact := cache.NewAnswer(&asked, resp)
	if !exact || !a.Keepable(&asked) {
		return errors.New("its records are not whole, or not those asked for")
	}
	t.Paths, err = replica.NewPaths(&t.ID.Shape, &a)
	return err
}

// directoryKind is all records of an attribute.
type directoryKind mad.Attr

func (k directoryKind) request() mad.Message {
	return mad.NewRequest(mad.GetTable, mad.Attr(k), 0, nil)
}

func (directoryKind) read(t *store.Table, resp mad.Message) (err error) {
	t.Directory, err = replica.NewDirectory(resp)
	return err
}
