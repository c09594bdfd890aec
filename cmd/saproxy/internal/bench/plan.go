package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/sa"
)

// The targets that have a name instead of a LID.
const (
	targetSA    = "sa"
	targetLocal = "local" // whatever answers at the port's own LID
)

const (
	maxRounds   = 100
	maxDuration = time.Hour
)

// Plan is a benchmark as an operator asks for it.
type Plan struct {
	// Targets are names or LIDs. None means the SA, and the local proxy if there is one.
	Targets []string
	// SA gives the right answers; 0 means the port's SM.
	SA     mad.LID
	Shapes []Shape
	Peers  int
	Rounds int
	Load
}

// DefaultPlan is short, since it may be run on a fabric in production. It leaves out IPoIB,
// whose queries a proxy passes on to the SA.
func DefaultPlan() Plan {
	shapes := slices.DeleteFunc(slices.Clone(Shapes), func(s Shape) bool { return s.Client == policy.IPoIB })
	return Plan{Shapes: shapes, Peers: 64, Rounds: 3, Load: Load{InFlight: 8, Duration: time.Second}}
}

// Check reports a mistake in the plan.
func (p Plan) Check() error {
	switch {
	case p.Peers < 1 || p.Peers > maxPeers:
		return fmt.Errorf("--peers must be 1 to %d", maxPeers)
	case p.InFlight < 1 || p.InFlight > maxInFlight:
		return fmt.Errorf("--in-flight must be 1 to %d", maxInFlight)
	case p.Rounds < 1 || p.Rounds > maxRounds:
		return fmt.Errorf("--rounds must be 1 to %d", maxRounds)
	case p.Duration <= 0 || p.Duration > maxDuration:
		return errors.New("--duration must be over 0 and at most 1h")
	case p.SA != 0 && !p.SA.IsUnicast():
		return fmt.Errorf("--sa: LID %d cannot be a port's", p.SA)
	case len(p.Shapes) == 0:
		return fmt.Errorf("--shape needs at least one of %s", ShapeNames())
	}
	for _, name := range p.Targets {
		if _, err := targetLID(name, port.Info{}); err != nil {
			return err
		}
	}
	return nil
}

func targetLID(name string, info port.Info) (mad.LID, error) {
	switch strings.ToLower(strings.TrimSpace(name)) {
	case targetSA:
		return info.SMLID, nil
	case targetLocal:
		return info.LID, nil
	}
	if lid, err := mad.ParseLID(name); err == nil && lid.IsUnicast() {
		return lid, nil
	}
	return 0, fmt.Errorf("unknown target %q: give sa, local or a port's LID", name)
}

// Prepare finds peers, gets the right answers from the SA, and returns the targets that
// are there. It tells note of one that it leaves out.
func (p Plan) Prepare(ctx context.Context, local port.Port, note func(string)) ([]Target, error) {
	info, err := local.Info()
	switch {
	case err != nil:
		return nil, err
	case info.State != port.Active:
		return nil, fmt.Errorf("port %s is %v: check its link, and that an SM runs", local.Name(), info.State)
	case p.SA != 0:
		info.SMLID = p.SA
	}
	client, err := sa.New(local, sa.DefaultConfig())
	if err != nil {
		return nil, err
	}
	defer client.Close()
	client.SetSA(info.SA())
	self := Peer{info.GID, info.LID}
	peers, err := findPeers(ctx, client, self, p.Peers)
	if err != nil {
		return nil, err
	}
	queries, err := makeQueries(ctx, client, self, peers, p.Shapes)
	if err != nil {
		return nil, err
	}

	names := p.Targets
	if len(names) == 0 {
		names = []string{targetSA, targetLocal}
	}
	var targets []Target
	for _, name := range names {
		t := Target{Name: name, Port: local, Addr: info.SA(), Queries: queries}
		if t.Addr.LID, err = targetLID(name, info); err != nil {
			return nil, err
		}
		if len(p.Targets) == 0 && slices.ContainsFunc(targets, func(u Target) bool { return u.Addr == t.Addr }) {
			continue // the SM runs here
		}
		client.SetSA(t.Addr)
		switch _, err := client.DoWith(ctx, queries[0].Request, sa.Options{Retries: 1}); {
		case err == nil:
			targets = append(targets, t)
		case !errors.Is(err, sa.ErrTimeout):
			return nil, fmt.Errorf("ask target %s at LID %d: %w", name, t.Addr.LID, err)
		case len(p.Targets) == 0 && name == targetLocal:
			note("no proxy answers on this port, so only the SA is measured")
		default:
			return nil, fmt.Errorf("target %s at LID %d does not answer: a proxy must be running there, and on another node needs [access] remote = true", name, t.Addr.LID)
		}
	}
	return targets, nil
}
