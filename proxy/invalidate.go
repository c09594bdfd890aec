package proxy

import (
	"maps"
	"slices"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/cache"
)

// noteNotice drops what a notice bears on. It sends nothing: with thousands of proxies
// hearing the same, only a client's next query fetches the port again.
func (e *Engine) noteNotice(n mad.Notice) {
	if !e.fabric.awake || !n.Generic {
		return
	}
	subject, _ := n.Subject()
	switch n.Trap {
	case mad.TrapPortUp:
		e.invalidate(subject.GUID(), cache.Arrived, causePortUp)
	case mad.TrapPortDown:
		e.invalidate(subject.GUID(), cache.Left, causePortDown)
	case mad.TrapLinkChanged:
		if e.cfg.Notices.LinkChanges {
			e.linkChanged()
		}
	case mad.TrapPortChanged:
		// The SM reads a new description only after the trap, as it reroutes after trap 65.
		// No path changes, so the journal alone hears of it, and the LRU keeps its entries.
		if e.replica.tables[tableID{attr: mad.AttrNodeRecord}] != nil {
			e.count.invalidations[causePortChanged]++
			e.note(n.IssuerGID.GUID(), cache.Left)
		}
	}
}

// invalidate drops what is held about one port, and returns how many entries that was.
func (e *Engine) invalidate(guid mad.GUID, change cache.Change, why cause) int {
	if guid == 0 || guid == e.info.GID.GUID() {
		return e.flush(why)
	}
	e.count.invalidations[why]++
	return e.note(guid, change) + e.lru.Invalidate(guid, change)
}

// note writes a change into the journal, and returns how much was dropped to make room.
func (e *Engine) note(guid mad.GUID, change cache.Change) (dropped int) {
	if e.journal.Full() {
		dropped = e.flush(causePortChanged)
		e.journal.Reset()
	}
	e.journal.Note(guid, change, e.now())
	return dropped
}

// flush drops everything, and returns how many entries and paths that was.
func (e *Engine) flush(why cause) int {
	n := e.lru.Len()
	for _, t := range e.replica.tables {
		n += t.records()
	}
	if n > 0 {
		e.count.invalidations[why]++
	}
	e.dropAll()
	e.schedulePinned()
	return n
}

func (e *Engine) dropAll() {
	e.journal.Flush()
	e.lru.Purge()
	e.replica.demand.Reset()
	e.replica.pinning.stop()
	// Empty them all before any query that waits for one goes on.
	tables := slices.Collect(maps.Values(e.replica.tables))
	clear(e.replica.tables)
	for _, t := range tables {
		e.endTable(t)
	}
	e.wantTraps()
}

// surprise handles an answer that differs from the one held, with no notice to explain
// it. Whatever changed it, such as a partition or QoS edit, may have changed any other.
func (e *Engine) surprise() {
	e.log.Info("a path changed without a notice, so all will be fetched again")
	e.flush(causeDifference)
	e.scheduleQoS(0)
}

// noteWrite is called before and after a client's Set or Delete reaches the SA.
func (e *Engine) noteWrite(req mad.Message) {
	if t := e.replica.tables[tableID{attr: mad.AttrServiceRecord}]; t != nil && req.Attr() == mad.AttrServiceRecord {
		if t.directory != nil {
			e.count.invalidations[causeService]++
		}
		e.emptyTable(t)
	}
}

// Flush drops all that is held, and returns how many entries and table records that was.
func (e *Engine) Flush() (n int) {
	e.locked(func() { n = e.flush(causeManual) })
	return n
}

// FlushGID drops what is held about one port, and returns how many entries and paths that was.
func (e *Engine) FlushGID(gid mad.GID) (n int) {
	e.locked(func() { n = e.flushPort(gid.GUID()) })
	return n
}

func (e *Engine) flushPort(guid mad.GUID) (n int) {
	if guid != e.info.GID.GUID() {
		e.eachRow(func(t *table, row int) {
			if t.paths.GUID(row) == guid && !e.journal.Doubts(guid, t.stamp) {
				n++
			}
		})
	}
	return n + e.invalidate(guid, cache.Arrived, causeManual)
}

// FlushLID is FlushGID for whichever port has, or is held to have, the LID.
func (e *Engine) FlushLID(lid mad.LID) (n int) {
	e.locked(func() {
		guids := map[mad.GUID]bool{cache.AnyPort: true}
		note := func(gid mad.GID, its mad.LID) {
			if its>>e.info.LMC == lid>>e.info.LMC {
				guids[gid.GUID()] = true
			}
		}
		note(e.info.GID, e.info.LID)
		for _, entry := range e.lru.Entries() {
			for i := range entry.Len() {
				p := entry.Path(i)
				note(p.DGID, p.DLID)
				note(p.SGID, p.SLID)
			}
		}
		e.eachRow(func(t *table, row int) { note(t.paths.Destination(row)) })
		if t := e.replica.tables[tableID{attr: mad.AttrNodeRecord}]; t != nil && t.directory != nil {
			req := mad.NewRequest(mad.Get, mad.AttrNodeRecord, mad.NodeLID, mad.NodeRecord{LID: lid}.Append(nil))
			if resp, ok := t.directory.AppendReply(nil, req, func(mad.GUID) bool { return false }); ok {
				node, _ := mad.ParseNodeRecord(resp.Data())
				guids[node.PortGUID] = true
			}
		}
		for guid := range guids {
			n += e.flushPort(guid)
		}
	})
	return n
}

func (e *Engine) eachRow(visit func(t *table, row int)) {
	for _, t := range e.replica.tables {
		for row := 0; t.paths != nil && row < t.paths.Len(); row++ {
			visit(t, row)
		}
	}
}
