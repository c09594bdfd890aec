package mad

import (
	"iter"
	"maps"
	"slices"
)

// Component is one field of an SA record, for programs that handle records of any attribute.
type Component struct {
	Name string // as in the JSON of the record's type
	Mask Mask   // its bits in a query's component mask; 0 if it has none, or they are not known
	Key  bool   // with the other keys, it tells a table's records apart
	Form Form

	Bit, Width int // where it begins, and its bits; a width of 0 is the rest of the record
}

// Form is how a Component is written for people.
type Form uint8

// The forms.
const (
	AsDecimal Form = iota
	AsFlag
	AsHex
	AsMTU
	AsRate
	AsGID
	AsText
	AsBytes
)

// Layouts returns the components of the attributes that have a known layout, in their order
// on the wire, without reserved bits and secret keys. The caller must not change them.
func Layouts() iter.Seq2[Attr, []Component] { return maps.All(layouts) }

// field describes width bits that start at bit of byte at.
func field(name string, form Form, at, bit, width int, mask Mask) Component {
	return Component{Name: name, Mask: mask, Form: form, Bit: 8*at + bit, Width: width}
}

func key(name string, form Form, at, width int, mask Mask) Component {
	c := field(name, form, at, 0, width, mask)
	c.Key = true
	return c
}

func informLayout(at int) []Component {
	return []Component{
		field("gid", AsGID, at, 0, 128, 0),
		field("lid_begin", AsDecimal, at+16, 0, 16, 0),
		field("lid_end", AsDecimal, at+18, 0, 16, 0),
		field("generic", AsFlag, at+22, 0, 8, 0),
		field("subscribe", AsFlag, at+23, 0, 8, 0),
		field("type", AsDecimal, at+24, 0, 16, 0),
		key("trap", AsDecimal, at+26, 16, 0),
		field("qpn", AsDecimal, at+28, 0, 24, 0),
		field("resp_time", AsDecimal, at+31, 3, 5, 0),
		field("producer", AsDecimal, at+33, 0, 24, 0),
	}
}

var layouts = map[Attr][]Component{
	AttrPathRecord: {
		field("service_id", AsHex, 0, 0, 64, PathServiceID),
		key("dgid", AsGID, 8, 128, PathDGID),
		key("sgid", AsGID, 24, 128, PathSGID),
		field("dlid", AsDecimal, 40, 0, 16, PathDLID),
		field("slid", AsDecimal, 42, 0, 16, PathSLID),
		field("raw_traffic", AsFlag, 44, 0, 1, PathRawTraffic),
		field("flow_label", AsDecimal, 44, 4, 20, PathFlowLabel),
		field("hop_limit", AsDecimal, 47, 0, 8, PathHopLimit),
		field("tclass", AsDecimal, 48, 0, 8, PathTClass),
		field("reversible", AsFlag, 49, 0, 1, PathReversible),
		field("numb_path", AsDecimal, 49, 1, 7, PathNumbPath),
		field("pkey", AsHex, 50, 0, 16, PathPKey),
		field("qos_class", AsDecimal, 52, 0, 12, PathQoSClass),
		field("sl", AsDecimal, 53, 4, 4, PathSL),
		field("mtu_selector", AsDecimal, 54, 0, 2, PathMTUSelector),
		field("mtu", AsMTU, 54, 2, 6, PathMTU),
		field("rate_selector", AsDecimal, 55, 0, 2, PathRateSelector),
		field("rate", AsRate, 55, 2, 6, PathRate),
		field("life_selector", AsDecimal, 56, 0, 2, PathLifeSelector),
		field("life", AsDecimal, 56, 2, 6, PathLife),
		field("preference", AsDecimal, 57, 0, 8, PathPreference),
	},
	AttrNodeRecord: {
		field("lid", AsDecimal, 0, 0, 16, NodeLID),
		field("base_version", AsDecimal, 4, 0, 8, 1<<2),
		field("class_version", AsDecimal, 5, 0, 8, 1<<3),
		field("node_type", AsDecimal, 6, 0, 8, NodeNodeType),
		field("ports", AsDecimal, 7, 0, 8, 1<<5),
		field("system_guid", AsHex, 8, 0, 64, 1<<6),
		field("node_guid", AsHex, 16, 0, 64, NodeNodeGUID),
		key("port_guid", AsHex, 24, 64, NodePortGUID),
		field("partition_cap", AsDecimal, 32, 0, 16, 1<<9),
		field("device_id", AsDecimal, 34, 0, 16, 1<<10),
		field("revision", AsDecimal, 36, 0, 32, 1<<11),
		field("port", AsDecimal, 40, 0, 8, 1<<12),
		field("vendor_id", AsDecimal, 41, 0, 24, 1<<13),
		field("description", AsText, 44, 0, 512, NodeDescription),
	},
	AttrServiceRecord: {
		key("service_id", AsHex, 0, 64, ServiceServiceID),
		key("gid", AsGID, 8, 128, ServiceGID),
		key("pkey", AsHex, 24, 16, ServicePKey),
		field("lease", AsDecimal, 28, 0, 32, ServiceLease),
		field("name", AsText, 48, 0, 512, ServiceName),
		field("data", AsBytes, 112, 0, 512, 0),
	},
	AttrMCMemberRecord: {
		key("mgid", AsGID, 0, 128, 1<<0),
		key("port_gid", AsGID, 16, 128, 1<<1),
		field("qkey", AsHex, 32, 0, 32, 1<<2),
		field("mlid", AsDecimal, 36, 0, 16, 1<<3),
		field("mtu_selector", AsDecimal, 38, 0, 2, 1<<4),
		field("mtu", AsMTU, 38, 2, 6, 1<<5),
		field("tclass", AsDecimal, 39, 0, 8, 1<<6),
		field("pkey", AsHex, 40, 0, 16, 1<<7),
		field("rate_selector", AsDecimal, 42, 0, 2, 1<<8),
		field("rate", AsRate, 42, 2, 6, 1<<9),
		field("life_selector", AsDecimal, 43, 0, 2, 1<<10),
		field("life", AsDecimal, 43, 2, 6, 1<<11),
		field("sl", AsDecimal, 44, 0, 4, 1<<12),
		field("flow_label", AsDecimal, 44, 4, 20, 1<<13),
		field("hop_limit", AsDecimal, 47, 0, 8, 1<<14),
		field("scope", AsDecimal, 48, 0, 4, 1<<15),
		field("join_state", AsDecimal, 48, 4, 4, 1<<16),
		field("proxy_join", AsFlag, 49, 0, 1, 1<<17),
	},
	AttrMultiPathRecord: {
		field("raw_traffic", AsFlag, 0, 0, 1, 0),
		field("flow_label", AsDecimal, 0, 4, 20, 0),
		field("hop_limit", AsDecimal, 3, 0, 8, 0),
		field("tclass", AsDecimal, 4, 0, 8, 0),
		field("reversible", AsFlag, 5, 0, 1, 0),
		field("numb_path", AsDecimal, 5, 1, 7, 0),
		field("pkey", AsHex, 6, 0, 16, 0),
		field("qos_class", AsDecimal, 8, 0, 12, 0),
		field("sl", AsDecimal, 9, 4, 4, 0),
		field("sgid_count", AsDecimal, 15, 0, 8, 0),
		field("dgid_count", AsDecimal, 16, 0, 8, 0),
		field("gids", AsBytes, 24, 0, 0, 0),
	},
	AttrClassPortInfo: {
		field("base_version", AsDecimal, 0, 0, 8, 0),
		field("class_version", AsDecimal, 1, 0, 8, 0),
		field("capability_mask", AsDecimal, 2, 0, 16, 0),
		field("capability_mask2", AsDecimal, 4, 0, 27, 0),
		field("resp_time", AsDecimal, 7, 3, 5, 0),
		field("addresses", AsBytes, 8, 0, 512, 0), // for redirection and traps
	},
	AttrNotice: {
		field("generic", AsFlag, 0, 0, 1, 0),
		field("type", AsDecimal, 0, 1, 7, 0),
		field("producer", AsDecimal, 1, 0, 24, 0),
		field("trap", AsDecimal, 4, 0, 16, 0),
		field("issuer_lid", AsDecimal, 6, 0, 16, 0),
		field("toggle", AsFlag, 8, 0, 1, 0),
		field("count", AsDecimal, 8, 1, 15, 0),
		field("details", AsBytes, 10, 0, 432, 0),
		field("issuer_gid", AsGID, 64, 0, 128, 0),
	},
	AttrInformInfo: informLayout(0),
	AttrInformInfoRecord: slices.Concat([]Component{
		key("subscriber", AsGID, 0, 128, InformSubscriberGID),
		field("enum", AsDecimal, 16, 0, 16, 1<<1),
	}, informLayout(24)),
	AttrLinkRecord: {
		key("from_lid", AsDecimal, 0, 16, RecordLID),
		key("from_port", AsDecimal, 2, 8, 1<<1),
		field("to_port", AsDecimal, 3, 0, 8, 1<<2),
		field("to_lid", AsDecimal, 4, 0, 16, 1<<3),
	},
	AttrPortInfoRecord: {
		key("lid", AsDecimal, 0, 16, RecordLID),
		key("port", AsDecimal, 2, 8, 1<<1),
		field("gid_prefix", AsHex, 12, 0, 64, 0),
		field("base_lid", AsDecimal, 20, 0, 16, 0),
		field("sm_lid", AsDecimal, 22, 0, 16, 0),
		field("capability_mask", AsHex, 24, 0, 32, 0),
		field("diag_code", AsDecimal, 28, 0, 16, 0),
		field("m_key_lease", AsDecimal, 30, 0, 16, 0),
		field("local_port", AsDecimal, 32, 0, 8, 0),
		field("width_enabled", AsDecimal, 33, 0, 8, 0),
		field("width_supported", AsDecimal, 34, 0, 8, 0),
		field("width_active", AsDecimal, 35, 0, 8, 0),
		field("speed_supported", AsDecimal, 36, 0, 4, 0),
		field("state", AsDecimal, 36, 4, 4, 0),
		field("physical_state", AsDecimal, 37, 0, 4, 0),
		field("down_default_state", AsDecimal, 37, 4, 4, 0),
		field("m_key_protect", AsDecimal, 38, 0, 2, 0),
		field("lmc", AsDecimal, 38, 5, 3, 0),
		field("speed_active", AsDecimal, 39, 0, 4, 0),
		field("speed_enabled", AsDecimal, 39, 4, 4, 0),
		field("neighbor_mtu", AsMTU, 40, 0, 4, 0),
		field("sm_sl", AsDecimal, 40, 4, 4, 0),
		field("data", AsBytes, 41, 0, 216, 0),
	},
	AttrSMInfoRecord: {
		field("lid", AsDecimal, 0, 0, 16, RecordLID),
		key("guid", AsHex, 4, 64, 1<<2),
		field("act_count", AsDecimal, 20, 0, 32, 0),
		field("priority", AsDecimal, 24, 0, 4, 0),
		field("state", AsDecimal, 24, 4, 4, 0),
	},
	AttrGUIDInfoRecord: {
		key("lid", AsDecimal, 0, 16, RecordLID),
		key("block", AsDecimal, 2, 8, RecordBlock),
		field("guids", AsBytes, 8, 0, 512, 0),
	},
	AttrServiceAssociationRecord: {field("name", AsText, 16, 0, 512, 1<<1)},
}
