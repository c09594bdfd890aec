package sim

import (
	"slices"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

// server is the SA's one worker, and its queue.
type server struct {
	agents   [managers]port.Agent
	queue    fifo[request]
	working  bool
	reported bool // the last job was a Report: they take turns with requests
	starting int  // first sweeps under way, during which requests are dropped
}

type request struct {
	query
	arrived time.Time
}

// listen takes the SA's methods on a node that runs an SM. A standby holds them too.
func (f *Fabric) listen(node int) {
	agent, err := f.Port(node).Register(func(p port.Packet) { f.enqueue(node, p) },
		mad.Get, mad.Set, mad.GetTable, mad.GetMulti, mad.Delete)
	if err != nil {
		panic("sim: a new port refused the SA: " + err.Error())
	}
	f.server.agents[node-f.cfg.Nodes] = agent
}

func (f *Fabric) enqueue(node int, p port.Packet) {
	if len(p.Message) < mad.Size {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stats.Requests[Request{p.Message.Attr(), p.Message.Method()}]++
	if node != f.subnet.master.index || f.faults.Silent || f.server.starting > 0 || f.server.queue.len() >= f.cfg.Queue {
		f.stats.Dropped++
		return
	}
	f.server.queue.push(request{query{Message: slices.Clone(p.Message), from: p.From}, time.Now()})
	f.wakeServer()
}

func (f *Fabric) wakeServer() {
	if !f.server.working {
		f.server.working = true
		now := time.Now()
		f.loop.at(now, func() { f.work(now) })
	}
}

// work does the next job. Each starts when the last should have ended, not when its
// timer fired, so that coarse real timers do not lower the SA's rate.
func (f *Fabric) work(start time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	s := &f.server
	var resp mad.Message
	var req request
	cost := f.cfg.TransactionCost
	if s.reported = (!s.reported || s.queue.len() == 0) && f.sendNextReport(); !s.reported {
		if req, s.working = s.queue.pop(); !s.working {
			return
		}
		if req.arrived.After(start) {
			start = req.arrived
		}
		var records int
		resp, records = f.respond(req.query)
		cost += time.Duration(records) * f.cfg.RecordCost
	}
	f.stats.Busy += cost
	agent, end := s.agents[f.subnet.master.index-f.cfg.Nodes], start.Add(cost)
	f.loop.at(end, func() {
		if resp != nil && agent.Send(resp, req.from, 0) != nil {
			f.mu.Lock()
			f.stats.Dropped++
			f.mu.Unlock()
		}
		f.work(end)
	})
}

// respond applies the faults to the SA's answer. It returns what is left to send, and
// the number of table records that had to be found.
func (f *Fabric) respond(q query) (resp mad.Message, records int) {
	fault := TablesWhole
	if isBulk(q.Message) {
		fault = f.faults.Tables
	}
	switch {
	case f.faults.Silent, fault == TablesIgnored:
	case f.faults.Busy:
		resp = q.AppendError(nil, mad.StatusBusy)
	case fault == TablesRefused:
		resp = q.AppendError(nil, mad.StatusNoResources)
	default:
		resp = f.subnet.answer(q)
	}
	if resp == nil {
		f.stats.Dropped++
		return nil, 0
	}
	for range resp.Records() {
		records++
	}
	f.stats.Records += uint64(records)
	switch {
	case !resp.Method().IsTable():
		return resp, 0
	case fault == TablesCut && len(resp) > mad.Size:
		f.post(f.fromSA(resp[:mad.Size], q.from))
		return nil, records
	}
	return resp, records
}

// isBulk reports whether req asks for a table of the whole fabric.
func isBulk(req mad.Message) bool {
	if req.Method() != mad.GetTable {
		return false
	}
	if req.Attr() == mad.AttrPathRecord {
		return req.Mask()&(mad.PathSGID|mad.PathSLID) == 0 || req.Mask()&(mad.PathDGID|mad.PathDLID) == 0
	}
	return req.Mask() == 0
}

// fromSA addresses a packet that the SA sends past its port's RMPP and TID handling.
func (f *Fabric) fromSA(m mad.Message, to port.Addr) Packet {
	return Packet{
		SLID: f.subnet.master.lid, SQP: port.GSIQP, DLID: to.LID, DQP: to.QP, SL: to.SL, PKey: mad.DefaultPKey, MAD: m,
	}
}
