package names

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/sa"
)

// maxPorts is more than a subnet has LIDs. A directory learns no ports beyond it.
const maxPorts = 1 << 16

// Directory names ports: by the node name map, or else by their node's description.
// Its methods return "" for a port that it does not know, and a nil Directory knows none.
//
// A name is text from the fabric or from a file, so escape it for wherever it goes.
type Directory struct {
	names Map
	ports map[mad.GUID]knownPort
	lids  map[mad.LID]mad.GUID
}

type knownPort struct {
	node        mad.GUID
	description string
}

// NewDirectory returns a directory that knows only m, which may be nil.
func NewDirectory(m Map) *Directory {
	return &Directory{m, map[mad.GUID]knownPort{}, map[mad.LID]mad.GUID{}}
}

// Add learns a port's node, description and LID.
func (d *Directory) Add(n mad.NodeRecord) {
	if _, known := d.ports[n.PortGUID]; known || len(d.ports) < maxPorts {
		d.ports[n.PortGUID] = knownPort{n.NodeGUID, n.Description}
		d.AddLID(n.LID, n.PortGUID)
	}
}

// Learn asks the SA for the target's ports, and adds those that it gives: of a cut table, some.
func (d *Directory) Learn(ctx context.Context, l sa.Lookup, t sa.Target) error {
	nodes, err := l.Nodes(ctx, t)
	for _, node := range nodes {
		d.Add(node)
	}
	if errors.Is(err, sa.ErrCut) || errors.Is(err, sa.ErrNotFound) {
		return nil
	}
	return err
}

// AddLID learns which port has a LID, as a PathRecord tells.
func (d *Directory) AddLID(lid mad.LID, port mad.GUID) {
	if lid.IsUnicast() {
		d.lids[lid] = port
	}
}

// GUID returns the name of the port or the node with this GUID.
func (d *Directory) GUID(guid mad.GUID) string {
	if d == nil {
		return ""
	}
	p, known := d.ports[guid]
	if !known {
		return d.names[guid]
	}
	return cmp.Or(d.names[p.node], d.names[guid], p.description)
}

// GID returns the name of the port with this GID.
func (d *Directory) GID(gid mad.GID) string {
	if gid.IsMulticast() {
		return ""
	}
	return d.GUID(gid.GUID())
}

// LID returns the name of the port with this LID.
func (d *Directory) LID(lid mad.LID) string {
	if d == nil || d.lids[lid] == 0 {
		return ""
	}
	return d.GUID(d.lids[lid])
}

// Find returns, in order, the GUIDs that the map gives this name: whole, or if there are
// none, as a name's first word. Case does not matter.
func (m Map) Find(name string) []mad.GUID {
	var whole, byWord []mad.GUID
	for guid, theirs := range m {
		word, _, _ := strings.Cut(theirs, " ")
		if strings.EqualFold(theirs, name) {
			whole = append(whole, guid)
		} else if strings.EqualFold(word, name) {
			byWord = append(byWord, guid)
		}
	}
	if whole == nil {
		whole = byWord
	}
	slices.Sort(whole)
	return whole
}
