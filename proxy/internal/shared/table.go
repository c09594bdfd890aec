package shared

import (
	"errors"
	"fmt"
	"slices"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/internal/replica"
	"github.com/saproxy/saproxy/proxy/internal/store"
	"github.com/saproxy/saproxy/proxy/port"
)

// order is a table that is wanted, and the port that it is for.
type order struct {
	id    store.TableID
	asked cache.Class // where the shape leaves it out
	local port.Info
}

// query returns the Get that the table's rows answer, without its destination.
func (o *order) query() *cache.Key {
	key := cache.Key(o.id.Shape)
	key.SetClass(o.asked)
	return &key
}

// shape returns how the master is asked for the table, and whether it may have it.
func (o *order) shape() (_ mad.TableShape, ok bool) {
	s := mad.TableShape{Attr: o.id.Attr}
	if s.Attr != mad.AttrPathRecord {
		return s, s.Shareable()
	}
	q := o.query().Path()
	s.Mask, s.ServiceID, s.PKey, s.QoSClass = o.query().Mask(), q.ServiceID, q.PKey, q.QoSClass
	s.TClass, s.NumbPath, s.Reversible = q.TClass, q.NumbPath, q.Reversible
	return s, s.Shareable() && q.SGID == o.local.GID
}

// nodes builds the table of NodeRecords from its document.
func nodes(document []byte) (*replica.Directory, error) {
	records, err := mad.UnpackRecords(document)
	if err != nil {
		return nil, err
	}
	return replica.NewDirectory(mad.NewRequest(mad.GetTable, mad.AttrNodeRecord, 0, nil).AppendReply(nil, mad.NodeRecordSize, records))
}

// paths builds a table of paths from its documents. It leaves out the outdated LIDs.
func (o *order) paths(portList, layout, records []byte, outdated []mad.LIDRange) (*replica.Paths, error) {
	ports, errPorts := mad.UnpackPortList(portList)
	l, errLayout := mad.UnpackLayout(layout)
	answers, templateOf, errAnswers := o.answers(records)
	if err := errors.Join(errPorts, errLayout, errAnswers); err != nil {
		return nil, err
	}
	for _, r := range outdated {
		for lid := int(r.First >> o.local.LMC << o.local.LMC); lid <= min(int(r.Last), len(l.Columns)-1); lid++ {
			l.Columns[lid] = 0
		}
	}
	rows := make([]replica.Row, 0, len(ports)+len(l.Added))
	for _, list := range []mad.PortList{l.Added, ports} {
		for _, p := range list {
			if int(p.LID) >= len(l.Columns) {
				continue
			}
			// The path to the port itself is unlike any other.
			if template, ok := templateOf[l.Columns[p.LID]]; ok && p.GUID != o.local.GID.GUID() {
				rows = append(rows, replica.Row{GUID: p.GUID, LID: p.LID, Template: template})
			}
			l.Columns[p.LID] = 0 // so that an added port displaces the one that was listed
		}
	}
	return replica.FromTemplates(&answers, rows), nil
}

// answers returns the master's answers as paths from the local port, and each column's number
// among them.
func (o *order) answers(document []byte) (_ cache.Answer, templateOf map[uint16]uint16, _ error) {
	records, err := mad.UnpackRecords(document)
	if err != nil {
		return cache.Answer{}, nil, err
	}
	if len(records)%mad.PathRecordSize != 0 || len(records)/mad.PathRecordSize >= 1<<16 {
		return cache.Answer{}, nil, fmt.Errorf("the master's paths cannot take %d bytes", len(records))
	}
	var paths []byte
	templateOf, column := map[uint16]uint16{}, uint16(0)
	for record := range slices.Chunk(records, mad.PathRecordSize) {
		p, _ := mad.ParsePathRecord(record)
		if column++; p == (mad.PathRecord{}) {
			continue
		}
		if p.SGID.Prefix() != o.local.GID.Prefix() {
			return cache.Answer{}, nil, fmt.Errorf("the master's paths are for the prefix %#x", p.SGID.Prefix())
		}
		p.SGID, p.SLID, p.DLID = o.local.GID, o.local.LID, o.local.LID // each row has its own DLID
		templateOf[column], paths = uint16(len(templateOf)), p.Append(paths)
	}
	// They are judged as the SA's own table would be.
	asked := (*cache.Shape)(o.query()).Table()
	a, exact := cache.NewAnswer(&asked, asked.Request().AppendReply(nil, mad.PathRecordSize, paths))
	if !exact || !a.Keepable(&asked) {
		return a, nil, errors.New("the master's paths are not those asked for")
	}
	return a, templateOf, nil
}
