package lab

import (
	"fmt"
	"slices"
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

// Link is a cable's width and speed as ibnetdiscover prints them: 1x, 2x, 4x, 8x or 12x, and
// SDR, DDR, QDR, FDR, EDR or HDR.
type Link string

// MaxHosts is the size of the largest fat tree that the lab is known to run.
const MaxHosts = 4096

// Tree is a fabric of two levels: leaves "leaf0" and on, each with a cable to every spine,
// "spine0" and on. A leaf's ports lead first to its hosts, and then to the spines.
type Tree struct {
	Hosts, HostsPerLeaf, Spines int
	// HostLink gives a host's cable, and Uplink that between a leaf and a spine.
	HostLink func(Host) Link
	Uplink   func(leaf, spine int) Link
	// Tavors are the hosts with an InfiniHost adapter, whose MTU OpenSM lowers with enable_quirks.
	Tavors []Host
}

// smallTree has four hosts to a leaf, and two spines. Its hosts' cables vary, so that paths do.
func smallTree(hosts int) Tree {
	return Tree{
		Hosts: hosts, HostsPerLeaf: 4, Spines: 2,
		HostLink: func(h Host) Link { return [...]Link{"4xQDR", "4xQDR", "4xDDR", "4xQDR", "1xSDR"}[h%5] },
		Uplink:   func(int, int) Link { return "4xQDR" },
	}
}

// FatTree is an uneven cluster of up to MaxHosts, with 4 to 32 hosts to a leaf and 4 to 8 spines.
// Its links are 4xEDR, but every 50th host's from host 5 on, and one uplink of every 16th leaf
// from leaf 1 on, came up as 1x.
func FatTree(hosts int) Tree {
	perLeaf := min(max(hosts/16, 4), 32)
	return Tree{
		Hosts: hosts, HostsPerLeaf: perLeaf, Spines: max(perLeaf/4, 4),
		HostLink: func(h Host) Link { return narrowIf(h%50 == 5) },
		Uplink:   func(leaf, spine int) Link { return narrowIf(leaf%16 == 1 && spine == leaf/16%4) },
	}
}

func narrowIf(narrow bool) Link {
	if narrow {
		return "1xEDR"
	}
	return "4xEDR"
}

// Leaves returns the number of leaves.
func (t Tree) Leaves() int { return (t.Hosts + t.HostsPerLeaf - 1) / t.HostsPerLeaf }

// UplinkPort names a leaf's port to a spine for ibsim's console, as in `Unlink "leaf0"[5]`.
func (t Tree) UplinkPort(leaf, spine int) string {
	return fmt.Sprintf("\"leaf%d\"[%d]", leaf, t.HostsPerLeaf+spine+1)
}

// sizeFlags tells ibsim how much room the tree takes.
func (t Tree) sizeFlags() []string {
	switches := t.Leaves() + t.Spines
	ports := t.Hosts + t.Leaves()*(t.HostsPerLeaf+2*t.Spines) + switches
	return []string{"-N", fmt.Sprint(t.Hosts + switches), "-S", fmt.Sprint(switches), "-P", fmt.Sprint(ports)}
}

// topology describes the tree as ibnetdiscover would. Its LIDs are 0: OpenSM assigns them.
func (t Tree) topology() string {
	var b strings.Builder
	for h := range Host(t.Hosts) {
		device := "devid=0"
		if slices.Contains(t.Tavors, h) {
			device = "vendid=0x2c9\ndevid=0x5a44"
		}
		fmt.Fprintf(&b, "%s\ncaguid=%v\nHca 1 %q\n", device, h.GUID()-1, h)
		fmt.Fprintf(&b, "[1] \"leaf%d\"[%d] # lid 0 lmc 0 \"\" lid 0 %s\n\n", int(h)/t.HostsPerLeaf, int(h)%t.HostsPerLeaf+1, t.HostLink(h))
	}
	for leaf := range t.Leaves() {
		fmt.Fprintf(&b, "Switch %d \"leaf%d\"\n", t.HostsPerLeaf+t.Spines, leaf)
		for h := leaf * t.HostsPerLeaf; h < min(t.Hosts, (leaf+1)*t.HostsPerLeaf); h++ {
			fmt.Fprintf(&b, "[%d] %q[1] # lid 0 %s\n", h%t.HostsPerLeaf+1, Host(h), t.HostLink(Host(h)))
		}
		for spine := range t.Spines {
			fmt.Fprintf(&b, "[%d] \"spine%d\"[%d] # lid 0 %s\n", t.HostsPerLeaf+spine+1, spine, leaf+1, t.Uplink(leaf, spine))
		}
		b.WriteString("\n")
	}
	for spine := range t.Spines {
		fmt.Fprintf(&b, "Switch %d \"spine%d\"\n", t.Leaves(), spine)
		for leaf := range t.Leaves() {
			fmt.Fprintf(&b, "[%d] %s # lid 0 %s\n", leaf+1, t.UplinkPort(leaf, spine), t.Uplink(leaf, spine))
		}
		b.WriteString("\n")
	}
	return b.String()
}
