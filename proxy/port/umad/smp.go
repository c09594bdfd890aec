package umad

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/internal/smp"
)

// Subnet management packets, which travel on QP0.
const (
	methodTrap        mad.Method = 0x05
	methodTrapRepress mad.Method = 0x07
)

// PortInfo implements port.SMA.
func (p *hcaPort) PortInfo(ctx context.Context, mkey uint64, set *[64]byte) ([64]byte, error) {
	if set != nil {
		// The SM may undo the Set before the next reading, which would then see no sign of its sweep.
		defer p.reader.forget()
	}
	request := smp.PortInfoRequest(uint32(p.location.number), mkey, set)
	var info [64]byte
	reply, err := p.exchange(ctx, request)
	if err == nil {
		info, err = smp.Data(reply)
	}
	if err != nil {
		return info, fmt.Errorf("%v(PortInfo) on port %s: %w", request.Method(), p.Name(), err)
	}
	return info, nil
}

// exchange uses an agent of its own, so no late reply is taken for another's.
func (p *hcaPort) exchange(ctx context.Context, request mad.Message) (mad.Message, error) {
	if err := p.usable(); err != nil {
		return nil, err
	}
	dev, err := openDevice(p.node, registration{class: smp.ClassDirected, version: smp.Version})
	if err != nil {
		return nil, err
	}
	defer dev.file.Close()
	defer context.AfterFunc(ctx, func() { dev.file.SetReadDeadline(time.Unix(1, 0)) })()
	if err := dev.write(header{timeout: time.Second, addr: port.Addr{LID: smp.PermissiveLID}}, request); err != nil {
		return nil, err
	}
	reply, _, err := dev.read()
	switch {
	case err != nil && ctx.Err() != nil:
		return nil, ctx.Err()
	case err != nil:
		return nil, err
	}
	return reply, nil
}

// RelayTraps passes the port's own traps on to the address that sm returns, until the
// result is closed. They arrive here while MasterSMLID is the port's own LID.
func (p *hcaPort) RelayTraps(mkey uint64, sm func() port.Addr) (io.Closer, error) {
	r := registration{class: smp.ClassLIDRouted, version: smp.Version}
	r.addMethod(methodTrap)
	a, err := p.listen(class{Number: r.class, Version: r.version}, r, func(dev *device, b []byte, from port.Addr) {
		info, err := p.Info()
		to := sm()
		if err != nil || len(b) < mad.Size || !info.Owns(from.LID) || !to.LID.IsUnicast() || info.Owns(to.LID) {
			return
		}
		if dev.write(header{addr: port.Addr{LID: to.LID, SL: to.SL}}, b) != nil {
			return // the SMA repeats a trap until it is repressed
		}
		// The kernel changed the TID on the way out, so the SM's TrapRepress will not match.
		repress := mad.Message(b)
		repress.SetMethod(methodTrapRepress)
		smp.SetMKey(repress, mkey)
		dev.write(header{addr: from}, repress)
	})
	if err != nil {
		return nil, err
	}
	return a, nil
}
