// Package replica holds whole tables of the SA compactly, and finds in them the answers
// that are certain to be the SA's own. It never works a record out, and absence from a
// table proves nothing. A table does not change once built.
package replica

import (
	"cmp"
	"encoding/binary"
	"errors"
	"math"
	"slices"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/cache"
)

// Record is a PathRecord on the wire.
type Record = [mad.PathRecordSize]byte

// Where a record has its fields.
const (
	guidAt     = 16
	dlidAt     = 40
	hopLimitAt = 47
)

// Paths is the table of one shape: what a Get returns, for each destination.
//
// Most paths from one port differ only in the destination's GUID and LID, so a path is
// those two and the number of a template: 12 bytes.
type Paths struct {
	byLID     bool
	form      cache.Form
	guids     []mad.GUID // these three are sorted by what the shape looks up
	lids      []mad.LID
	kinds     []uint16
	templates []Record
}

// Row is a destination, and the number of the record that its path equals in all else.
type Row struct {
	GUID     mad.GUID
	LID      mad.LID
	Template uint16
}

// NewPaths builds the table of shape from the SA's answer to shape.Table().
func NewPaths(shape *cache.Shape, a *cache.Answer) (*Paths, error) {
	t := &Paths{byLID: shape.ByLID(), form: a.Form}
	rows := make([]Row, 0, a.Len())
	kinds := map[Record]uint16{}
	for i := range a.Len() {
		p := a.Path(i)
		template := Record(a.Data[i*mad.PathRecordSize:])
		setDestination(&template, 0, 0)
		kind, ok := kinds[template]
		if !ok {
			if len(kinds) > math.MaxUint16 {
				return nil, errors.New("its paths are of too many kinds")
			}
			kind = uint16(len(kinds))
			kinds[template] = kind
			t.templates = append(t.templates, template)
		}
		// A lesser path stands in where the best one failed. Asked for by its LID,
		// it would be the best, and say so.
		if !t.byLID || p.Preference == 0 {
			rows = append(rows, Row{p.DGID.GUID(), p.DLID, kind})
		}
	}
	t.setRows(rows)
	return t, nil
}

// FromTemplates builds a table by GID whose rows take their paths from the records of an answer.
// It reorders the rows.
func FromTemplates(templates *cache.Answer, rows []Row) *Paths {
	t := &Paths{form: templates.Form, templates: make([]Record, templates.Len())}
	for i := range t.templates {
		t.templates[i] = Record(templates.Data[i*mad.PathRecordSize:])
	}
	t.setRows(rows)
	return t
}

func (t *Paths) setRows(rows []Row) {
	// Where a destination has several records, as through alias GUIDs, a Get gives the first.
	order := func(a, b Row) int {
		if t.byLID {
			return cmp.Compare(a.LID, b.LID)
		}
		return cmp.Compare(a.GUID, b.GUID)
	}
	slices.SortStableFunc(rows, order)
	rows = slices.CompactFunc(rows, func(a, b Row) bool { return order(a, b) == 0 })
	// Such a path must not last as long as the table, so it is left to a Get.
	rows = slices.DeleteFunc(rows, func(r Row) bool { return cache.MayMoveUnseen(t.templates[r.Template][hopLimitAt]) })
	t.guids, t.lids, t.kinds = make([]mad.GUID, len(rows)), make([]mad.LID, len(rows)), make([]uint16, len(rows))
	for i, r := range rows {
		t.guids[i], t.lids[i], t.kinds[i] = r.GUID, r.LID, r.Template
	}
}

func setDestination(r *Record, guid mad.GUID, lid mad.LID) {
	binary.BigEndian.PutUint64(r[guidAt:], uint64(guid))
	binary.BigEndian.PutUint16(r[dlidAt:], uint16(lid))
}

// Len returns the number of destinations.
func (t *Paths) Len() int { return len(t.guids) }

// Bytes returns the memory that the table takes.
func (t *Paths) Bytes() int { return 12*t.Len() + mad.PathRecordSize*cap(t.templates) }

// Find returns the row that answers k, a query of the table's shape.
func (t *Paths) Find(k *cache.Key) (row int, ok bool) {
	if t.byLID {
		return slices.BinarySearch(t.lids, k.DLID())
	}
	dgid := k.DGID()
	row, ok = slices.BinarySearch(t.guids, dgid.GUID())
	// Under another prefix the same GUID may be a port behind a router.
	return row, ok && [8]byte(t.templates[t.kinds[row]][8:]) == [8]byte(dgid[:])
}

// LIDOf returns the LID of a port in the table, or 0.
func (t *Paths) LIDOf(guid mad.GUID) mad.LID {
	row, ok := slices.BinarySearch(t.guids, guid)
	if t.byLID {
		row = slices.Index(t.guids, guid)
		ok = row >= 0
	}
	if !ok {
		return 0
	}
	return t.lids[row]
}

// Port returns the port that a row leads to.
func (t *Paths) Port(row int) (mad.GUID, mad.LID) { return t.guids[row], t.lids[row] }

// Destination returns the GID and the LID that a row leads to.
func (t *Paths) Destination(row int) (mad.GID, mad.LID) {
	return mad.NewGID(binary.BigEndian.Uint64(t.templates[t.kinds[row]][8:]), t.guids[row]), t.lids[row]
}

// Answer returns a row as the answer to a Get, with its data in buf.
func (t *Paths) Answer(row int, buf *Record) cache.Answer {
	*buf = t.templates[t.kinds[row]]
	setDestination(buf, t.guids[row], t.lids[row])
	return cache.Answer{Form: t.form, Data: buf[:]}
}
