package watch

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/history"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/ledger"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/qospolicy"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/smview"
	"github.com/saproxy/saproxy/mad"
)

const (
	probedPairs   = 3  // of ports, as a rule may hold only for some
	routineProbes = 16 // of classes that are in use, each surveyPeriod
	randomProbes  = 8  // port numbers, in case the SA has a range that the file lacks

	sighupFix = "send the SM a SIGHUP, and another if this stays; one that writes no opensm-subnet.lst, or fails each sweep, needs a restart"
)

// value is a ServiceID or a QoSClass.
type value struct {
	component mad.Mask
	number    uint64
}

func (v value) String() string {
	if v.component == mad.PathServiceID {
		return fmt.Sprint("ServiceID ", mad.ServiceID(v.number))
	}
	return fmt.Sprint("QoSClass ", v.number)
}

func (v value) standIn(c *mad.Classes) value {
	if v.component == mad.PathServiceID {
		return value{v.component, uint64(c.ServiceID(mad.ServiceID(v.number)))}
	}
	return value{v.component, uint64(c.QoSClass(mad.QoSClass(v.number)))}
}

// in returns q with this value.
func (v value) in(q qospolicy.Query) qospolicy.Query {
	if q.Mask |= v.component; v.component == mad.PathServiceID {
		q.ServiceID = mad.ServiceID(v.number)
	} else {
		q.QoSClass = mad.QoSClass(v.number)
	}
	return q
}

// ends returns the first and the last value of every range.
func ends(c qospolicy.Classes) (values []value) {
	for component, ranges := range map[mad.Mask][]qospolicy.Range{mad.PathServiceID: c.ServiceIDs, mad.PathQoSClass: c.QoSClasses} {
		for _, r := range ranges {
			values = append(values, value{component, r.First}, value{component, r.Last})
		}
	}
	return slices.Compact(values)
}

// wireRanges gives each class its lowest value as the stand-in. It avoids 0 where it can,
// as a node cannot tell whether an SA echoes that.
func wireRanges(ranges []qospolicy.Range) (wire []mad.ClassRange, classes int) {
	standIns := map[uint64]uint64{}
	for _, r := range ranges {
		if standIns[r.Class] == 0 {
			standIns[r.Class] = min(max(r.First, 1), r.Last)
		}
	}
	for _, r := range ranges {
		wire = append(wire, mad.ClassRange{First: r.First, StandIn: standIns[r.Class]})
	}
	return wire, len(standIns)
}

// classes gives the nodes the classes that hold under every version of the QoS policy that may
// be loaded, as long as the SA answers the ends of each range as it does their stand-ins.
type classes struct {
	ledger *ledger.Ledger

	versions smview.Versions // that were last divided
	divided  qospolicy.Classes
	err      error

	offered *mad.Classes // nil if there are none to check
	body    []byte
	count   int
	values  []value // the ends of the ranges, and of those before, in case the SA still has them
	inUse   bool
	// counter is a probe that failed. The classes stay withdrawn until the SA answers it otherwise.
	counter *probe
}

// probe compares a value with its stand-in, in some query.
type probe struct {
	query qospolicy.Query
	value value
}

// forget is for a new SM.
func (c *classes) forget() { c.counter = nil }

// offer brings the classes up to date with the files. Nodes lose those that have changed at once.
func (c *classes) offer(sm smview.State, drawsSLs bool) {
	switch {
	case !sm.QoS:
		c.withdraw("QoS is off")
	case !sm.NoFiles.None():
		c.withdraw(sm.NoFiles.Why)
	case drawsSLs:
		c.withdraw("the SA draws an SL for each query")
	default:
		previous := ends(c.divided)
		if !sm.Policy.Equal(c.versions) {
			c.versions = sm.Policy
			c.divided, c.err = qospolicy.Divide(append([]*qospolicy.Policy{sm.Policy.Current}, sm.Policy.Earlier...), sm.Policy.Leaving)
		}
		serviceIDs, count := wireRanges(c.divided.ServiceIDs)
		qosClasses, _ := wireRanges(c.divided.QoSClasses)
		offered, err := mad.NewClasses(serviceIDs, qosClasses)
		switch {
		case errors.Is(c.err, qospolicy.Unseen.Err):
			c.withdraw(fmt.Sprintf("%s: %v: %s", sm.PolicyPath, c.err, sighupFix))
		case c.err != nil || err != nil:
			c.withdraw(fmt.Sprintf("%s: %v", sm.PolicyPath, cmp.Or(c.err, err)))
		case !bytes.Equal(offered.Append(nil), c.body):
			c.withdraw("they are being checked against the SA")
			c.offered, c.body, c.count, c.values = offered, offered.Append(nil), count, append(previous, ends(c.divided)...)
		}
	}
}

func (c *classes) withdraw(why string) {
	c.offered, c.body = nil, nil
	c.publish(nil, 0, why)
}

func (c *classes) publish(body []byte, count int, whyNone string) {
	c.inUse = body != nil
	c.ledger.Update(func(s *ledger.State) { s.Classes, s.ClassCount, s.NoClasses = ledger.NewDocument(body), count, whyNone })
}

// check probes new classes in full, and if it is time for the routine, a sample of those in use.
// The witnesses lend their ports and P_Keys.
func (c *classes) check(ctx context.Context, s *session, panel []*witness, routine bool) error {
	panel = slices.DeleteFunc(slices.Clone(panel), func(w *witness) bool { return w.latest.DLID == 0 })
	if c.offered == nil || len(panel) == 0 || c.inUse && !routine {
		return nil
	}
	if c.counter != nil {
		differs, answered, err := c.differs(ctx, s, *c.counter)
		if err != nil {
			return err
		}
		if differs || !answered { // its ports may be away
			c.refuted()
			return nil
		}
		c.counter = nil
	}
	values := slices.Clone(c.values)
	if c.inUse {
		values = sample(values, routineProbes)
	}
	for range randomProbes {
		values = append(values, value{mad.PathServiceID, uint64(mad.TCPService(uint16(rand.Uint32())))})
	}
	var probes []probe
	for _, w := range sample(panel, probedPairs) {
		for _, v := range values {
			probes = append(probes, probe{w.Query, v})
		}
	}
	failed, err := askEach(ctx, probes, func(ctx context.Context, p probe) (bool, error) {
		differs, _, err := c.differs(ctx, s, p)
		return differs, err
	})
	if err != nil {
		return err
	}
	if i := slices.Index(failed, true); i >= 0 {
		c.counter = &probes[i]
		c.refuted()
	} else {
		c.publish(c.body, c.count, "")
	}
	return nil
}

func (c *classes) refuted() {
	v, wasInUse := c.counter.value, c.inUse
	why := fmt.Sprintf("the SA answers %v otherwise than %v, though the policy file treats them alike", v, v.standIn(c.offered))
	if c.publish(nil, 0, why); wasInUse {
		c.ledger.Record(history.Difference, why, ledger.Change{Everything: true})
	}
}

// differs makes a probe. It was answered unless neither of its queries has a path.
func (c *classes) differs(ctx context.Context, s *session, p probe) (differs, answered bool, err error) {
	standIn := p.value.standIn(c.offered)
	if p.value == standIn {
		return false, true, nil
	}
	for range 2 { // the second asking rules out a port that came or left in between
		paths, err := askEach(ctx, []qospolicy.Query{p.value.in(p.query), standIn.in(p.query)}, s.answer)
		for i := range paths {
			paths[i].ServiceID, paths[i].QoSClass = 0, 0 // some SAs echo them
		}
		if err != nil || paths[0] == paths[1] {
			return false, paths[0].DLID != 0, err
		}
	}
	return true, true, nil
}
