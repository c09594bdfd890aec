// Package cache holds the SA's answers to path queries: their keys, the LRU with its
// index by port, and the journal that keeps out answers overtaken by a notice.
// Nothing in it is safe for concurrent use, and the time is always an argument.
package cache

import (
	"encoding/binary"

	"github.com/saproxy/saproxy/mad"
)

var be = binary.BigEndian

// Key is a path query: its method, its mask and the masked fields, nothing else. It is
// the PathRecord as big-endian words, with the mask and the method in the reserved tail.
//
// A Get of one NodeRecord has a key too, which names its port as a path's destination.
type Key [8]uint64

// The words of a Key that hold several fields, and where those sit.
const (
	wordLIDs  = 5
	wordClass = 6
	wordTail  = 7

	dlidBits     = 0xffff << 48
	numbPathBits = 0x7f << 48
	qosClassBits = 0xfff << 20
	tableBit     = 1 << 32
	nodeBit      = 1 << 33

	knownComponents = (mad.PathPreference<<1 - 1) &^ (1 << 7)
)

// The bits of each word that a part of the mask selects. A selector and its value stay
// together, in case an SA reads the one with only the other's bit set.
var (
	lidsWord  = fieldTable(dlidBits, 0xffff<<32, 1<<31, 0, 0xfffff<<8, 0xff)
	classHigh = fieldTable(0xff<<56, 1<<55, numbPathBits, 0xffff<<32, qosClassBits, 0xf<<16)
	classLow  = fieldTable(0xff<<8, 0xff<<8, 0xff, 0xff)
	tailWord  = fieldTable(0xff<<56, 0xff<<56, 0xff<<48)
)

func fieldTable(fields ...uint64) (table [64]uint64) {
	for mask := range table {
		for i, bits := range fields {
			table[mask] |= bits * uint64(mask>>i&1)
		}
	}
	return table
}

// Refusal says why the answer to a request is never cached. The empty one permits it.
type Refusal string

// Set makes k the key of req, which has whole headers. It is the one place that
// decides which requests the LRU may serve.
func (k *Key) Set(req mad.Message) Refusal {
	_ = req[mad.HeaderSize-1] // one bounds check for all the headers
	method, mask := req.Method(), req.Mask()
	switch {
	case req.Attr() != mad.AttrPathRecord && req.Attr() != mad.AttrNodeRecord:
		return "no answer about this attribute is kept"
	case method != mad.Get && method != mad.GetTable:
		return "it is not a read"
	case req.SMKey() != 0:
		return "only the SA can check an SM_Key"
	case len(req) < mad.HeaderSize+mad.PathRecordSize || req.IsRMPP() || req.AttrModifier() != 0 || req.Status() != 0:
		return "its headers are unusual"
	case req.Attr() == mad.AttrNodeRecord:
		return k.setNode(req)
	case mask&^knownComponents != 0 || mask&1 != mask>>1&1:
		return "its component mask is invalid"
	}
	b := (*[mad.PathRecordSize]byte)(req.Data())
	sid, dgid, sgid := -uint64(mask&1), -uint64(mask>>2&1), -uint64(mask>>3&1)
	k[0] = be.Uint64(b[0:]) & sid
	k[1], k[2] = be.Uint64(b[8:])&dgid, be.Uint64(b[16:])&dgid
	k[3], k[4] = be.Uint64(b[24:])&sgid, be.Uint64(b[32:])&sgid
	k[wordLIDs] = be.Uint64(b[40:]) & lidsWord[mask>>4&63]
	k[wordClass] = be.Uint64(b[48:]) & (classHigh[mask>>10&63] | classLow[mask>>16&15])
	k[wordTail] = be.Uint64(b[56:])&tailWord[mask>>20&7] | uint64(mask)
	if method == mad.GetTable {
		k[wordTail] |= tableBit
	}
	if k[1]>>56 == 0xff || k.DLID() >= 0xc000 {
		return "no notice tells of a change to a multicast group"
	}
	return ""
}

func (k *Key) setNode(req mad.Message) Refusal {
	node, err := mad.ParseNodeRecord(req.Data())
	switch mask := req.Mask(); {
	case err != nil || req.Method() != mad.Get || mask != mad.NodeLID && mask != mad.NodePortGUID:
		return "only Gets of one node by its LID or port GUID are kept"
	case mask == mad.NodeLID:
		*k = Key{wordLIDs: uint64(node.LID) << 48, wordTail: nodeBit | uint64(mad.PathDLID)}
	default:
		*k = Key{2: uint64(node.PortGUID), wordTail: nodeBit | uint64(mad.PathDGID)}
	}
	return ""
}

// IsNode reports whether the query is for a NodeRecord.
func (k *Key) IsNode() bool { return k[wordTail]&nodeBit != 0 }

// Mask returns the component mask of Path.
func (k *Key) Mask() mad.Mask { return mad.Mask(uint32(k[wordTail])) }

// Method returns Get or GetTable.
func (k *Key) Method() mad.Method {
	if k[wordTail]&tableBit != 0 {
		return mad.GetTable
	}
	return mad.Get
}

// DGID returns the destination's GID, or zero.
func (k *Key) DGID() mad.GID { return mad.NewGID(k[1], mad.GUID(k[2])) }

// DLID returns the destination's LID, or zero.
func (k *Key) DLID() mad.LID { return mad.LID(k[wordLIDs] >> 48) }

// Class is the part of a query that only an SA with QoS on looks at.
type Class struct {
	ServiceID mad.ServiceID
	QoSClass  mad.QoSClass
}

// Class returns the query's ServiceID and QoSClass, each zero unless masked.
func (k *Key) Class() Class {
	return Class{mad.ServiceID(k[0]), mad.QoSClass(k[wordClass] & qosClassBits >> 20)}
}

// SetClass replaces those of the two fields that are masked.
func (k *Key) SetClass(c Class) {
	mask := uint64(k.Mask())
	k[0] = uint64(c.ServiceID) & -(mask & 1)
	k[wordClass] = k[wordClass]&^qosClassBits | uint64(c.QoSClass)<<20&qosClassBits&-(mask>>14&1)
}

// HasEnds reports whether the query names both a source and a destination.
func (k *Key) HasEnds() bool {
	return k.Mask()&(mad.PathSGID|mad.PathSLID) != 0 && k.Mask()&(mad.PathDGID|mad.PathDLID) != 0
}

// AllPaths turns a Get into the GetTable of every path between its ends.
func (k *Key) AllPaths() {
	k[wordClass] &^= numbPathBits
	k[wordTail] = k[wordTail]&^uint64(mad.PathNumbPath) | tableBit
}

// Path returns the query's template.
func (k *Key) Path() mad.PathRecord {
	var b [mad.PathRecordSize]byte
	for i, word := range k {
		be.PutUint64(b[8*i:], word)
	}
	p, _ := mad.ParsePathRecord(b[:])
	return p
}

// Request returns the query as a request to the SA.
func (k *Key) Request() mad.Message {
	if k.IsNode() {
		mask := mad.NodePortGUID
		if k.Mask().Has(mad.PathDLID) {
			mask = mad.NodeLID
		}
		return mad.NewRequest(mad.Get, mad.AttrNodeRecord, mask, mad.NodeRecord{LID: k.DLID(), PortGUID: k.DGID().GUID()}.Append(nil))
	}
	var b [mad.PathRecordSize]byte
	return mad.NewRequest(k.Method(), mad.AttrPathRecord, k.Mask(), k.Path().Append(b[:0]))
}

// Shape is a Get without its destination. It remembers whether that was a GID or a LID.
type Shape Key

// Shape returns the shape of a Get that names a source, and its destination one way.
func (k *Key) Shape() (Shape, bool) {
	s := Shape(*k)
	s[1], s[2] = 0, 0
	s[wordLIDs] &^= dlidBits
	return s, k.Method() == mad.Get && k.HasEnds() && !k.Mask().Has(mad.PathDGID|mad.PathDLID)
}

// ByLID reports whether the shape's queries name their destination by LID.
func (s *Shape) ByLID() bool { return (*Key)(s).Mask().Has(mad.PathDLID) }

// To returns the shape's query for one destination.
func (s *Shape) To(gid mad.GID, lid mad.LID) Key {
	k := Key(*s)
	if s.ByLID() {
		k[wordLIDs] |= uint64(lid) << 48
	} else {
		k[1], k[2] = gid.Prefix(), uint64(gid.GUID())
	}
	return k
}

// Table returns the GetTable that yields, for each destination, what a Get would.
func (s *Shape) Table() Key {
	k := Key(*s)
	k[wordClass] = k[wordClass]&^numbPathBits | 1<<48
	k[wordTail] = k[wordTail]&^uint64(mad.PathDGID|mad.PathDLID) | uint64(mad.PathNumbPath) | tableBit
	return k
}
