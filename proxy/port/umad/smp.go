package umad

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

// Subnet management packets, which travel on QP0.
const (
	classLIDRouted = 0x01
	classDirected  = 0x81
	smpVersion     = 1

	methodTrap        mad.Method = 0x05
	methodTrapRepress mad.Method = 0x07
	attrPortInfo      mad.Attr   = 0x15

	permissiveLID = 0xffff
	returning     = 0x8000 // the direction bit, in a directed SMP's status

	offsetMKey   = 24
	offsetDRSLID = 32
	offsetDRDLID = 34
	offsetData   = 64
)

// PortInfo implements port.SMA.
func (p *hcaPort) PortInfo(ctx context.Context, mkey uint64, set *[64]byte) ([64]byte, error) {
	// An SMP's first 24 bytes are laid out as an SA message's.
	smp := make(mad.Message, mad.Size)
	smp[0], smp[1], smp[2] = mad.BaseVersion, classDirected, smpVersion
	smp.SetMethod(mad.Get)
	smp.SetTID(1)
	smp.SetAttr(attrPortInfo)
	be.PutUint32(smp[20:], uint32(p.location.number))
	be.PutUint64(smp[offsetMKey:], mkey)
	be.PutUint16(smp[offsetDRSLID:], permissiveLID)
	be.PutUint16(smp[offsetDRDLID:], permissiveLID)
	if set != nil {
		smp.SetMethod(mad.Set)
		copy(smp[offsetData:], set[:])
	}
	reply, err := p.exchange(ctx, smp)
	if err == nil && reply.Status()&^returning != mad.StatusOK {
		err = fmt.Errorf("the port answered %v", reply.Status()&^returning)
	}
	if err != nil {
		return [64]byte{}, fmt.Errorf("%v(PortInfo) on port %s: %w", smp.Method(), p.Name(), err)
	}
	return [64]byte(reply[offsetData:]), nil
}

// exchange uses an agent of its own, so no late reply is taken for another's.
func (p *hcaPort) exchange(ctx context.Context, smp mad.Message) (mad.Message, error) {
	if err := p.usable(); err != nil {
		return nil, err
	}
	dev, err := openDevice(p.node, registration{class: classDirected, version: smpVersion})
	if err != nil {
		return nil, err
	}
	defer dev.file.Close()
	defer context.AfterFunc(ctx, func() { dev.file.SetReadDeadline(time.Unix(1, 0)) })()
	if err := dev.write(header{timeout: time.Second, addr: port.Addr{LID: permissiveLID}}, smp); err != nil {
		return nil, err
	}
	reply, _, err := dev.read()
	switch {
	case err != nil && ctx.Err() != nil:
		return nil, ctx.Err()
	case err != nil:
		return nil, err
	case len(reply) < mad.Size:
		return nil, errors.New("the reply is short")
	}
	return reply, nil
}

// RelayTraps passes the port's own traps on to the address that sm returns, until the
// result is closed. They arrive here while MasterSMLID is the port's own LID.
func (p *hcaPort) RelayTraps(mkey uint64, sm func() port.Addr) (io.Closer, error) {
	r := registration{class: classLIDRouted, version: smpVersion}
	r.addMethod(methodTrap)
	a, err := p.listen(r, func(dev *device, b []byte, from port.Addr) {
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
		be.PutUint64(repress[offsetMKey:], mkey)
		dev.write(header{addr: from}, repress)
	})
	if err != nil {
		return nil, err
	}
	return a, nil
}
