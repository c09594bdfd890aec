package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/ports"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

// A probe is sent this often, this far apart.
const (
	probes       = 3
	probeTimeout = time.Second
)

var errSilent = errors.New("no answer")

// checkPorts checks all ports at once, because each may wait for a silent SA.
func (e *examination) checkPorts(ctx context.Context, names []string, named bool) []Finding {
	each := make([][]Finding, len(names))
	var checking sync.WaitGroup
	for i, name := range names {
		checking.Go(func() { each[i] = e.checkPort(ctx, name) })
	}
	checking.Wait()
	all := slices.Concat(each...)
	// A spare port without a cable is common, and harmless beside one that works.
	if !named && slices.ContainsFunc(all, func(f Finding) bool { return f.Check == "state" && f.Result == OK }) {
		for i, f := range all {
			if f.Check == "state" && f.Result == Fail {
				all[i].Result = Warn
			}
		}
	}
	return all
}

func (e *examination) checkPort(ctx context.Context, name string) []Finding {
	p, err := ports.Open(name)
	if errors.Is(err, fs.ErrPermission) {
		return []Finding{check{"access", name}.fail(err.Error(),
			`run saproxy as root, or add a udev rule such as KERNEL=="umad*", GROUP="rdma", MODE="0660"`)}
	} else if err != nil {
		return []Finding{check{"access", name}.fail(err.Error(), "check the port's name, its driver and ib_umad")}
	}
	defer p.Close()
	name = p.Name()
	findings := []Finding{check{"access", name}.ok("this user may send and receive MADs")}

	info, err := p.Info()
	state := checkState(check{"state", name}, info, err)
	if findings = append(findings, state); state.Result != OK {
		return findings
	}
	steering := e.checkSteering(check{"steering", name}, info)
	if findings = append(findings, steering); steering.Result == OK {
		findings = append(findings, checkSA(ctx, p, info))
	}
	if ports.IsUmad(name) {
		findings = append(findings, checkLoopback(ctx, p, info))
	}
	if info.IsSM {
		findings = append(findings, check{"sm", name}.warn(
			"an SM runs on this port and holds the SA's methods: 'saproxy exec' and --steer do nothing here",
			"none needed: the kernel's lookups are still served"))
	}
	return findings
}

func checkState(c check, info port.Info, err error) Finding {
	switch {
	case err != nil:
		return c.fail(err.Error(), "look for errors of the HCA's driver in the kernel's log")
	case info.State == port.Down:
		return c.fail("the link is down", "check the cable and the switch's port")
	case info.State != port.Active:
		return c.fail(fmt.Sprintf("the link is up, but no SM has activated the port (state %v)", info.State), "start an SM, such as opensm, on this subnet")
	}
	return c.ok("active, with LID %d and GID %v", info.LID, info.GID)
}

func (e *examination) checkSteering(c check, info port.Info) Finding {
	if !ports.Steered(info) {
		return c.ok("the port points at the SM, at LID %d", info.SMLID)
	}
	if held, _ := e.records.Held(c.port); held || e.daemonHas("steer", c.port) {
		return c.ok("steered by a running daemon")
	}
	return c.fail("the port names itself as the SM, and is none: it was left steered, or its own SM has stopped",
		"run 'saproxy unsteer' as root, or start that SM again")
}

func checkSA(ctx context.Context, p port.Port, info port.Info) Finding {
	c := check{"sa", p.Name()}
	began := time.Now()
	r, err := probe(ctx, p, mad.NewRequest(mad.Get, mad.AttrClassPortInfo, 0, nil), info.SA())
	var class mad.ClassPortInfo
	if err == nil && r.Status() != mad.StatusOK {
		err = fmt.Errorf("status %v", r.Status())
	} else if err == nil {
		class, err = mad.ParseClassPortInfo(r.Data())
	}
	if err != nil {
		return c.fail(fmt.Sprintf("the SA at LID %d does not work: %v", info.SMLID, err),
			"check that the master SM is running and not overloaded ('sminfo', and its log)")
	}
	qos := "off"
	if class.QoS() {
		qos = "on"
	}
	return c.ok("answers in %v, with QoS %s", time.Since(began).Round(10*time.Microsecond), qos)
}

func checkLoopback(ctx context.Context, p port.Port, info port.Info) Finding {
	c := check{"loopback", p.Name()}
	// Nobody serves version 1 of the class, so the kernel itself answers, daemon or not.
	request := mad.NewRequest(mad.Get, mad.AttrClassPortInfo, 0, nil)
	request[2] = 1
	self := info.SA()
	self.LID = info.LID
	if _, err := probe(ctx, p, request, self); err != nil {
		return c.fail(fmt.Sprintf("a MAD to the port's own LID does not come back (%v), and 'saproxy exec' and --steer depend on that", err),
			`make the port a full member of the default partition; if it is, set mode = "off" under [agent]`)
	}
	return c.ok("a MAD to the port's own LID comes back")
}

func probe(ctx context.Context, p port.Port, request mad.Message, to port.Addr) (mad.Message, error) {
	replies := make(chan mad.Message, 1)
	agent, err := p.Register(func(packet port.Packet) {
		if packet.Message.Check() == nil && len(replies) == 0 {
			replies <- slices.Clone(packet.Message)
		}
	})
	if err != nil {
		return nil, err
	}
	defer agent.Close()
	for i := range probes {
		request.SetTID(mad.TID(i + 1))
		if err := agent.Send(request, to, probes*probeTimeout); err != nil {
			return nil, err
		}
		select {
		case r := <-replies:
			return r, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(probeTimeout):
		}
	}
	return nil, errSilent
}
