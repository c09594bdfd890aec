package sim_test

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

// onFabric runs a test on a fake clock, which also fails it if Close leaves a goroutine.
func onFabric(t *testing.T, cfg sim.Config, test func(*testing.T, *sim.Fabric)) {
	synctest.Test(t, func(t *testing.T) {
		f := sim.New(cfg)
		defer f.Close()
		test(t, f)
	})
}

// client is a bare SA client, without retries.
type client struct {
	t       *testing.T
	port    port.Port
	agent   port.Agent
	tid     mad.TID
	replies chan port.Packet
	reports chan port.Packet
}

func newClient(t *testing.T, p port.Port) *client {
	t.Helper()
	c := &client{t: t, port: p, replies: make(chan port.Packet, 64), reports: make(chan port.Packet, 64)}
	var err error
	c.agent, err = p.Register(func(p port.Packet) {
		if p.Message = slices.Clone(p.Message); p.Message.Method() == mad.Report {
			c.reports <- p
		} else {
			c.replies <- p
		}
	}, mad.Report)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func (c *client) send(req mad.Message) {
	c.t.Helper()
	info, err := c.port.Info()
	if err != nil {
		c.t.Fatal(err)
	}
	c.tid++
	req.SetTID(c.tid)
	if err := c.agent.Send(req, info.SA(), time.Minute); err != nil {
		c.t.Fatal(err)
	}
}

// ask returns the zero Packet if no answer comes within a minute.
func (c *client) ask(req mad.Message) port.Packet {
	c.t.Helper()
	c.send(req)
	select {
	case p := <-c.replies:
		return p
	case <-time.After(time.Minute):
		return port.Packet{}
	}
}

func (c *client) expect(req mad.Message, want mad.Status) mad.Message {
	c.t.Helper()
	m := c.ask(req).Message
	if m == nil {
		c.t.Fatalf("%v %v: no answer", req.Method(), req.Attr())
	}
	if m.Status() != want {
		c.t.Fatalf("%v %v: status %v, want %v", req.Method(), req.Attr(), m.Status(), want)
	}
	return m
}

// notices acknowledges and returns the Reports that have come.
func (c *client) notices() (all []mad.Notice) {
	c.t.Helper()
	for synctest.Wait(); len(c.reports) > 0; synctest.Wait() {
		p := <-c.reports
		if err := c.agent.Send(p.Message.AppendError(nil, mad.StatusOK), p.From, 0); err != nil {
			c.t.Fatal(err)
		}
		n, _ := mad.ParseNotice(p.Message.Data())
		all = append(all, n)
	}
	return all
}

func interest(trap mad.Trap) mad.InformInfo {
	return mad.InformInfo{
		LIDBegin: mad.AnyLID, Generic: true, Subscribe: true, Type: mad.AnyType, Trap: trap, Producer: mad.AnyProducer,
	}
}

func inform(i mad.InformInfo) mad.Message {
	return mad.NewRequest(mad.Set, mad.AttrInformInfo, 0, i.Append(nil))
}

func getPath(f *sim.Fabric, from, to int) mad.Message {
	p := mad.PathRecord{SGID: f.GID(from), DGID: f.GID(to)}
	return mad.NewRequest(mad.Get, mad.AttrPathRecord, mad.PathSGID|mad.PathDGID, p.Append(nil))
}

func pathTable(f *sim.Fabric, from int) mad.Message {
	p := mad.PathRecord{SGID: f.GID(from), NumbPath: 1}
	return mad.NewRequest(mad.GetTable, mad.AttrPathRecord, mad.PathSGID|mad.PathNumbPath, p.Append(nil))
}

func paths(m mad.Message) (all []mad.PathRecord) {
	for record := range m.Records() {
		p, _ := mad.ParsePathRecord(record)
		all = append(all, p)
	}
	return all
}
