package ports

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

const (
	probeTries    = 3
	loopbackWait  = 500 * time.Millisecond // for each try
	loopbackRetry = 10 * time.Second       // after a MAD did not come back
)

// The ports that cannot reach themselves by design.
var (
	ErrLimited   = errors.New("the port is a limited member")
	ErrSharedLID = errors.New("the port is a virtual function, and shares its LID with the HCA's other functions")
)

// Loopback reports why the clients of an active port cannot reach a proxy at the port's own
// LID, or nil if they can. Steering and "saproxy exec" would cut such a port off from the SA.
func Loopback(ctx context.Context, p port.Port, info port.Info) error {
	if !IsUmad(p.Name()) {
		return nil // the simulators check no P_Keys, and always loop back
	}
	if info.NeedsGRH {
		return ErrSharedLID
	}
	// Two limited keys do not match. Trying would make the port report a violation to the SM.
	// The kernel asks in the default partition, and libibumad's clients with the first key.
	self := info.SA()
	for _, i := range []int{int(self.PKeyIndex), 0} {
		if i < len(info.PKeys) && info.PKeys[i].Partition() != 0 && !slices.Contains(info.PKeys, info.PKeys[i]|0x8000) {
			return fmt.Errorf("%w of partition %v, and so cannot reach itself", ErrLimited, info.PKeys[i].Partition())
		}
	}
	// Nobody serves version 1 of the class, so the kernel itself answers, daemon or not.
	request := mad.NewRequest(mad.Get, mad.AttrClassPortInfo, 0, nil)
	request[2] = 1
	self.LID = info.LID
	if _, err := Probe(ctx, p, request, self, loopbackWait); err != nil {
		return fmt.Errorf("a MAD to the port's own LID does not come back: %w", err)
	}
	return nil
}

// LoopbackProof remembers what Loopback said of one port. It is for one goroutine at a time.
type LoopbackProof struct {
	of  port.Info
	at  time.Time
	err error
}

// Check is Loopback, tried again only for a new LID or new P_Keys, or some time after a failure.
func (l *LoopbackProof) Check(p port.Port, info port.Info) error {
	same := !l.at.IsZero() && info.LID == l.of.LID && slices.Equal(info.PKeys, l.of.PKeys)
	if !same || l.err != nil && time.Since(l.at) >= loopbackRetry {
		l.of, l.at, l.err = info, time.Now(), Loopback(context.Background(), p, info)
	}
	return l.err
}

// Probe sends an SA request up to three times, wait apart, and returns the first response.
func Probe(ctx context.Context, p port.Port, request mad.Message, to port.Addr, wait time.Duration) (mad.Message, error) {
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
	for i := range probeTries {
		request.SetTID(mad.TID(i + 1))
		if err := agent.Send(request, to, probeTries*wait); err != nil {
			return nil, err
		}
		select {
		case r := <-replies:
			return r, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(wait):
		}
	}
	return nil, errors.New("no answer")
}
