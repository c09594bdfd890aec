package twin

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port"
)

// client is a way of asking. Its tries all have one TID.
type client struct {
	name    string
	timeout time.Duration
	tries   int
	follows bool // a redirect
	calls   bool // the engine, where there is one, instead of sending it MADs
}

var (
	kernel   = client{name: "kernel", timeout: time.Second, tries: 4}
	ipoib    = client{name: "ipoib", timeout: 100 * time.Millisecond, tries: 11} // the kernel's, with a timeout of a second
	libibmad = client{name: "libibmad", timeout: time.Second, tries: 4, follows: true}
	saquery  = client{name: "saquery", timeout: time.Second, tries: 1}
	api      = client{name: "netlink", timeout: 3 * time.Second, tries: 1, calls: true}
	patient  = client{name: "patient", timeout: 8 * time.Second, tries: 1}
)

// longestWait is more than any client waits.
const longestWait = 9 * time.Second

func (c client) patience() time.Duration { return time.Duration(c.tries) * c.timeout }

type query struct {
	at     time.Duration
	client client
	req    mad.Message
}

func (q query) String() string {
	text := fmt.Sprintf("%v: %s's %v %v with mask %v", q.at, q.client.name, q.req.Method(), q.req.Attr(), q.req.Mask())
	if p, _ := mad.ParsePathRecord(q.req.Data()); q.req.Attr() == mad.AttrPathRecord {
		text += fmt.Sprintf(" to %v, LID %d, P_Key %v, ServiceID %#x", p.DGID, p.DLID, p.PKey, uint64(p.ServiceID))
	}
	return text
}

// result is what a client ended up with.
type result struct {
	resp mad.Message // nil for nothing
	took time.Duration
}

func (r result) String() string {
	if r.resp == nil {
		return "nothing"
	}
	return fmt.Sprintf("status %v after %v", r.resp.Status(), r.took)
}

// decisive reports whether the response tells about the fabric, and not of the SA's troubles.
func (r result) decisive() bool {
	return r.resp != nil && (r.resp.Status() == mad.StatusOK || r.resp.Status() == mad.StatusNoRecords)
}

// clients are the programs on one port.
type clients struct {
	port   port.Port
	engine *proxy.Engine // nil without a proxy
}

func (cs *clients) ask(c client, req mad.Message) result {
	start := time.Now()
	info, _ := cs.port.Info()
	to := info.SA()
	if cs.engine != nil {
		to.LID = info.LID
	}
	var resp mad.Message
	if cs.engine != nil && c.calls {
		ctx, cancel := context.WithTimeout(context.Background(), c.patience())
		defer cancel()
		resp, _ = cs.engine.Ask(ctx, policy.RDMACM, req)
	} else {
		resp = cs.exchange(c, req, to)
	}
	if resp != nil && resp.Status() == mad.StatusRedirect && c.follows {
		to.LID, to.QP = mad.LID(binary.BigEndian.Uint16(resp.Data()[28:])), mad.QPN(binary.BigEndian.Uint32(resp.Data()[32:]))
		resp = cs.exchange(c, req, to)
	}
	return result{resp, time.Since(start)}
}

// exchange has an agent of its own, which keeps the whole TID the same through its tries.
func (cs *clients) exchange(c client, req mad.Message, to port.Addr) mad.Message {
	reply := make(chan mad.Message, c.tries)
	agent, err := cs.port.Register(func(p port.Packet) {
		if !p.Cut {
			reply <- slices.Clone(p.Message)
		}
	})
	if err != nil {
		panic(err)
	}
	defer agent.Close()
	for range c.tries {
		if err := agent.Send(req, to, c.timeout); err != nil {
			panic(err)
		}
		select {
		case resp := <-reply:
			return resp
		case <-time.After(c.timeout):
		}
	}
	return nil
}
