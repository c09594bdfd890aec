package pcap

import (
	"slices"

	"github.com/saproxy/saproxy/mad"
)

// Attributes that package mad leaves opaque.
const (
	attrPortInfoRecord           mad.Attr = 0x12
	attrSMInfoRecord             mad.Attr = 0x18
	attrLinkRecord               mad.Attr = 0x20
	attrGUIDInfoRecord           mad.Attr = 0x30
	attrServiceAssociationRecord mad.Attr = 0x3b
)

// field describes width bits that start at bit of byte at.
func field(name string, kind fieldKind, at, bit, width int, mask mad.Mask) Field {
	return Field{Name: name, Mask: mask, kind: kind, bit: 8*at + bit, width: width}
}

func key(name string, kind fieldKind, at, width int, mask mad.Mask) Field {
	f := field(name, kind, at, 0, width, mask)
	f.Key = true
	return f
}

var opaqueFields = []Field{field("data", octets, 0, 0, 0, 0)}

func informFields(at int) []Field {
	return []Field{
		field("gid", gid, at, 0, 128, 0),
		field("lid_begin", number, at+16, 0, 16, 0),
		field("lid_end", number, at+18, 0, 16, 0),
		field("generic", flag, at+22, 0, 8, 0),
		field("subscribe", flag, at+23, 0, 8, 0),
		field("type", number, at+24, 0, 16, 0),
		key("trap", number, at+26, 16, 0),
		field("qpn", number, at+28, 0, 24, 0),
		field("resp_time", number, at+31, 3, 5, 0),
		field("producer", number, at+33, 0, 24, 0),
	}
}

var attrFields = map[mad.Attr][]Field{
	mad.AttrPathRecord: {
		field("service_id", hexNumber, 0, 0, 64, mad.PathServiceID),
		key("dgid", gid, 8, 128, mad.PathDGID),
		key("sgid", gid, 24, 128, mad.PathSGID),
		field("dlid", number, 40, 0, 16, mad.PathDLID),
		field("slid", number, 42, 0, 16, mad.PathSLID),
		field("raw_traffic", flag, 44, 0, 1, mad.PathRawTraffic),
		field("flow_label", number, 44, 4, 20, mad.PathFlowLabel),
		field("hop_limit", number, 47, 0, 8, mad.PathHopLimit),
		field("tclass", number, 48, 0, 8, mad.PathTClass),
		field("reversible", flag, 49, 0, 1, mad.PathReversible),
		field("numb_path", number, 49, 1, 7, mad.PathNumbPath),
		field("pkey", hexNumber, 50, 0, 16, mad.PathPKey),
		field("qos_class", number, 52, 0, 12, mad.PathQoSClass),
		field("sl", number, 53, 4, 4, mad.PathSL),
		field("mtu_selector", number, 54, 0, 2, mad.PathMTUSelector),
		field("mtu", mtu, 54, 2, 6, mad.PathMTU),
		field("rate_selector", number, 55, 0, 2, mad.PathRateSelector),
		field("rate", rate, 55, 2, 6, mad.PathRate),
		field("life_selector", number, 56, 0, 2, mad.PathLifeSelector),
		field("life", number, 56, 2, 6, mad.PathLife),
		field("preference", number, 57, 0, 8, mad.PathPreference),
	},
	mad.AttrNodeRecord: {
		field("lid", number, 0, 0, 16, mad.NodeLID),
		field("base_version", number, 4, 0, 8, 1<<2),
		field("class_version", number, 5, 0, 8, 1<<3),
		field("node_type", number, 6, 0, 8, mad.NodeNodeType),
		field("ports", number, 7, 0, 8, 1<<5),
		field("system_guid", hexNumber, 8, 0, 64, 1<<6),
		field("node_guid", hexNumber, 16, 0, 64, mad.NodeNodeGUID),
		key("port_guid", hexNumber, 24, 64, mad.NodePortGUID),
		field("partition_cap", number, 32, 0, 16, 1<<9),
		field("device_id", number, 34, 0, 16, 1<<10),
		field("revision", number, 36, 0, 32, 1<<11),
		field("port", number, 40, 0, 8, 1<<12),
		field("vendor_id", number, 41, 0, 24, 1<<13),
		field("description", text, 44, 0, 512, mad.NodeDescription),
	},
	mad.AttrServiceRecord: {
		key("service_id", hexNumber, 0, 64, mad.ServiceServiceID),
		key("gid", gid, 8, 128, mad.ServiceGID),
		key("pkey", hexNumber, 24, 16, mad.ServicePKey),
		field("lease", number, 28, 0, 32, mad.ServiceLease),
		field("name", text, 48, 0, 512, mad.ServiceName),
		field("data", octets, 112, 0, 512, 0),
	},
	mad.AttrMCMemberRecord: {
		key("mgid", gid, 0, 128, 1<<0),
		key("port_gid", gid, 16, 128, 1<<1),
		field("qkey", hexNumber, 32, 0, 32, 1<<2),
		field("mlid", number, 36, 0, 16, 1<<3),
		field("mtu_selector", number, 38, 0, 2, 1<<4),
		field("mtu", mtu, 38, 2, 6, 1<<5),
		field("tclass", number, 39, 0, 8, 1<<6),
		field("pkey", hexNumber, 40, 0, 16, 1<<7),
		field("rate_selector", number, 42, 0, 2, 1<<8),
		field("rate", rate, 42, 2, 6, 1<<9),
		field("life_selector", number, 43, 0, 2, 1<<10),
		field("life", number, 43, 2, 6, 1<<11),
		field("sl", number, 44, 0, 4, 1<<12),
		field("flow_label", number, 44, 4, 20, 1<<13),
		field("hop_limit", number, 47, 0, 8, 1<<14),
		field("scope", number, 48, 0, 4, 1<<15),
		field("join_state", number, 48, 4, 4, 1<<16),
		field("proxy_join", flag, 49, 0, 1, 1<<17),
	},
	mad.AttrMultiPathRecord: {
		field("raw_traffic", flag, 0, 0, 1, 0),
		field("flow_label", number, 0, 4, 20, 0),
		field("hop_limit", number, 3, 0, 8, 0),
		field("tclass", number, 4, 0, 8, 0),
		field("reversible", flag, 5, 0, 1, 0),
		field("numb_path", number, 5, 1, 7, 0),
		field("pkey", hexNumber, 6, 0, 16, 0),
		field("qos_class", number, 8, 0, 12, 0),
		field("sl", number, 9, 4, 4, 0),
		field("sgid_count", number, 15, 0, 8, 0),
		field("dgid_count", number, 16, 0, 8, 0),
		field("gids", octets, 24, 0, 0, 0),
	},
	mad.AttrClassPortInfo: {
		field("base_version", number, 0, 0, 8, 0),
		field("class_version", number, 1, 0, 8, 0),
		field("capability_mask", number, 2, 0, 16, 0),
		field("capability_mask2", number, 4, 0, 27, 0),
		field("resp_time", number, 7, 3, 5, 0),
		field("addresses", octets, 8, 0, 512, 0), // for redirection and traps
	},
	mad.AttrNotice: {
		field("generic", flag, 0, 0, 1, 0),
		field("type", number, 0, 1, 7, 0),
		field("producer", number, 1, 0, 24, 0),
		field("trap", number, 4, 0, 16, 0),
		field("issuer_lid", number, 6, 0, 16, 0),
		field("toggle", flag, 8, 0, 1, 0),
		field("count", number, 8, 1, 15, 0),
		field("details", octets, 10, 0, 432, 0),
		field("issuer_gid", gid, 64, 0, 128, 0),
	},
	mad.AttrInformInfo: informFields(0),
	mad.AttrInformInfoRecord: slices.Concat([]Field{
		key("subscriber", gid, 0, 128, mad.InformSubscriberGID),
		field("enum", number, 16, 0, 16, 1<<1),
	}, informFields(24)),
	attrLinkRecord: {
		key("from_lid", number, 0, 16, 1<<0),
		key("from_port", number, 2, 8, 1<<1),
		field("to_port", number, 3, 0, 8, 1<<2),
		field("to_lid", number, 4, 0, 16, 1<<3),
	},
	attrPortInfoRecord: {
		key("lid", number, 0, 16, 1<<0),
		key("port", number, 2, 8, 1<<1),
		field("gid_prefix", hexNumber, 12, 0, 64, 0),
		field("base_lid", number, 20, 0, 16, 0),
		field("sm_lid", number, 22, 0, 16, 0),
		field("capability_mask", hexNumber, 24, 0, 32, 0),
		field("diag_code", number, 28, 0, 16, 0),
		field("m_key_lease", number, 30, 0, 16, 0),
		field("local_port", number, 32, 0, 8, 0),
		field("width_enabled", number, 33, 0, 8, 0),
		field("width_supported", number, 34, 0, 8, 0),
		field("width_active", number, 35, 0, 8, 0),
		field("speed_supported", number, 36, 0, 4, 0),
		field("state", number, 36, 4, 4, 0),
		field("physical_state", number, 37, 0, 4, 0),
		field("down_default_state", number, 37, 4, 4, 0),
		field("m_key_protect", number, 38, 0, 2, 0),
		field("lmc", number, 38, 5, 3, 0),
		field("speed_active", number, 39, 0, 4, 0),
		field("speed_enabled", number, 39, 4, 4, 0),
		field("neighbor_mtu", mtu, 40, 0, 4, 0),
		field("sm_sl", number, 40, 4, 4, 0),
		field("data", octets, 41, 0, 216, 0),
	},
	attrSMInfoRecord: {
		field("lid", number, 0, 0, 16, 1<<0),
		key("guid", hexNumber, 4, 64, 1<<2),
		field("act_count", number, 20, 0, 32, 0),
		field("priority", number, 24, 0, 4, 0),
		field("state", number, 24, 4, 4, 0),
	},
	attrGUIDInfoRecord: {
		key("lid", number, 0, 16, 1<<0),
		key("block", number, 2, 8, 1<<1),
		field("guids", octets, 8, 0, 512, 0),
	},
	attrServiceAssociationRecord: {field("name", text, 16, 0, 512, 1<<1)},
}
