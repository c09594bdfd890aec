// Package bench loads an SA, or a proxy in its place, with the queries of real clients.
// It checks every answer, and compares contenders by taking turns between them.
package bench

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
)

// Shape is the way in which one kind of client asks for a path.
type Shape struct {
	Name   string
	Client policy.Client
	Method mad.Method
	Mask   mad.Mask
}

// RDMACM is the shape of most connections, and the one that varies its ServiceID.
var RDMACM = Shape{"rdma_cm", policy.RDMACM, mad.Get, mad.MaskRDMACM}

// Shapes are those of the clients in common use.
var Shapes = func() []Shape {
	shapes := []Shape{RDMACM}
	for _, s := range policy.KernelShapes() {
		if s.Mask != RDMACM.Mask {
			shapes = append(shapes, Shape{s.Name, s.Client, mad.Get, s.Mask})
		}
	}
	return append(shapes,
		Shape{"libibmad", policy.MAD, mad.Get, mad.PathSGID | mad.PathDGID},
		Shape{"openib", policy.MAD, mad.Get, mad.PathSLID | mad.PathDLID},
		Shape{"saquery", policy.MAD, mad.GetTable, mad.PathSLID | mad.PathDLID})
}()

// ShapeNames lists the names of Shapes.
func ShapeNames() string {
	var names []string
	for _, s := range Shapes {
		names = append(names, s.Name)
	}
	return strings.Join(names, ", ")
}

// ParseShapes finds shapes by their names, in either case.
func ParseShapes(names []string) (shapes []Shape, err error) {
	for _, name := range names {
		i := slices.IndexFunc(Shapes, func(s Shape) bool { return strings.EqualFold(s.Name, strings.TrimSpace(name)) })
		if i < 0 {
			return nil, fmt.Errorf("unknown shape %q: use one of %s", name, ShapeNames())
		}
		shapes = append(shapes, Shapes[i])
	}
	return shapes, nil
}

// Peer is one end of a path.
type Peer struct {
	GID mad.GID
	LID mad.LID
}

// Request returns the query for a path in the default partition.
func (s Shape) Request(from, to Peer, service mad.ServiceID) mad.Message {
	var p mad.PathRecord
	if s.Mask.Has(mad.PathDGID) {
		p.SGID, p.DGID = from.GID, to.GID
	} else {
		p.SLID, p.DLID = from.LID, to.LID
	}
	if s.Mask.Has(mad.PathServiceID) {
		p.ServiceID = service
	}
	if s.Mask.Has(mad.PathNumbPath | mad.PathPKey) {
		p.NumbPath, p.PKey = 1, mad.DefaultPKey
	}
	p.Reversible = s.Mask.Has(mad.PathReversible)
	return mad.NewRequest(s.Method, mad.AttrPathRecord, s.Mask, p.Append(make([]byte, 0, mad.PathRecordSize)))
}

// Same reports whether a client could not tell two answers apart: they have the same
// method, attribute, status, mask and records.
func Same(got, want mad.Message) bool {
	return got.Check() == nil && want.Check() == nil &&
		got.Method() == want.Method() && got.Attr() == want.Attr() && got.Status() == want.Status() &&
		got.Mask() == want.Mask() && bytes.Equal(records(got), records(want))
}

// records returns the part of m that holds whole records.
func records(m mad.Message) []byte {
	size := 0
	for r := range m.Records() {
		size += len(r)
	}
	return m.Data()[:size]
}

// Describe tells of an answer in a line, for the report of a difference.
func Describe(m mad.Message) string {
	if err := m.Check(); err != nil {
		return err.Error()
	}
	if path, err := mad.ParsePathRecord(records(m)); err == nil && m.Attr() == mad.AttrPathRecord {
		return fmt.Sprintf("%d paths, the first %+v", len(records(m))/mad.PathRecordSize, path)
	}
	return fmt.Sprintf("status %v and %d bytes of %v", m.Status(), len(records(m)), m.Attr())
}
