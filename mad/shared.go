package mad

import (
	"bytes"
	"compress/flate"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"
)

// The messages and documents with which a master shares tables. A node builds a table of paths
// from a PortList, a Layout, and a record for each column of that layout.

// SharedAge is the age up to which a master shares an answer of the SA's.
const SharedAge = time.Hour

// TableShape is a table that a node wants: all NodeRecords, or the paths from its own GID to
// every other that a Get with these components would give.
type TableShape struct {
	Attr       Attr      `json:"attr"`
	Mask       Mask      `json:"mask"`
	ServiceID  ServiceID `json:"service_id"`
	PKey       PKey      `json:"pkey"`
	QoSClass   QoSClass  `json:"qos_class"`
	TClass     uint8     `json:"tclass"`
	NumbPath   uint8     `json:"numb_path"`
	Reversible bool      `json:"reversible"`
}

// Shareable reports whether a master can share such a table. It leaves those to the SA that
// name a port by its LID, or have a selector or an SL.
func (s TableShape) Shareable() bool {
	const ends, optional = PathSGID | PathDGID, MaskRDMACM | MaskRDMACM6
	return s == TableShape{Attr: AttrNodeRecord} || s.Attr == AttrPathRecord && s.Mask.Has(ends) && optional.Has(s.Mask)
}

// Offer is a master's answer to a TableShape. Without Records and Later, it is a refusal.
type Offer struct {
	Shape TableShape `json:"shape"`
	Later bool       `json:"later"` // the master is preparing the table: ask again
	// Layout names a Layout, if the table is of paths. Records names packed records: all
	// NodeRecords, or a PathRecord for each column, which is all zero where there is none.
	Layout  Digest `json:"layout"`
	Records Digest `json:"records"`
}

// taggedList is values of a fixed size.
type taggedList[T TableShape | Offer] []T

func (t *taggedList[T]) encode() []byte {
	if len(*t) == 0 {
		return nil
	}
	b, _ := binary.Append(nil, be, []T(*t)) // both types have a fixed size
	return b
}

func (t *taggedList[T]) decode(b []byte) bool {
	size := binary.Size(new(T))
	if len(b) == 0 || len(b)%size != 0 {
		return false
	}
	*t = make([]T, len(b)/size)
	_, err := binary.Decode(b, be, []T(*t))
	return err == nil
}

// ListedPort is a port's GUID and its base LID.
type ListedPort struct {
	GUID GUID
	LID  LID
}

// PortList is ports in the rising order of their GUIDs.
type PortList []ListedPort

// unicastLIDs is the number of LIDs below the first multicast one.
const unicastLIDs = 0xc000

// Pack returns the list as a document.
func (l PortList) Pack() []byte { return PackRecords(l.append(nil)) }

// append writes each GUID and LID as its distance from the one before, which packs well.
func (l PortList) append(b []byte) []byte {
	b = binary.AppendUvarint(b, uint64(len(l)))
	var last ListedPort
	for _, p := range l {
		b = be.AppendUint16(binary.AppendUvarint(b, uint64(p.GUID-last.GUID)), uint16(p.LID-last.LID))
		last = p
	}
	return b
}

// UnpackPortList decodes a document.
func UnpackPortList(document []byte) (PortList, error) {
	b, err := UnpackRecords(document)
	if err != nil {
		return nil, err
	}
	l, rest, err := parsePortList(b)
	if err == nil && len(rest) > 0 {
		return nil, fmt.Errorf("%d bytes follow a list of ports", len(rest))
	}
	return l, err
}

func parsePortList(b []byte) (_ PortList, rest []byte, _ error) {
	count, n := binary.Uvarint(b)
	if n <= 0 || count > unicastLIDs {
		return nil, nil, errors.New("a list of ports has an impossible length")
	}
	l, b := make(PortList, count), b[n:]
	var last ListedPort
	for i := range l {
		distance, n := binary.Uvarint(b)
		if n <= 0 || len(b) < n+2 {
			return nil, nil, fmt.Errorf("a list of %d ports ends after %d: %w", count, i, ErrShort)
		}
		l[i] = ListedPort{last.GUID + GUID(distance), last.LID + LID(be.Uint16(b[n:]))}
		if l[i].GUID <= last.GUID || !l[i].LID.IsUnicast() {
			return nil, nil, fmt.Errorf("port %v at LID %d is out of order in its list, or cannot have that LID", l[i].GUID, l[i].LID)
		}
		last, b = l[i], b[n+2:]
	}
	return l, b, nil
}

// Layout sorts the destinations of one leaf switch into columns. All of a column's get the same
// path from a source, but for their addresses.
type Layout struct {
	// Added is the ports that the master's PortList lacks. Each displaces what that has at its LID.
	Added PortList
	// Columns has the column of each LID, counted from 1. With 0, only the SA knows the path.
	Columns []uint16
}

// Pack returns the layout as a document.
func (l Layout) Pack() []byte {
	b := l.Added.append(make([]byte, 0, 1+2*len(l.Columns)))
	for _, column := range l.Columns {
		b = be.AppendUint16(b, column)
	}
	return PackRecords(b)
}

// UnpackLayout decodes a document.
func UnpackLayout(document []byte) (Layout, error) {
	b, err := UnpackRecords(document)
	if err != nil {
		return Layout{}, err
	}
	added, b, err := parsePortList(b)
	if err != nil {
		return Layout{}, err
	}
	if len(b)%2 != 0 || len(b)/2 > unicastLIDs {
		return Layout{}, fmt.Errorf("the columns of a layout cannot take %d bytes", len(b))
	}
	l := Layout{added, make([]uint16, len(b)/2)}
	for lid := range l.Columns {
		l.Columns[lid] = be.Uint16(b[2*lid:])
	}
	return l, nil
}

// MaxShared is the most bytes that a shared document has, packed or not. It holds a
// NodeRecord for every LID.
const MaxShared = 6 << 20

// packers holds flate.Writers, which take a megabyte each.
var packers = sync.Pool{New: func() any {
	w, _ := flate.NewWriter(nil, flate.DefaultCompression) // the level is valid
	return w
}}

// PackRecords compresses the data of a table into a document.
func PackRecords(data []byte) []byte {
	var document bytes.Buffer
	w := packers.Get().(*flate.Writer)
	defer packers.Put(w)
	w.Reset(&document)
	w.Write(data) // a bytes.Buffer takes all
	w.Close()
	return document.Bytes()
}

// UnpackRecords undoes PackRecords.
func UnpackRecords(document []byte) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(flate.NewReader(bytes.NewReader(document)), MaxShared+1))
	if err != nil {
		return nil, fmt.Errorf("unpack a shared document: %w", err)
	}
	if len(data) > MaxShared {
		return nil, fmt.Errorf("a shared document unpacks to over %d bytes", MaxShared)
	}
	return data, nil
}
