package inspect

import (
	"slices"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/pcap"
)

// brief names the fields that a line shows of a record which no mask describes.
// An attribute that is not here shows all.
var brief = map[mad.Attr][]string{
	mad.AttrPathRecord:     {"dgid", "dlid", "slid", "pkey", "sl", "mtu", "rate"},
	mad.AttrNodeRecord:     {"lid", "port_guid", "description"},
	mad.AttrServiceRecord:  {"service_id", "gid", "name"},
	mad.AttrMCMemberRecord: {"mgid", "port_gid", "mlid", "join_state"},
	mad.AttrNotice:         {"trap", "issuer_lid"},
	mad.AttrInformInfo:     {"subscribe", "trap", "qpn"},
	0x12:                   {"lid", "port", "capability_mask", "state"}, // PortInfoRecord
}

// column is a field, with what goes before its value.
type column struct {
	pcap.Field
	label, key phrase // in a line, and in JSON
}

// heading is what decides a message's layout.
type heading struct {
	mask   mad.Mask
	attr   mad.Attr
	status mad.Status
	method mad.Method
}

// layout is all that the messages with one heading have in common, ready to be copied.
type layout struct {
	heading
	name, verdict phrase // as " Get PathRecord", and " ok" or " mask=0xc"
	json          string
	all, shown    []column
}

func newLayout(h heading) *layout {
	l := &layout{heading: h, name: newPhrase(" " + h.method.String() + " " + h.attr.String())}
	json := jsonString(jsonString(nil, "method", h.method.String()), "attr", h.attr.String())
	json = jsonString(json, "mask", h.mask.String())
	var known mad.Mask
	for _, f := range pcap.Fields(h.attr) {
		known |= f.Mask
		l.all = append(l.all, column{f, newPhrase(" " + f.Name + "="), newPhrase(`,"` + f.Name + `":`)})
	}
	shows := func(c column) bool { return brief[h.attr] == nil || slices.Contains(brief[h.attr], c.Name) }
	switch {
	case h.method.IsResponse():
		l.verdict, json = newPhrase(" "+h.status.String()), jsonString(json, "status", h.status.String())
	case h.attr == mad.AttrNotice || h.attr == mad.AttrInformInfo: // they have no mask
	default:
		if h.mask != 0 {
			l.verdict = newPhrase(" mask=" + h.mask.String())
		}
		shows = func(c column) bool { return c.Mask&h.mask != 0 || h.mask != 0 && known == 0 }
	}
	l.json, l.shown = string(json), slices.DeleteFunc(slices.Clone(l.all), func(c column) bool { return !shows(c) })
	return l
}

// layouts caches them. A capture has few headings, so two seldom share a place.
type layouts [256]*layout

func (ls *layouts) of(m mad.Message) *layout {
	h := heading{m.Mask(), m.Attr(), m.Status(), m.Method()}
	l := &ls[(uint64(h.mask)^uint64(h.attr)<<24^uint64(h.status)<<40^uint64(h.method)<<32)*0x9e3779b97f4a7c15>>56]
	if *l == nil || (*l).heading != h {
		*l = newLayout(h)
	}
	return *l
}
