package cache

import (
	"bytes"
	"slices"

	"github.com/saproxy/saproxy/mad"
)

// Answer is the SA's response to a path query, less whatever it echoed of the request.
// From it comes the response to any other request with the same key.
type Answer struct {
	Status mad.Status
	Form   Form
	// Data is the PathRecords, their echoed fields zeroed. With an error status it is
	// the response's data, or nil if that was the request's.
	Data []byte
}

// Form says how an SA's responses depend on the request beyond its key.
type Form struct {
	node          bool // Data is one NodeRecord, not paths
	echoServiceID bool
	echoQoSClass  bool
	ownMask       bool // the SA does not echo the mask, but returns this one
	mask          mad.Mask
}

// EchoesQoSClass reports whether the paths repeat the query's QoSClass.
func (f *Form) EchoesQoSClass() bool { return f.echoQoSClass }

// NewAnswer distils the response to asked, copying what it keeps. The answer is exact
// unless the response is cut or malformed; then its Data is as it came.
func NewAnswer(asked *Key, resp mad.Message) (a Answer, exact bool) {
	a = Answer{Status: resp.Status(), Form: Form{node: asked.IsNode()}}
	req, data := asked.Request(), resp.Data()
	if resp.Mask() != req.Mask() {
		a.Form.ownMask, a.Form.mask = true, resp.Mask()
	}
	switch size := req.Attr().Size(); {
	case a.Status != mad.StatusOK:
		if !bytes.HasPrefix(data, req.Data()[:size]) {
			a.Data = append([]byte{}, data...)
		}
		// A redirect, for one, is no echo of the request.
		return a, resp.Attr() == req.Attr() && resp.Method() == req.Method().Response()
	case a.Form.node:
		a.Data = bytes.Clone(data[:min(len(data), (size+7)&^7)]) // with its padding
		return a, len(data) >= size
	case asked.Method() == mad.Get:
		exact = len(data) >= mad.PathRecordSize
		data = data[:min(len(data), mad.PathRecordSize)]
	default:
		exact = len(data) == 0 || resp.Stride() == mad.PathRecordSize && len(data)%mad.PathRecordSize == 0
	}
	a.Data = bytes.Clone(data)
	a.takeEchoes(asked.Class())
	return a, exact
}

// takeEchoes notices the fields that every record repeats from the query. A zero in the
// query would hide an echo, so a query that stands for others must not have one.
func (a *Answer) takeEchoes(asked Class) {
	sid, class := asked.ServiceID != 0, asked.QoSClass != 0
	for b := range a.records() {
		sid = sid && mad.ServiceID(be.Uint64(b)) == asked.ServiceID
		class = class && mad.QoSClass(be.Uint16(b[52:])>>4) == asked.QoSClass
	}
	a.Form.echoServiceID, a.Form.echoQoSClass = sid, class
	var zero [mad.PathRecordSize]byte
	a.Form.echo(a.Data, zero[:])
}

func (f *Form) echo(records, template []byte) {
	for ; len(records) >= mad.PathRecordSize; records = records[mad.PathRecordSize:] {
		if f.echoServiceID {
			copy(records[:8], template)
		}
		if f.echoQoSClass {
			records[52], records[53] = template[52], template[53]&0xf0|records[53]&0x0f
		}
	}
}

func (a *Answer) records() func(func([]byte) bool) {
	return slices.Chunk(a.Data[:a.Len()*mad.PathRecordSize], mad.PathRecordSize)
}

// Len returns the number of paths, or 1 for a NodeRecord.
func (a *Answer) Len() int {
	if a.Status != mad.StatusOK {
		return 0
	}
	return len(a.Data) / mad.PathRecordSize
}

// Path returns the i-th path. For a NodeRecord it has only the port, as its destination.
func (a *Answer) Path(i int) mad.PathRecord {
	if a.Form.node {
		node, _ := mad.ParseNodeRecord(a.Data)
		return mad.PathRecord{DGID: mad.NewGID(mad.DefaultPrefix, node.PortGUID), DLID: node.LID}
	}
	p, _ := mad.ParsePathRecord(a.Data[i*mad.PathRecordSize:])
	return p
}

// Pick turns the answer to a GetTable into one to a Get, with its n-th path, counting round.
func (a *Answer) Pick(n uint32) Answer {
	one := *a
	if paths := a.Len(); paths > 0 {
		one.Data = a.Data[int(n%uint32(paths))*mad.PathRecordSize:][:mad.PathRecordSize]
	} else if a.Status == mad.StatusOK {
		one.Status, one.Data = mad.StatusNoRecords, nil
	}
	return one
}

// Negative reports whether the SA found no path.
func (a *Answer) Negative() bool { return a.Len() == 0 }

// Same reports whether both answers give the same paths, or both none. With anySL, paths
// that differ only in their SL are the same.
func (a *Answer) Same(b *Answer, anySL bool) bool {
	const slAt = 53 // its low half
	switch {
	case a.Negative() || b.Negative():
		return a.Negative() && b.Negative()
	case !anySL || a.Form.node || len(a.Data) != len(b.Data):
		return bytes.Equal(a.Data, b.Data)
	}
	for i := range a.Data {
		if differs := a.Data[i] ^ b.Data[i]; differs != 0 && (i%mad.PathRecordSize != slAt || differs > 0xf) {
			return false
		}
	}
	return true
}

// maxLIDsOfPort is what the largest LMC gives. A NodeRecord has the first of them.
const maxLIDsOfPort = 128

// Keepable reports whether the answer tells of the fabric, not of a passing trouble or a
// bad request, and is about the ports and the partition that k asked about.
func (a *Answer) Keepable(k *Key) bool {
	if a.Status != mad.StatusOK {
		return a.Status == mad.StatusNoRecords || a.Status == mad.StatusInvalidGID
	}
	q, mask := k.Path(), k.Mask()
	for i := range a.Len() {
		// The SA may replace a link-local prefix with the subnet's, so only GUIDs count.
		switch p := a.Path(i); {
		case !p.DLID.IsUnicast(),
			mask.Has(mad.PathDGID) && p.DGID.GUID() != q.DGID.GUID(),
			mask.Has(mad.PathSGID) && p.SGID.GUID() != q.SGID.GUID(),
			mask.Has(mad.PathDLID) && p.DLID != q.DLID && !(k.IsNode() && q.DLID-p.DLID < maxLIDsOfPort),
			mask.Has(mad.PathSLID) && p.SLID != q.SLID,
			mask.Has(mad.PathPKey) && !q.RawTraffic && p.PKey.Partition() != q.PKey.Partition():
			return false
		}
	}
	return true
}

func (a *Answer) stride() int {
	if a.Form.node {
		return mad.NodeRecordSize
	}
	return mad.PathRecordSize
}

// AppendReply appends the response that the SA would give to req.
func (a *Answer) AppendReply(dst []byte, req mad.Message) mad.Message {
	var out mad.Message
	if a.Status == mad.StatusOK {
		out = req.AppendReply(dst, a.stride(), a.Data)
		if a.Form.echoServiceID || a.Form.echoQoSClass {
			a.Form.echo(out[len(dst):].Data(), req.Data())
		}
	} else if out = req.AppendError(dst, a.Status); a.Data != nil {
		out = append(out[:len(dst)+mad.HeaderSize], a.Data...)
	}
	if a.Form.ownMask {
		out[len(dst):].SetMask(a.Form.mask)
	}
	return out
}
