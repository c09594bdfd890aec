package qospolicy

import "github.com/saproxy/saproxy/mad"

// block is a part of the file between NAME and end-NAME.
type block struct {
	blocks   map[string]block
	keys     map[string]syntax
	required []string // keys
	notEmpty bool
}

// syntax is what follows a key.
type syntax uint8

const (
	oneString syntax = iota // once in a block, as is oneNumber
	oneNumber
	stringList
	numberList
	rangeList
	rangeListOrAll // or *
	pairList       // of VL:weight
	nodeTypeList
)

const ulpBlock = "qos-ulps"

var grammar = block{blocks: map[string]block{
	ulpBlock: {notEmpty: true},
	"port-groups": {notEmpty: true, blocks: map[string]block{
		"port-group": {required: []string{"name:"}, keys: map[string]syntax{
			"name:": oneString, "use:": oneString, "port-guid:": rangeList, "port-name:": stringList,
			"pkey:": rangeList, "partition:": stringList, "node-type:": nodeTypeList,
		}},
	}},
	"qos-setup": {blocks: map[string]block{
		"vlarb-tables": {blocks: map[string]block{
			"vlarb-scope": {keys: map[string]syntax{
				"group:": stringList, "across:": stringList,
				"vlarb-high:": pairList, "vlarb-low:": pairList, "vl-high-limit:": numberList,
			}},
		}},
		"sl2vl-tables": {blocks: map[string]block{
			"sl2vl-scope": {required: []string{"sl2vl-table:"}, keys: map[string]syntax{
				"group:": stringList, "across:": stringList, "across-from:": stringList, "across-to:": stringList,
				"from:": rangeListOrAll, "to:": rangeListOrAll, "sl2vl-table:": numberList,
			}},
		}},
	}},
	"qos-levels": {blocks: map[string]block{
		"qos-level": {required: []string{"name:", "sl:"}, keys: map[string]syntax{
			"name:": oneString, "use:": oneString, "sl:": oneNumber, "mtu-limit:": oneNumber, "rate-limit:": oneNumber,
			"packet-life:": oneNumber, "path-bits:": rangeList, "pkey:": rangeList,
		}},
	}},
	"qos-match-rules": {blocks: map[string]block{
		"qos-match-rule": {required: []string{"qos-level-name:"}, keys: map[string]syntax{
			"use:": oneString, "qos-level-name:": oneString, "source:": stringList, "destination:": stringList,
			"qos-class:": rangeList, "service-id:": rangeList, "pkey:": rangeList,
		}},
	}},
}}

// keywords returns the words of b and of all within it.
func keywords(name string, b block) (all []string) {
	if name != "" {
		all = append(all, name, "end-"+name)
	}
	for key := range b.keys {
		all = append(all, key)
	}
	for name, inner := range b.blocks {
		all = append(all, keywords(name, inner)...)
	}
	return all
}

// ulp is a kind of rule in qos-ulps. One that ends in a colon is followed by the SL, any
// other by ranges, a colon and the SL.
type ulp struct {
	of      subject
	implied set    // the ranges of a rule that gives none
	base    uint64 // if not 0, the ranges are port numbers, to be added to this
}

// subject is what the ranges of a ULP rule are tested against.
type subject uint8

const (
	ofServiceIDs subject = iota
	ofPKeys
	ofSources
	ofTargets
	ofBothEnds
	ofNothing
)

const lastPort = 0xffff

// The ServiceIDs that OpenSM gives the ULPs.
var (
	sdpBase = uint64(0x0001_0000)
	tcpBase = uint64(mad.TCPService(0))
	rdsID   = tcpBase + 18634
	iserID  = tcpBase + 3260
)

var ulps = map[string]ulp{
	"default:":   {of: ofNothing},
	"ipoib:":     {of: ofPKeys, implied: set{{0x7fff, 0x7fff}}},
	"ipoib,pkey": {of: ofPKeys},
	"any,pkey":   {of: ofPKeys},

	"srp,target-port-guid":        {of: ofTargets},
	"any,target-port-guid":        {of: ofTargets},
	"any,source-port-guid":        {of: ofSources},
	"any,source-target-port-guid": {of: ofBothEnds},

	"any,service-id": {},
	"sdp:":           {implied: set{{sdpBase, sdpBase + lastPort}}},
	"sdp,port-num":   {base: sdpBase},
	"rds:":           {implied: set{{rdsID, rdsID}}},
	"rds,port-num":   {base: tcpBase},
	"iser:":          {implied: set{{iserID, iserID}}},
	"iser,port-num":  {base: tcpBase},
}
