package fetch

import (
	"slices"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/internal/store"
	"github.com/saproxy/saproxy/proxy/port"
)

// partitions is how many ports each partition had in its last table. There are at most
// as many as the port has P_Keys.
//
// For a table with a P_Key, OpenSM logs an error for every port that shares some partition
// with the asker, but not that one. So such a table is fetched unasked only if its partition
// is most of the fabric.
type partitions map[mad.PKey]int

// partitionOf returns the partition that limits a table, if it may leave ports out.
func partitionOf(id store.TableID, local *port.Info) (mad.PKey, bool) {
	key := cache.Key(id.Shape)
	pkey := key.Path().PKey.Partition()
	// Every port is in the default partition, and a full member reaches them all.
	whole := pkey == mad.DefaultPKey.Partition() && slices.Contains(local.PKeys, mad.DefaultPKey)
	return pkey, key.Mask().Has(mad.PathPKey) && !whole
}

// isMost reports whether so many ports are most of a fabric of the given size.
func isMost(members, ports int) bool { return 3*members >= 2*ports }
