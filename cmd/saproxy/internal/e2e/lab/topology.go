package lab

import (
	"fmt"
	"strings"

	"github.com/saproxy/saproxy/mad"
)

// Host is a host with one port. The first is 0.
type Host int

// String returns the node's name, which is also its description.
func (h Host) String() string { return fmt.Sprintf("host%d", int(h)) }

// GUID returns the port's GUID.
func (h Host) GUID() mad.GUID { return 0x0002c90300000001 + mad.GUID(h)<<4 }

// GID returns the port's GID.
func (h Host) GID() mad.GID { return mad.NewGID(mad.DefaultPrefix, h.GUID()) }

const (
	hostsPerLeaf = 4
	spines       = 2
)

// link returns the width and speed of a host's cable. They vary, so that paths do.
func (h Host) link() string { return [...]string{"4xQDR", "4xQDR", "4xDDR", "4xQDR", "1xSDR"}[h%5] }

// topology describes, as ibnetdiscover would, leaves "leaf0" and on, each with a cable to
// "spine0" and to "spine1". Its LIDs are 0: OpenSM assigns them.
func topology(hosts int) string {
	var b strings.Builder
	leaves := (hosts + hostsPerLeaf - 1) / hostsPerLeaf
	for h := range Host(hosts) {
		fmt.Fprintf(&b, "caguid=%v\nHca 1 %q\n", h.GUID()-1, h)
		fmt.Fprintf(&b, "[1] \"leaf%d\"[%d] # lid 0 lmc 0 \"\" lid 0 %s\n\n", h/hostsPerLeaf, h%hostsPerLeaf+1, h.link())
	}
	for leaf := range leaves {
		fmt.Fprintf(&b, "Switch %d \"leaf%d\"\n", hostsPerLeaf+spines, leaf)
		for h := Host(leaf * hostsPerLeaf); h < Host(min(hosts, (leaf+1)*hostsPerLeaf)); h++ {
			fmt.Fprintf(&b, "[%d] %q[1] # lid 0 %s\n", h%hostsPerLeaf+1, h, h.link())
		}
		for spine := range spines {
			fmt.Fprintf(&b, "[%d] \"spine%d\"[%d] # lid 0 4xQDR\n", hostsPerLeaf+spine+1, spine, leaf+1)
		}
		b.WriteString("\n")
	}
	for spine := range spines {
		fmt.Fprintf(&b, "Switch %d \"spine%d\"\n", leaves, spine)
		for leaf := range leaves {
			fmt.Fprintf(&b, "[%d] \"leaf%d\"[%d] # lid 0 4xQDR\n", leaf+1, leaf, hostsPerLeaf+spine+1)
		}
		b.WriteString("\n")
	}
	return b.String()
}
