package replica

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/saproxy/saproxy/mad"
)

// field is a component that a directory can be searched by.
type field struct {
	mask     mad.Mask
	at, size int
	text     bool // compared up to its first NUL
	unique   bool // no other port can come to have the same value
}

func (f field) of(record []byte) []byte {
	value := record[f.at:][:f.size]
	if f.text {
		value, _, _ = bytes.Cut(value, []byte{0})
	}
	return value
}

// schema describes an attribute's records.
type schema struct {
	guidAt  int  // the port that a record belongs to
	hasLID  bool // at the start
	leaseAt int  // 0 if records have no lease
	fields  []field
}

var schemas = map[mad.Attr]schema{
	mad.AttrNodeRecord: {guidAt: 24, hasLID: true, fields: []field{
		{mask: mad.NodeLID, at: 0, size: 2, unique: true},
		{mask: mad.NodePortGUID, at: 24, size: 8, unique: true},
		{mask: mad.NodeNodeGUID, at: 16, size: 8},
		{mask: mad.NodeDescription, at: 44, size: 64, text: true},
	}},
	mad.AttrServiceRecord: {guidAt: 16, leaseAt: 28, fields: []field{
		{mask: mad.ServiceServiceID, at: 0, size: 8},
		{mask: mad.ServiceGID, at: 8, size: 16},
		{mask: mad.ServiceName, at: 48, size: 64},
	}},
}

// Directory is all the NodeRecords, or all the ServiceRecords, that a port may see.
type Directory struct {
	schema
	stride  int
	data    []byte
	indexes [][]int32 // for each field, the rows by its value and then in the SA's order
}

// NewDirectory builds a directory from the response to a GetTable with an empty mask.
func NewDirectory(resp mad.Message) (*Directory, error) {
	d := &Directory{schema: schemas[resp.Attr()], stride: (resp.Attr().Size() + 7) &^ 7}
	if d.data = bytes.Clone(resp.Data()); len(d.data) > 0 && (resp.Stride() != d.stride || len(d.data)%d.stride != 0) {
		return nil, errors.New("its length is not that of whole records")
	}
	for _, f := range d.fields {
		rows := d.allRows()
		slices.SortStableFunc(rows, func(a, b int32) int { return bytes.Compare(f.of(d.record(a)), f.of(d.record(b))) })
		d.indexes = append(d.indexes, rows)
	}
	return d, nil
}

func (d *Directory) allRows() []int32 {
	rows := make([]int32, d.Len())
	for i := range rows {
		rows[i] = int32(i)
	}
	return rows
}

func (d *Directory) record(row int32) []byte { return d.data[int(row)*d.stride:][:d.stride] }

// port returns the port that a record belongs to. Only a NodeRecord has its LID.
func (d *Directory) port(record []byte) (guid mad.GUID, lid mad.LID) {
	if d.hasLID {
		lid = mad.LID(binary.BigEndian.Uint16(record))
	}
	return mad.GUID(binary.BigEndian.Uint64(record[d.guidAt:])), lid
}

// Len returns the number of records.
func (d *Directory) Len() int { return len(d.data) / d.stride }

// Bytes returns the memory that the directory takes.
func (d *Directory) Bytes() int { return len(d.data) + 4*d.Len()*len(d.indexes) }

// Searchable reports whether req is a plain read of a directory by its indexed components.
func Searchable(req mad.Message) bool {
	s, known := schemas[req.Attr()]
	others := req.Mask()
	for _, f := range s.fields {
		others &^= f.mask
	}
	return known && others == 0 && (req.Method() == mad.Get || req.Method() == mad.GetTable) &&
		req.SMKey() == 0 && req.AttrModifier() == 0 && !req.IsRMPP() && len(req.Data()) >= req.Attr().Size()
}

// AppendReply appends the SA's response to req, a request for the directory's attribute,
// if that is certain. doubts says whether a port has changed since: one with the given GUID and,
// unless it is 0, LID. Without either it asks about any port.
func (d *Directory) AppendReply(dst []byte, req mad.Message, doubts func(mad.GUID, mad.LID) bool) (mad.Message, bool) {
	if !Searchable(req) {
		return nil, false
	}
	rows, unique := d.match(req.Mask(), req.Data())
	if len(rows) == 0 || req.Method() == mad.Get && len(rows) > 1 || !unique && doubts(0, 0) {
		return nil, false
	}
	data := make([]byte, 0, len(rows)*d.stride)
	for _, row := range rows {
		r := d.record(row)
		// A record shows the lease that was granted, not what is left of it.
		if d.leaseAt != 0 && binary.BigEndian.Uint32(r[d.leaseAt:]) != mad.LeaseForever || doubts(d.port(r)) {
			return nil, false
		}
		data = append(data, r...)
	}
	return req.AppendReply(dst, d.stride, data), true
}

// match returns the rows that agree with template.
func (d *Directory) match(mask mad.Mask, template []byte) (rows []int32, unique bool) {
	if mask == 0 {
		return d.allRows(), false
	}
	first := true
	for i, f := range d.fields {
		if !mask.Has(f.mask) {
			continue
		}
		unique = unique || f.unique
		compare := func(row int32, want []byte) int { return bytes.Compare(f.of(d.record(row)), want) }
		want := f.of(template)
		if !first {
			rows = slices.DeleteFunc(rows, func(row int32) bool { return compare(row, want) != 0 })
			continue
		}
		first = false
		index := d.indexes[i]
		for at, _ := slices.BinarySearchFunc(index, want, compare); at < len(index) && compare(index[at], want) == 0; at++ {
			rows = append(rows, index[at])
		}
	}
	return rows, unique
}
