package ibsim

import (
	"context"
	"fmt"
	"slices"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/internal/smp"
)

func isSMP(m mad.Message) bool {
	return len(m) == mad.Size && (m.Class() == smp.ClassDirected || m.Class() == smp.ClassLIDRouted)
}

// smpExchange lets one SMP at a time wait for its reply.
type smpExchange struct {
	turn    chan mad.TID // holds the last TID used while nobody is waiting
	replies chan mad.Message
}

func (x *smpExchange) init() {
	const lateReplies = 8
	x.turn, x.replies = make(chan mad.TID, 1), make(chan mad.Message, lateReplies)
	x.turn <- 0
}

func (x *smpExchange) receive(m mad.Message) {
	if !m.Method().IsResponse() {
		return // a trap, or an SMInfo query meant for an SM
	}
	select {
	case x.replies <- slices.Clone(m):
	default:
	}
}

func (x *smpExchange) do(ctx context.Context, s *dataSocket, request mad.Message) (mad.Message, error) {
	select {
	case last := <-x.turn:
		request.SetTID(last + 1)
		defer func() { x.turn <- last + 1 }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if err := s.send(envelope{dlid: smp.PermissiveLID, slid: smp.PermissiveLID}, request); err != nil {
		return nil, err
	}
	for {
		select {
		case reply := <-x.replies:
			if uint32(reply.TID()) == uint32(request.TID()) {
				return reply, nil
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// PortInfo implements port.SMA. ibsim does not check the M_Key.
func (p *nodePort) PortInfo(ctx context.Context, mkey uint64, set *[64]byte) ([64]byte, error) {
	request := smp.PortInfoRequest(0, mkey, set)
	reply, err := p.smps.do(ctx, p.client.Load().data, request)
	var info [64]byte
	if err == nil {
		info, err = smp.Data(reply)
	}
	if err != nil {
		return info, fmt.Errorf("%v(PortInfo) on port %s: %w", request.Method(), p.Name(), err)
	}
	return info, nil
}

// evictDead frees the node from a serving client that was killed: ibsim notices that
// only when it has a request to deliver. It reports whether ibsim has seen the request.
func (p *nodePort) evictDead() bool {
	probe := mad.NewRequest(mad.Get, mad.AttrClassPortInfo, 0, nil)
	if p.client.Load().data.send(envelope{dlid: smp.PermissiveLID, dqp: port.GSIQP, sqp: port.GSIQP}, probe) != nil {
		return false
	}
	// ibsim takes a client's packets in order.
	ctx, cancel := context.WithTimeout(context.Background(), controlTimeout)
	defer cancel()
	_, err := p.PortInfo(ctx, 0, nil)
	return err == nil
}
