package watch

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/ledger"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/sa"
)

const (
	maxArrivals = 8192 // waiting for their LID; the next survey of the ports finds any others
	// ownRespTime sets the master's subscriptions apart from those of a daemon on the same
	// port, which could otherwise withdraw them. It is 4.096 us times 2^17, half a second.
	ownRespTime  = 17
	farewellTime = 200 * time.Millisecond
)

// notices takes the SA's Reports, and names their ports. As a survey, it subscribes.
type notices struct {
	trigger
	port      port.Port
	sa        *source
	directory *directory
	ledger    *ledger.Ledger
	arrivals  chan mad.GUID
	agent     atomic.Pointer[port.Agent]

	mu    sync.Mutex
	again map[mad.LID]bool // to name once more when the sweep has ended
	heard bool             // of a sweep, since the poller last asked
}

func newNotices(p port.Port, sa *source, d *directory, l *ledger.Ledger) *notices {
	return &notices{
		trigger: newTrigger(), port: p, sa: sa, directory: d, ledger: l,
		arrivals: make(chan mad.GUID, maxArrivals), again: map[mad.LID]bool{},
	}
}

// run subscribes. Doing so again is harmless, and mends a subscription that was lost.
func (n *notices) run(ctx context.Context, s *session) error {
	err := n.register()
	if err == nil {
		err = n.inform(ctx, s, true)
	}
	switch {
	case err == nil:
		n.ledger.SetLimit(topicNotices, "")
	case !errors.Is(err, sa.ErrTimeout):
		n.ledger.SetLimit(topicNotices, fmt.Sprintf("ports that come and go are seen only after the sweep: %v", err))
	}
	return err
}

func (n *notices) register() error {
	if n.agent.Load() != nil {
		return nil
	}
	agent, err := n.port.Register(n.receive, mad.Report)
	if err != nil {
		return fmt.Errorf("take Reports: %w", err)
	}
	n.agent.Store(&agent)
	return nil
}

func (n *notices) inform(ctx context.Context, s *session, subscribe bool) error {
	traps := []mad.Trap{mad.TrapPortUp, mad.TrapPortDown, mad.TrapPortChanged}
	if s.guarded.Load() { // the only sign of a sweep that is left
		traps = append(traps, mad.TrapLinkChanged)
	}
	_, err := askEach(ctx, traps, func(ctx context.Context, trap mad.Trap) ([][]byte, error) {
		info := mad.InformInfo{
			LIDBegin: mad.AnyLID, Generic: true, Subscribe: subscribe, Type: mad.AnyType, Trap: trap,
			QPN: port.GSIQP, RespTime: ownRespTime, Producer: mad.AnyProducer,
		}
		return s.ask(ctx, mad.NewRequest(mad.Set, mad.AttrInformInfo, 0, info.Append(nil)), sa.Options{})
	})
	return err
}

func (n *notices) close() {
	agent := n.agent.Load()
	if agent == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), farewellTime)
	defer cancel()
	_ = n.inform(ctx, &session{source: n.sa}, false) // an SA that is gone has no subscriptions
	(*agent).Close()
}

func (n *notices) receive(p port.Packet) {
	agent := n.agent.Load()
	if agent == nil || p.Message.Check() != nil || p.Message.Attr() != mad.AttrNotice || p.From.LID != n.sa.info.Load().SMLID {
		return
	}
	notice, err := mad.ParseNotice(p.Message.Data())
	if err != nil {
		return
	}
	_ = (*agent).Send(p.Message.AppendError(nil, mad.StatusOK), p.From, 0) // the SA repeats the Report
	n.ledger.Update(func(s *ledger.State) { s.Notices++ })

	gid, _ := notice.Subject()
	lid, known := n.directory.lidOf(gid.GUID())
	switch {
	case !notice.Generic:
	case notice.Trap == mad.TrapPortChanged:
		n.directory.name("a port's settings changed", notice.IssuerLID)
	case notice.Trap == mad.TrapLinkChanged:
		n.expectSweep()
	case notice.Trap == mad.TrapPortDown && known:
		n.directory.name("a port left", lid)
		n.expectSweep(lid)
	case notice.Trap == mad.TrapPortDown:
		// Its GUID may be one that the SA hides from some nodes.
		n.ledger.Post("a port left before its LID was known", ledger.Change{Everything: true})
	case notice.Trap == mad.TrapPortUp:
		if known {
			n.directory.name("a port returned", lid)
		}
		n.expectSweep()
		select {
		case n.arrivals <- gid.GUID():
		default:
		}
	}
}

func (n *notices) expectSweep(nameAgain ...mad.LID) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.heard = true
	for _, lid := range nameAgain {
		n.again[lid] = true
	}
}

// heardOfSweep reports whether a notice since the last call shows that the SM has swept.
func (n *notices) heardOfSweep() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	heard := n.heard
	n.heard = false
	return heard
}

// sweepEnded names again the ports that left, as the SM tells of that before it is done with them.
func (n *notices) sweepEnded() {
	n.mu.Lock()
	lids := slices.Collect(maps.Keys(n.again))
	clear(n.again)
	n.mu.Unlock()
	n.directory.name("the sweep ended after a port left", lids...)
}

// resolveArrivals asks for the LID of each port that has come, and names it if it is new.
func (n *notices) resolveArrivals(ctx context.Context) {
	s := &session{source: n.sa}
	for {
		select {
		case <-ctx.Done():
			return
		case guid := <-n.arrivals:
			path, err := s.pathToGUID(ctx, guid)
			if old, _ := n.directory.lidOf(guid); err == nil && path.DLID != 0 && path.DLID != old {
				n.directory.learn(guid, path.DLID)
				n.directory.name("a port came", path.DLID)
			}
		}
	}
}
