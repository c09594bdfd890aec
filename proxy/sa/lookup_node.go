package sa

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/saproxy/saproxy/mad"
)

// maxName is the length of a node description or a service name.
const maxName = 64

// Target names a port, or all the ports of a node. The zero value is every port.
type Target struct {
	by   mad.Mask // the NodeRecord component that finds it
	node mad.NodeRecord
	gid  *mad.GID // if given whole
}

// ByGID names a port by its GID.
func ByGID(gid mad.GID) Target {
	return Target{mad.NodePortGUID, mad.NodeRecord{PortGUID: gid.GUID()}, &gid}
}

// ByLID names a port by its LID.
func ByLID(lid mad.LID) Target { return Target{by: mad.NodeLID, node: mad.NodeRecord{LID: lid}} }

// ByPortGUID names a port by its GUID.
func ByPortGUID(guid mad.GUID) Target {
	return Target{by: mad.NodePortGUID, node: mad.NodeRecord{PortGUID: guid}}
}

// ByNodeGUID names the ports of a node by its GUID.
func ByNodeGUID(guid mad.GUID) Target {
	return Target{by: mad.NodeNodeGUID, node: mad.NodeRecord{NodeGUID: guid}}
}

// ByName names the ports of the nodes that have this description, as in "n01 mlx5_0".
// If there are none and name is one word, it names those whose description starts with
// that word, in either case. That takes the table of all nodes.
func ByName(name string) Target {
	return Target{by: mad.NodeDescription, node: mad.NodeRecord{Description: name}}
}

func (t Target) String() string {
	switch {
	case t.gid != nil:
		return t.gid.String()
	case t.by == mad.NodeLID:
		return fmt.Sprintf("LID %d", t.node.LID)
	case t.by == mad.NodePortGUID:
		return fmt.Sprintf("port GUID %v", t.node.PortGUID)
	case t.by == mad.NodeNodeGUID:
		return fmt.Sprintf("node GUID %v", t.node.NodeGUID)
	case t.by == mad.NodeDescription:
		return fmt.Sprintf("node %q", t.node.Description)
	}
	return "all ports"
}

// Nodes returns a NodeRecord for each of the target's ports.
func (l Lookup) Nodes(ctx context.Context, t Target) ([]mad.NodeRecord, error) {
	nodes, err := l.nodes(ctx, t)
	return nodes, about("looking up", t, err)
}

func (l Lookup) nodes(ctx context.Context, t Target) ([]mad.NodeRecord, error) {
	name := t.node.Description
	if len(name) > maxName {
		return nil, fmt.Errorf("a node's name has at most %d bytes", maxName)
	}
	req := mad.NewRequest(mad.GetTable, mad.AttrNodeRecord, t.by, t.node.Append(nil))
	nodes, err := records(ctx, l, req, mad.ParseNodeRecord)
	if name == "" || strings.Contains(name, " ") || !errors.Is(err, ErrNotFound) {
		return nodes, err
	}
	nodes, err = l.nodes(ctx, Target{})
	nodes = slices.DeleteFunc(nodes, func(n mad.NodeRecord) bool { return !namesHost(name, n.Description) })
	switch {
	case err != nil:
		return nodes, fmt.Errorf("no node has exactly that description, and in the search of all nodes: %w", err)
	case len(nodes) == 0:
		return nil, ErrNotFound
	}
	return nodes, nil
}

// gids returns the GIDs of the target's ports, which takes a query unless t holds one.
func (l Lookup) gids(ctx context.Context, t Target) ([]mad.GID, error) {
	if t.gid != nil {
		return []mad.GID{*t.gid}, nil
	}
	if t.by == mad.NodePortGUID {
		return []mad.GID{mad.NewGID(l.GID.Prefix(), t.node.PortGUID)}, nil
	}
	nodes, err := l.nodes(ctx, t)
	gids := make([]mad.GID, len(nodes))
	for i, n := range nodes {
		gids[i] = mad.NewGID(l.GID.Prefix(), n.PortGUID)
	}
	return gids, err
}
