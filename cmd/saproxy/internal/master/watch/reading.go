package watch

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/ledger"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/qospolicy"
	"github.com/saproxy/saproxy/mad"
)

// Reading is the SA's tables at one time, and what was known of the SM then. It does not change.
type Reading struct {
	// Position is the journal's when the reading began, and Sweeps counts those that had ended.
	Position mad.Position
	Sweeps   int
	// Overlapped means that a sweep was under way, or that some Routes are older than the Links.
	Overlapped bool

	Ports     []Port               // by LID
	PortInfos []mad.PortInfoRecord // with those of switches' ports
	Links     []mad.LinkRecord
	// Routes has for each block of LIDs the switches' records, by LID. On a large fabric most
	// blocks are those of the Reading before.
	Routes [][]mad.LFTRecord

	SM     mad.GUID
	QoS    bool
	Policy *qospolicy.Policy // nil while QoS is off, or the file is out of reach
	// Pending means that the SM may not have loaded its policy or its configuration as they are now.
	Pending bool
	// Renamed are the ports that the next sweep may move into or out of a port group.
	Renamed        []mad.LID
	Engine         string
	UpstreamEngine bool // it is known to be one of upstream OpenSM's, with no SL per pair

	began time.Time
	sum   []byte // of the ports and the routes
	// Why a part is missing. Without links, the ports were found by a scan.
	noLinks, noRoutes, noPKeys, noAliases ledger.Limit
}

// Port is a port that has a LID. What the SA did not tell is zero.
type Port struct {
	mad.NodeRecord
	Info    mad.PortInfoRecord // of a switch, that of port 0
	PKeys   []mad.PKey         // in the order of its table, without gaps
	Aliases []mad.GUID

	scanned mad.PathRecord // the path to it, if a scan found it
}

// QoSPort returns a port as the QoS policy sees it.
func (r *Reading) QoSPort(p Port) qospolicy.Port {
	return qospolicy.Port{GUID: p.PortGUID, Description: p.Description, Number: p.Port, Type: p.Type, IsSM: p.PortGUID == r.SM, PKeys: p.PKeys}
}

// hosts returns the ports that are not known to be switches.
func (r *Reading) hosts() (hosts []qospolicy.Port) {
	for _, p := range r.Ports {
		if p.Type != mad.NodeSwitch {
			hosts = append(hosts, r.QoSPort(p))
		}
	}
	return hosts
}

// whole reports whether the tables show every cause of a path's change but the QoS policy.
func (r *Reading) whole() bool { return r.noRoutes.None() && r.noPKeys.None() }

func (r *Reading) byGUID() map[mad.GUID]*Port {
	ports := make(map[mad.GUID]*Port, len(r.Ports))
	for i := range r.Ports {
		ports[r.Ports[i].PortGUID] = &r.Ports[i]
	}
	return ports
}

// settings is what a PortInfo gives the port's paths, and those who look for storage.
type settings struct {
	link          mad.PortLink
	prefix        uint64
	lmc           uint8
	capabilities  mad.PortCapabilities
	capabilities2 uint16
}

func (p *Port) settings() settings {
	return settings{p.Info.Link, p.Info.Prefix, p.Info.LMC, p.Info.Capabilities, p.Info.Capabilities2}
}

// difference is how the ports of one reading differ from those of the one before.
type difference struct {
	left, came []mad.NodeRecord
	changed    map[string][]mad.LID // by cause
	renumbered []mad.GUID           // those of them that have another LID
	torn       []mad.LID            // in the table of nodes twice, and in that of PortInfos once
	renamed    [][2]Port            // before and after
}

func (r *Reading) compare(old *Reading) difference {
	d, before := difference{changed: map[string][]mad.LID{}}, old.byGUID()
	for _, p := range r.Ports {
		was := before[p.PortGUID]
		if delete(before, p.PortGUID); was == nil {
			d.came = append(d.came, p.NodeRecord)
			continue
		}
		if was.Description != p.Description {
			d.renamed = append(d.renamed, [2]Port{*was, p})
		}
		cause := ""
		switch sameWay := r.noLinks.None() == old.noLinks.None(); {
		case was.LID != p.LID:
			cause, d.renumbered = "its LID changed", append(d.renumbered, p.PortGUID)
		case sameWay && was.Info.LID != p.Info.LID: // it left or came between two tables of a reading
			d.torn = append(d.torn, p.LID)
			continue
		case r.noPKeys.None() && old.noPKeys.None() && !slices.Equal(was.PKeys, p.PKeys):
			cause = "its partitions changed"
		case r.noAliases.None() && old.noAliases.None() && !slices.Equal(was.Aliases, p.Aliases):
			cause = "its alias GUIDs changed"
		case sameWay && (was.Info.Link != p.Info.Link || was.scanned.MTU != p.scanned.MTU || was.scanned.Rate != p.scanned.Rate):
			cause = "its rate or MTU changed"
		case sameWay && was.settings() != p.settings():
			cause = "its settings changed"
		case was.Description != p.Description:
			cause = "its description changed"
		default:
			continue
		}
		d.changed[cause] = append(d.changed[cause], was.LID, p.LID)
	}
	for _, p := range old.Ports {
		if before[p.PortGUID] != nil {
			d.left = append(d.left, p.NodeRecord)
		}
	}
	return d
}

// digest sums up all that is compared of the ports.
func (r *Reading) digest() []byte {
	h := sha256.New()
	for _, p := range r.Ports {
		fmt.Fprintf(h, "%d %d %q %d %d %d %d %d %d\n", p.PortGUID, p.LID, p.Description, p.settings(), p.Info.SubnetTimeout, p.PKeys, p.Aliases, p.scanned.MTU, p.scanned.Rate)
	}
	return h.Sum(nil)
}
