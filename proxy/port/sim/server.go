package sim

import (
	"cmp"
	"slices"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/rmpp"
)

// server is the SA's one worker, and its queue. The fabric's lock guards it.
type server struct {
	fabric   *Fabric
	queue    fifo[request]
	working  bool
	reported bool // the last job was a Report: they take turns with requests
	starting int  // first sweeps under way, during which requests are dropped
}

type request struct {
	query
	arrived time.Time
	at      endpoint
	agent   port.Agent
}

// listen takes the SA's methods on a node that runs an SM. A standby holds them too.
func (s *server) listen(at endpoint) {
	f := s.fabric
	var agent port.Agent // set before any other port exists
	agent, err := f.QP(at.node, at.qp).Register(func(p port.Packet) { s.enqueue(p, at, agent) },
		mad.Get, mad.Set, mad.GetTable, mad.GetMulti, mad.Delete)
	if err != nil {
		panic("sim: a new port refused the SA: " + err.Error())
	}
}

func (s *server) enqueue(p port.Packet, at endpoint, agent port.Agent) {
	f := s.fabric
	if len(p.Message) < mad.Size {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stats.Requests[Request{p.Message.Attr(), p.Message.Method()}]++
	serves := at == endpoint{f.subnet.master.index, port.GSIQP} || f.faults.Redirect && at == endpoint{f.standby().index, redirectQP}
	if !serves || f.faults.Silent || s.starting > 0 || s.queue.len() >= f.cfg.Queue {
		f.stats.Dropped++
		return
	}
	s.queue.push(request{query{Message: slices.Clone(p.Message), from: p.From}, time.Now(), at, agent})
	s.wake()
}

func (s *server) wake() {
	if !s.working {
		s.working = true
		now := time.Now()
		s.fabric.loop.at(now, func() { s.work(now) })
	}
}

// work does the next job. Each starts when the last should have ended, not when its
// timer fired, so that coarse real timers do not lower the SA's rate.
func (s *server) work(start time.Time) {
	f := s.fabric
	f.mu.Lock()
	defer f.mu.Unlock()
	var resp mad.Message
	var req request
	cost := f.cfg.TransactionCost
	var client mad.LID
	if !s.reported || s.queue.len() == 0 {
		client = f.reporter.sendNext()
	}
	if s.reported = client != 0; !s.reported {
		if req, s.working = s.queue.pop(); !s.working {
			return
		}
		if req.arrived.After(start) {
			start = req.arrived
		}
		resp, client = s.respond(req), req.from.LID
		cost += s.recordsCost(resp)
	}
	if n := f.subnet.owner(client); f.cfg.Weight != 0 && n != nil && n.index < f.cfg.Nodes {
		cost = time.Duration(float64(cost) * f.cfg.Weight)
	}
	f.stats.Busy += cost
	end, faults := start.Add(cost), f.faults
	wait := faults.Latency
	if resp != nil && req.Method() == mad.GetTable {
		wait += faults.TableLatency
	}
	f.loop.at(end, func() {
		if resp != nil && wait > 0 {
			f.loop.at(end.Add(wait), func() { s.send(req, resp, faults.Tables) })
		} else if resp != nil {
			s.send(req, resp, faults.Tables)
		}
		s.work(end)
	})
}

// respond applies the faults to the SA's answer. It returns nil for none.
func (s *server) respond(req request) (resp mad.Message) {
	f := s.fabric
	q, faults := req.query, f.faults
	q.logged = &f.stats.PartitionErrors
	if !isBulk(q.Message) {
		faults.Tables = TablesWhole
	}
	if faults.Busy {
		faults.Status = mad.StatusBusy
	}
	barred := faults.Trust != TrustAll && q.SMKey() != f.subnet.key && f.subnet.needsTrust(q)
	switch {
	case faults.Silent, faults.Tables == TablesIgnored:
	case faults.Redirect && req.at.qp != redirectQP:
		resp = f.redirection(q)
	case barred && faults.Trust == TrustOrDrop:
	case barred:
		resp = q.AppendError(nil, mad.StatusDenied)
	case faults.Status != mad.StatusOK && (faults.Share == 0 || f.rand.Float64() < faults.Share):
		resp = q.AppendError(nil, faults.Status)
	case faults.Tables == TablesRefused:
		resp = q.AppendError(nil, mad.StatusNoResources)
	default:
		resp = f.subnet.answer(q)
	}
	switch {
	case resp == nil:
		f.stats.Dropped++
	case faults.RandomSL && resp.Attr() == mad.AttrPathRecord && !q.Mask().Has(mad.PathSL):
		f.drawSLs(resp)
	case faults.HideSubscriptions && resp.Attr() == mad.AttrInformInfoRecord && resp.Status() == mad.StatusOK:
		resp = new(table).response(q.Message, mad.StatusOK)
	}
	return resp
}

// recordsCost counts the records of a response, and returns what they add to the SA's time.
func (s *server) recordsCost(resp mad.Message) time.Duration {
	f := s.fabric
	if resp == nil {
		return 0
	}
	records := 0
	for range resp.Records() {
		records++
	}
	f.stats.Records += uint64(records)
	switch {
	case !resp.Method().IsTable():
		return 0
	case f.subnet.qos && resp.Attr() == mad.AttrPathRecord:
		return time.Duration(records) * cmp.Or(f.cfg.QoSRecordCost, f.cfg.RecordCost)
	}
	return time.Duration(records) * f.cfg.RecordCost
}

// send sends a response, or as much of it as the fault leaves. It runs unlocked.
func (s *server) send(req request, resp mad.Message, fault TableFault) {
	f := s.fabric
	if fault < TablesCut || !isBulk(req.Message) || len(resp) <= mad.Size {
		if req.agent.Send(resp, req.from, 0) != nil {
			f.mu.Lock()
			f.stats.Dropped++
			f.mu.Unlock()
		}
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if fault == TablesCut {
		f.post(f.fromSA(resp[:mad.Size], req.from))
		return
	}
	f.post(f.fromSA(rmpp.AppendSegment(nil, resp, 1), req.from))
	if fault == TablesAborted {
		const unspecified = 127
		abort := rmpp.AppendSegment(nil, resp[:mad.HeaderSize], 1)
		abort.SetRMPP(mad.RMPPHeader{Version: mad.RMPPVersion, Type: mad.RMPPAbort, Flags: mad.RMPPActive, Status: unspecified})
		f.post(f.fromSA(abort, req.from))
	}
}

// fromSA addresses a packet that the SA sends past its port's RMPP and TID handling.
func (f *Fabric) fromSA(m mad.Message, to port.Addr) Packet {
	return Packet{
		SLID: f.subnet.master.lid, SQP: port.GSIQP, DLID: to.LID, DQP: to.QP, SL: to.SL, PKey: mad.DefaultPKey, MAD: m,
	}
}
