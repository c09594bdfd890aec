// Package storagetest plays storage targets on the embedded fabric, for tests.
package storagetest

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/sim"
	"github.com/saproxy/saproxy/proxy/sa"
)

// Class is Device Management.
var Class = port.Class{Number: mad.ClassDevice, Version: mad.DeviceClassVersion}

// Target is how an I/O unit behaves.
type Target struct {
	Services []int         // how many each controller has; the controllers take the odd slots
	Delay    time.Duration // before each response
	// Alter may change a response, or return nil to drop it.
	Alter func(resp mad.Message, from port.Addr) mad.Message
}

// Plain returns a target with one controller and one service, as ib_srpt has.
func Plain() Target { return Target{Services: []int{1}} }

// Silent returns a target that never answers.
func Silent() Target { return Target{Alter: func(mad.Message, port.Addr) mad.Message { return nil }} }

// ServiceName returns the name of a service of a node's target.
func ServiceName(node, slot, entry int) string {
	return fmt.Sprintf("SRP.T10:%08x%04x%04x", node, slot, entry)
}

func (t Target) respond(node int, req mad.Message) mad.Message {
	resp := slices.Clone(req[:mad.DeviceHeaderSize])
	resp.SetMethod(mad.GetResp)
	switch mad.DeviceAttr(req.Attr()) {
	case mad.DeviceIOUnitInfo:
		info := mad.IOUnitInfo{ChangeID: 1, Slots: 255}
		for i := range t.Services {
			info.List[i] = 0x10
		}
		return info.Append(resp)
	case mad.DeviceIOControllerProfile:
		count := uint8(t.Services[req.AttrModifier()/2])
		return mad.IOControllerProfile{GUID: mad.GUID(node), IOClass: mad.IOClassSRP, ServiceEntries: count, ID: "Linux SRP target"}.Append(resp)
	}
	var entries mad.ServiceEntries
	r := mad.ParseServiceRange(req.AttrModifier())
	for i := range entries {
		entries[i] = mad.ServiceEntry{Name: ServiceName(node, int(r.Slot), int(r.First)+i), ID: mad.ServiceID(node)}
	}
	return entries.Append(resp)
}

// Fabric is an embedded fabric with targets. As a Doer it is the SA as node 0 sees it, with the
// PortInfoRecords that the embedded SA lacks.
type Fabric struct {
	*sim.Fabric
	Latency time.Duration // from when the SA has answered until the answer arrives

	tb testing.TB

	mu      sync.Mutex
	agents  map[int]port.Agent
	listed  map[int]bool // the SA says that the node manages devices
	frozen  bool
	queries []mad.Message
	asked   map[int]int // Device Management requests, by node
}

// New returns a fabric without targets, which ends with the test.
func New(tb testing.TB, cfg sim.Config) *Fabric {
	f := &Fabric{Fabric: sim.New(cfg), tb: tb, agents: map[int]port.Agent{}, listed: map[int]bool{}, asked: map[int]int{}}
	tb.Cleanup(func() { f.Close() })
	return f
}

// Add makes each node a target, and has the SA list it.
func (f *Fabric) Add(t Target, nodes ...int) {
	for _, node := range nodes {
		f.Serve(node, port.GSIQP, t)
		f.List(node, true)
	}
}

// Serve answers Device Management on a node's QP, in place of the node's former target.
func (f *Fabric) Serve(node int, qp mad.QPN, t Target) {
	if former := f.agents[node]; former != nil && qp == port.GSIQP {
		former.Close()
	}
	var agent port.Agent
	agent, err := f.QP(node, qp).(port.ClassPort).RegisterClass(Class, func(p port.Packet) {
		f.mu.Lock()
		f.asked[node]++
		agent := agent
		f.mu.Unlock()
		resp := t.respond(node, p.Message)
		if t.Alter != nil {
			resp = t.Alter(resp, p.From)
		}
		if resp != nil {
			time.AfterFunc(t.Delay, func() { agent.Send(resp, p.From, 0) })
		}
	}, mad.Get)
	if err != nil {
		f.tb.Fatal(err)
	}
	if qp == port.GSIQP {
		f.agents[node] = agent
	}
}

// List sets whether the SA says that a node manages devices.
func (f *Fabric) List(node int, listed bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.listed[node] = listed
}

// Freeze makes the SA silent, or lets it answer again.
func (f *Fabric) Freeze(frozen bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.frozen = frozen
}

// Traffic returns the SA's queries and each node's count of requests since the last call.
func (f *Fabric) Traffic() (queries []mad.Message, asked map[int]int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	queries, asked = f.queries, f.asked
	f.queries, f.asked = nil, map[int]int{}
	return queries, asked
}

// Do implements sa.Doer.
func (f *Fabric) Do(ctx context.Context, req mad.Message) (mad.Message, error) {
	f.mu.Lock()
	f.queries = append(f.queries, req)
	frozen := f.frozen
	f.mu.Unlock()
	if frozen {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(7 * time.Second):
			return nil, sa.ErrTimeout
		}
	}
	defer time.Sleep(f.Latency)
	if req.Attr() == mad.AttrPortInfoRecord {
		return f.portInfos(req), nil
	}
	return f.Answer(0, req), nil
}

// portInfos answers by LID or with all ports, as an SA does that cannot match capabilities.
func (f *Fabric) portInfos(req mad.Message) mad.Message {
	const stride = 72
	f.mu.Lock()
	listed := maps.Clone(f.listed)
	f.mu.Unlock()
	var mask mad.Mask
	if req.Mask().Has(mad.PortInfoLID) {
		mask = mad.NodeLID
	}
	// Both records start with the LID.
	nodes := f.Answer(0, mad.NewRequest(mad.GetTable, mad.AttrNodeRecord, mask, req.Data()[:2]))
	targets := map[mad.GUID]bool{}
	for node, is := range listed {
		targets[f.GID(node).GUID()] = is
	}
	var data []byte
	for b := range nodes.Records() {
		node, _ := mad.ParseNodeRecord(b)
		p := mad.PortInfoRecord{LID: node.LID, BaseLID: node.LID, Port: 1, Prefix: mad.DefaultPrefix}
		if targets[node.PortGUID] {
			p.Capabilities = mad.PortManagesDevices
		}
		data = append(p.Append(data), make([]byte, stride-mad.PortInfoRecordSize)...)
	}
	return req.AppendReply(nil, stride, data)
}
