package sim

import (
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

// The range of the SA's record attributes, InformInfoRecord apart.
const firstRecordAttr, lastRecordAttr mad.Attr = 0x11, 0x3b

// query is a request of at least one whole MAD, as the SA sees it.
type query struct {
	mad.Message
	from      port.Addr
	requester *node
	dryRun    bool    // answer a Set or a Delete without carrying it out
	logged    *uint64 // counts the SA's error lines, if not nil
}

func (q query) isRead() bool { return q.Method() == mad.Get || q.Method() == mad.GetTable }

// answer returns the SA's response, or nil where it drops the request.
func (s *subnet) answer(q query) mad.Message {
	q.requester = s.byLID(q.from.LID)
	if q.requester == nil || q.BaseVersion() != mad.BaseVersion || q.ClassVersion() != mad.ClassVersion ||
		q.Method().IsResponse() || q.SMKey() != 0 && q.SMKey() != s.key {
		return nil
	}
	var records table
	status := mad.StatusUnsupportedAttr
	switch attr := q.Attr(); {
	case attr == mad.AttrClassPortInfo && q.Method() == mad.Get:
		status = mad.StatusOK
		records.add(s.classPortInfo().Append(nil))
	case attr == mad.AttrPathRecord && q.isRead():
		status = s.paths(q, &records)
	case attr == mad.AttrNodeRecord && q.isRead():
		status = s.nodeRecords(q, &records)
	case attr == mad.AttrServiceRecord:
		status = s.serviceRecords(q, &records)
	case attr == mad.AttrInformInfo && q.Method() == mad.Set:
		status = s.inform(q, &records)
	case attr == mad.AttrInformInfoRecord && q.isRead():
		status = s.informRecords(q, &records)
	case attr == mad.AttrGUIDInfoRecord:
		status = s.guidInfoRecords(q, &records)
	case topologyTables[attr] != nil && q.isRead() && q.Mask()&^(mad.RecordLID|partOfLID[attr]) == 0:
		status = topologyTables[attr](s, q, &records)
	case attr.Size() == 0 && (attr < firstRecordAttr || attr > lastRecordAttr):
		return nil
	}
	return records.response(q.Message, status)
}

func (s *subnet) classPortInfo() mad.ClassPortInfo {
	info := mad.ClassPortInfo{BaseVersion: mad.BaseVersion, ClassVersion: mad.ClassVersion, RespTime: 16}
	if s.qos {
		info.CapabilityMask2 = mad.Capability2QoS
	}
	return info
}

// table collects the records of a response.
type table struct {
	data  []byte
	count int
}

// add takes t.data with one more record appended.
func (t *table) add(grown []byte) {
	t.data = append(grown, make([]byte, -len(grown)&7)...)
	t.count++
}

func (t *table) overflows() bool { return mad.HeaderSize+len(t.data) > port.MaxMessage }

func (t *table) response(req mad.Message, status mad.Status) mad.Message {
	switch single := req.Method() != mad.GetTable; {
	case status != mad.StatusOK:
	case t.overflows():
		status = mad.StatusNoResources
	case !single:
		return req.AppendReply(nil, len(t.data)/max(1, t.count), t.data)
	case t.count == 0:
		status = mad.StatusNoRecords
	case t.count > 1:
		status = mad.StatusTooManyRecords
	default:
		return req.AppendReply(make([]byte, 0, mad.Size), len(t.data), t.data)[:mad.Size]
	}
	return req.AppendError(nil, status)
}

// field is where a component lies in a record.
type field struct{ start, end int }

// matches reports whether record equals the query's template in each masked field.
// The fields are in the order of their mask bits.
func (q query) matches(record []byte, fields []field) bool {
	for bit, f := range fields {
		if q.Mask().Has(1<<bit) && string(record[f.start:f.end]) != string(q.Data()[f.start:f.end]) {
			return false
		}
	}
	return true
}
