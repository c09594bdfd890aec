package mad

import "bytes"

// NodeRecordSize is a NodeRecord's length on the wire. A table pads it to 112.
const NodeRecordSize = 108

// The components of a NodeRecord that lookups use.
const (
	NodeLID         Mask = 1 << 0
	NodeNodeType    Mask = 1 << 4
	NodeNodeGUID    Mask = 1 << 7
	NodePortGUID    Mask = 1 << 8
	NodeDescription Mask = 1 << 14
)

// NodeType is the kind of a node.
type NodeType uint8

// The kinds of nodes.
const (
	NodeCA     NodeType = 1
	NodeSwitch NodeType = 2
	NodeRouter NodeType = 3
)

// NodeRecord describes one port of a node.
type NodeRecord struct {
	LID          LID      `json:"lid"`
	BaseVersion  uint8    `json:"base_version"`
	ClassVersion uint8    `json:"class_version"`
	Type         NodeType `json:"node_type"`
	Ports        uint8    `json:"ports"`
	SystemGUID   GUID     `json:"system_guid"`
	NodeGUID     GUID     `json:"node_guid"`
	PortGUID     GUID     `json:"port_guid"`
	PartitionCap uint16   `json:"partition_cap"`
	DeviceID     uint16   `json:"device_id"`
	Revision     uint32   `json:"revision"`
	Port         uint8    `json:"port"`
	VendorID     uint32   `json:"vendor_id"`
	Description  string   `json:"description"` // any bytes that the node chose: quote before printing
}

// ParseNodeRecord decodes the NodeRecord at the start of b.
func ParseNodeRecord(b []byte) (NodeRecord, error) {
	if len(b) < NodeRecordSize {
		return NodeRecord{}, short("NodeRecord", b, NodeRecordSize)
	}
	return NodeRecord{
		LID: LID(be.Uint16(b)), BaseVersion: b[4], ClassVersion: b[5], Type: NodeType(b[6]), Ports: b[7],
		SystemGUID: GUID(be.Uint64(b[8:])), NodeGUID: GUID(be.Uint64(b[16:])), PortGUID: GUID(be.Uint64(b[24:])),
		PartitionCap: be.Uint16(b[32:]), DeviceID: be.Uint16(b[34:]), Revision: be.Uint32(b[36:]),
		Port: b[40], VendorID: be.Uint32(b[40:]) & 0xffffff, Description: parseText(b[44:]),
	}, nil
}

// Append appends the record's wire form to b, without a table's padding.
func (n NodeRecord) Append(b []byte) []byte {
	b = be.AppendUint16(b, uint16(n.LID))
	b = append(b, 0, 0, n.BaseVersion, n.ClassVersion, byte(n.Type), n.Ports)
	b = be.AppendUint64(b, uint64(n.SystemGUID))
	b = be.AppendUint64(b, uint64(n.NodeGUID))
	b = be.AppendUint64(b, uint64(n.PortGUID))
	b = be.AppendUint16(b, n.PartitionCap)
	b = be.AppendUint16(b, n.DeviceID)
	b = be.AppendUint32(b, n.Revision)
	b = be.AppendUint32(b, uint32(n.Port)<<24|n.VendorID&0xffffff)
	return appendText(b, n.Description)
}

// textSize is the length of a node description or a service name, padded with NULs.
const textSize = 64

func parseText(b []byte) string { return untilNUL(b[:textSize]) }

func untilNUL(b []byte) string {
	text, _, _ := bytes.Cut(b, []byte{0})
	return string(text)
}

func appendText(b []byte, s string) []byte {
	var field [textSize]byte
	copy(field[:], s)
	return append(b, field[:]...)
}
