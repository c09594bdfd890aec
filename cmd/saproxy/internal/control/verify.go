package control

import (
	"slices"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy"
)

// The calls that look into what the daemon would answer.
var (
	VerifyCall = Call[Verify, Verified]{Name: "verify"}
	// ClassCall returns the values that stand in for those of the request.
	ClassCall = Call[Class, Class]{Name: "class"}
)

// Verify asks the SA again for what is held, and with Fix drops what differs.
type Verify struct {
	Selection
	Fix bool `json:"fix,omitempty"`
}

// Verified is the verdict on one entry, or on one row of a table.
type Verified struct {
	Port string `json:"port"`
	proxy.Verified
	Name string `json:"name,omitempty"` // of the destination; the command fills it in
}

// Held returns what was checked.
func (v Verified) Held() Entry { return Entry{Port: v.Port, Entry: v.Entry, Name: v.Name} }

// Failure is a lookup that got no path.
type Failure struct {
	Port string `json:"port"`
	proxy.Failure
	Name string `json:"name,omitempty"` // of the destination; the command fills it in
}

// Asked returns the query that failed.
func (f Failure) Asked() Entry {
	return Entry{Port: f.Port, Entry: proxy.Entry{Attr: mad.AttrPathRecord, Mask: f.Mask, Query: f.Query}, Name: f.Name}
}

// ShadowDifference is an answer that would have differed from the SA's.
type ShadowDifference struct {
	Port string `json:"port"`
	proxy.ShadowDifference
	Name string `json:"name,omitempty"` // of the destination; the command fills it in
}

// Held returns what the cache would have answered.
func (d ShadowDifference) Held() Entry { return Entry{Port: d.Port, Entry: d.Entry, Name: d.Name} }

// ShadowDifferences returns the ports' last differences that one of the selections covers.
func (s Status) ShadowDifferences(selections []Selection) (found []ShadowDifference) {
	for _, p := range s.Ports {
		if p.Shadow == nil {
			continue
		}
		for _, latest := range p.Shadow.Latest {
			d := ShadowDifference{Port: p.Name, ShadowDifference: latest}
			if slices.ContainsFunc(selections, func(s Selection) bool { return s.Covers(d.Held()) }) {
				found = append(found, d)
			}
		}
	}
	return found
}

// Class is the two fields of a path query by which the SA's QoS policy tells services apart.
type Class struct {
	Ports
	ServiceID mad.ServiceID `json:"service_id"`
	QoSClass  mad.QoSClass  `json:"qos_class"`
}
