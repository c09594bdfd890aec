package policy

import (
	"encoding/binary"
	"fmt"
	"math/bits"

	"github.com/saproxy/saproxy/mad"
)

// A field is something about a query that a rule can test.
type field uint8

const (
	fieldClient field = iota
	fieldPort
	fieldHost
	fieldAttr
	fieldMethod
	fieldPKey
	fieldServiceID
	fieldQoSClass
	fieldTClass
	fieldSGID
	fieldDGID
	fieldDGUID
	fieldCount
)

// fieldNames are the keys of a rule's match in the configuration file.
var fieldNames = []string{"client", "port", "host", "attribute", "method", "pkey", "service_id", "qos_class", "tclass", "sgid", "dgid", "dguid"}

func (f field) String() string { return name(fieldNames, f) }

// A value is wide enough for any field but the port and the host.
type value struct{ high, low uint64 }

func (v value) less(w value) bool { return v.high < w.high || v.high == w.high && v.low < w.low }

func gidValue(g mad.GID) value { return value{g.Prefix(), uint64(g.GUID())} }

// A span holds the values from first to last.
type span struct{ first, last value }

// A place says where a record keeps a field, and which mask bits make it count.
type place struct {
	mask         mad.Mask
	offset, size int
}

var (
	pathPlaces = [fieldCount]place{
		fieldServiceID: {mad.PathServiceID, 0, 8},
		fieldDGID:      {mad.PathDGID, 8, 16},
		fieldDGUID:     {mad.PathDGID, 16, 8},
		fieldSGID:      {mad.PathSGID, 24, 16},
		fieldTClass:    {mad.PathTClass, 48, 1},
		fieldPKey:      {mad.PathPKey, 50, 2},
		fieldQoSClass:  {mad.PathQoSClass, 52, 2},
	}
	servicePlaces = [fieldCount]place{
		fieldServiceID: {mad.ServiceServiceID, 0, 8},
		fieldPKey:      {mad.ServicePKey, 24, 2},
	}
)

// in returns f's place in the attribute a. Its size is 0 if there is none.
func (f field) in(a mad.Attr) place {
	switch a {
	case mad.AttrPathRecord:
		return pathPlaces[f]
	case mad.AttrServiceRecord:
		return servicePlaces[f]
	}
	return place{}
}

// read returns f's value in q, if q sets it.
func (f field) read(q *Query) (value, bool) {
	m := q.Request
	switch f {
	case fieldClient:
		return value{low: uint64(q.Client)}, true
	case fieldAttr:
		return value{low: uint64(m.Attr())}, true
	case fieldMethod:
		return value{low: uint64(m.Method())}, true
	}
	p := f.in(m.Attr())
	if p.size == 0 || !m.Mask().Has(p.mask) || len(m.Data()) < p.offset+p.size {
		return value{}, false
	}
	b := m.Data()[p.offset:]
	switch f {
	case fieldTClass:
		return value{low: uint64(b[0])}, true
	case fieldPKey:
		return value{low: uint64(mad.PKey(binary.BigEndian.Uint16(b)).Partition())}, true
	case fieldQoSClass:
		return value{low: uint64(binary.BigEndian.Uint16(b) >> 4)}, true
	case fieldSGID, fieldDGID:
		return gidValue(mad.GID(b)), true
	}
	return value{low: binary.BigEndian.Uint64(b)}, true
}

func (f field) format(v value) string {
	switch f {
	case fieldClient:
		return Client(v.low).String()
	case fieldAttr:
		return mad.Attr(v.low).String()
	case fieldMethod:
		return mad.Method(v.low).String()
	case fieldPKey:
		return fmt.Sprintf("%v/%v", mad.PKey(v.low), mad.PKey(v.low|0x8000))
	case fieldServiceID:
		return fmt.Sprintf("%#x", v.low)
	case fieldSGID, fieldDGID:
		return mad.NewGID(v.high, mad.GUID(v.low)).String()
	case fieldDGUID:
		return mad.GUID(v.low).String()
	}
	return fmt.Sprint(v.low)
}

func (f field) formatSpan(s span) string {
	switch {
	case s.first == s.last:
		return f.format(s.first)
	case f == fieldSGID || f == fieldDGID:
		free := bits.OnesCount64(s.first.high^s.last.high) + bits.OnesCount64(s.first.low^s.last.low)
		return fmt.Sprintf("%s/%d", f.format(s.first), 128-free)
	}
	return f.format(s.first) + "-" + f.format(s.last)
}
