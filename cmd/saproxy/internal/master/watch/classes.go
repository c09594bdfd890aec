package watch

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/ledger"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/qospolicy"
	"github.com/saproxy/saproxy/mad"
)

const (
	probedPairs   = 3  // of ports, as a rule may hold only for some
	routineProbes = 16 // of classes that are in use, each surveyPeriod
	randomProbes  = 8  // port numbers, in case the SA has a range that the file lacks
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

// ends returns the first and the last value of every range.
func ends(c qospolicy.Classes) (values []value) {
	for component, ranges := range map[mad.Mask][]qospolicy.Range{mad.PathServiceID: c.ServiceIDs, mad.PathQoSClass: c.QoSClasses} {
		for _, r := range ranges {
			values = append(values, value{component, r.First}, value{component, r.Last})
		}
	}
	return slices.Compact(values)
}

// sample returns at most n of the values, which it shuffles.
func sample(values []value, n int) []value {
	rand.Shuffle(len(values), func(i, j int) { values[i], values[j] = values[j], values[i] })
	return values[:min(n, len(values))]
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

// classSurvey gives the nodes the classes of the loaded QoS policy, as long as the SA
// answers the ends of each range as it does their stand-ins.
type classSurvey struct {
	trigger
	directory *directory
	ledger    *ledger.Ledger

	mu       sync.Mutex
	offered  *qospolicy.Classes
	previous []value // the ends of the policy before, in case the SA still has that
	inUse    bool
}

// withdraw makes the nodes' keys exact at once.
func (v *classSurvey) withdraw(why string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.replace(nil, why)
}

// offer proposes the classes of the policy that OpenSM has loaded.
func (v *classSurvey) offer(c *qospolicy.Classes) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if c != v.offered {
		v.replace(c, "they are being checked against the SA")
		v.pull()
	}
}

func (v *classSurvey) replace(c *qospolicy.Classes, why string) {
	if v.offered != nil {
		v.previous = ends(*v.offered)
	}
	v.offered = c
	v.publish(nil, 0, why)
}

func (v *classSurvey) publish(body []byte, count int, whyNone string) {
	v.inUse = body != nil
	v.ledger.Update(func(s *ledger.State) { s.Classes, s.ClassCount, s.NoClasses = ledger.NewDocument(body), count, whyNone })
}

func (v *classSurvey) run(ctx context.Context, s *session) error {
	v.mu.Lock()
	offered, inUse, values := v.offered, v.inUse, slices.Clone(v.previous)
	v.mu.Unlock()
	hosts := v.directory.list().hosts()
	if offered == nil || len(hosts) == 0 {
		return nil
	}
	serviceIDs, count := wireRanges(offered.ServiceIDs)
	qosClasses, _ := wireRanges(offered.QoSClasses)
	classes, err := mad.NewClasses(serviceIDs, qosClasses)
	if err != nil {
		return err
	}
	values = append(values, ends(*offered)...)
	if inUse {
		values = sample(values, routineProbes)
	}
	for range randomProbes {
		const tcpPorts = 0x0106_0000
		values = append(values, value{mad.PathServiceID, tcpPorts + rand.Uint64N(1<<16)})
	}
	disagreement, err := probe(ctx, s, hosts, classes, values)
	if err != nil {
		return err
	}

	v.mu.Lock()
	defer v.mu.Unlock()
	switch {
	case v.offered != offered: // the file was edited meanwhile
	case disagreement == "":
		v.publish(classes.Append(nil), count, "")
	default:
		v.publish(nil, 0, disagreement)
		if inUse {
			v.ledger.Post(disagreement, ledger.Change{Everything: true})
		}
	}
	return nil
}

// probe describes a value that the SA answers otherwise than its stand-in, or returns "".
func probe(ctx context.Context, s *session, hosts []endPort, classes *mad.Classes, values []value) (string, error) {
	prefix := s.info.Load().GID.Prefix()
	for range probedPairs {
		pair := between(hosts, prefix)
		differs := func(ctx context.Context, v value) (bool, error) {
			if v == v.standIn(classes) {
				return false, nil
			}
			// The second asking rules out a port that came or left in between.
			for range 2 {
				paths, err := askEach(ctx, []query{pair.with(v), pair.with(v.standIn(classes))}, s.answer)
				for i := range paths {
					paths[i].ServiceID, paths[i].QoSClass = 0, 0 // some SAs echo them
				}
				if err != nil || paths[0] == paths[1] {
					return false, err
				}
			}
			return true, nil
		}
		results, err := askEach(ctx, values, differs)
		if err != nil {
			return "", err
		}
		if i := slices.Index(results, true); i >= 0 {
			return fmt.Sprintf("the SA answers %v otherwise than %v, though the policy file treats them alike", values[i], values[i].standIn(classes)), nil
		}
	}
	return "", nil
}
