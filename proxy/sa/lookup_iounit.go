package sa

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/saproxy/saproxy/mad"
)

const (
	// slowAfter is how long a healthy unit may take to be read.
	slowAfter = time.Second
	// maxServices bounds the services of a unit. The protocol allows 65,025, at four to a MAD.
	maxServices = 256
)

// IOUnit is the I/O unit behind a port, as it answers in one partition.
type IOUnit struct {
	GID         mad.GID  `json:"gid"`
	LID         mad.LID  `json:"lid"`
	LMC         uint8    `json:"lmc"`
	SL          mad.SL   `json:"sl"`
	PKey        mad.PKey `json:"pkey"` // as the local port has it
	NodeGUID    mad.GUID `json:"node_guid"`
	Description string   `json:"description"` // any bytes that the node chose: quote before printing

	State UnitState `json:"state"`
	// Problem says why Controllers may lack something. It holds no text of the target's.
	Problem     string       `json:"problem,omitempty"`
	ChangeID    uint16       `json:"change_id"`
	Controllers []Controller `json:"controllers,omitempty"`
}

// Controller is an I/O controller with its services.
type Controller struct {
	Slot uint8 `json:"slot"`
	mad.IOControllerProfile
	Services []mad.ServiceEntry `json:"services,omitempty"`
}

// UnitState says how a unit answered.
type UnitState string

// The states of a unit.
const (
	UnitOK       UnitState = "ok"
	UnitWaiting  UnitState = "waiting"   // it is yet to be read to the end
	UnitSlow     UnitState = "slow"      // it took over a second, or ran out of time
	UnitSilent   UnitState = "silent"    // it left a request unanswered
	UnitRefused  UnitState = "refused"   // it answered with an error
	UnitInvalid  UnitState = "invalid"   // its answers break the protocol, or lead nowhere
	UnitTooLarge UnitState = "too-large" // it claims more than is kept
)

// unitError is a reason why a unit could not be read.
type unitError struct {
	state UnitState
	text  string
}

func (e unitError) Error() string { return e.text }

func unitErrorf(state UnitState, format string, args ...any) error {
	return unitError{state, fmt.Sprintf(format, args...)}
}

// Select returns those of units that are on the target's ports.
func (t Target) Select(units []IOUnit) []IOUnit {
	where := func(match func(IOUnit) bool) []IOUnit {
		return slices.DeleteFunc(slices.Clone(units), func(u IOUnit) bool { return !match(u) })
	}
	name := t.node.Description
	switch {
	case t.gid != nil:
		return where(func(u IOUnit) bool { return u.GID == *t.gid })
	case t.by == mad.NodeLID:
		return where(func(u IOUnit) bool { return u.LID>>u.LMC == t.node.LID>>u.LMC })
	case t.by == mad.NodePortGUID:
		return where(func(u IOUnit) bool { return u.GID.GUID() == t.node.PortGUID })
	case t.by == mad.NodeNodeGUID:
		return where(func(u IOUnit) bool { return u.NodeGUID == t.node.NodeGUID })
	case t.by == mad.NodeDescription:
		if exact := where(func(u IOUnit) bool { return u.Description == name }); len(exact) > 0 {
			return exact
		}
		return where(func(u IOUnit) bool { return namesHost(name, u.Description) })
	}
	return units
}

// namesHost reports whether name is the first word of a node's description, in either case.
func namesHost(name, description string) bool {
	host, _, _ := strings.Cut(description, " ")
	return strings.EqualFold(host, name)
}

// Read asks each of the units that Find returned for its controllers and services, and returns
// when all are done or ctx ends. It calls each with a unit's index and its result. A unit that
// takes over a second is reported once before that, as UnitWaiting. Calls for different units
// may run at the same time.
func (s StorageLookup) Read(ctx context.Context, units []IOUnit, each func(int, IOUnit)) {
	var reading sync.WaitGroup
	defer reading.Wait()
	for i, u := range units {
		leave, err := s.Devices.enter(ctx)
		if err != nil {
			return
		}
		reading.Go(func() {
			result := make(chan IOUnit, 1)
			go func() {
				defer leave()
				result <- s.read(ctx, u)
			}()
			var read IOUnit
			select {
			case read = <-result:
			case <-time.After(slowAfter):
				waiting := u
				waiting.State, waiting.Problem = UnitWaiting, fmt.Sprintf("not read within %v, and still being asked", slowAfter)
				each(i, waiting)
				if read = <-result; read.State == UnitOK {
					read.State = UnitSlow
				}
			}
			if ctx.Err() == nil {
				each(i, read)
			}
		})
	}
}

func (s StorageLookup) read(ctx context.Context, u IOUnit) IOUnit {
	limit := 2 * s.Devices.timeout
	ctx, cancel := context.WithTimeoutCause(ctx, limit, unitErrorf(UnitSlow, "not read to the end within %v", limit))
	defer cancel()
	u.State, u.Problem, u.Controllers = UnitOK, "", nil
	c, err := s.converse(u)
	if err == nil {
		err = readControllers(ctx, c, &u)
	}
	if err != nil {
		u.State, u.Problem = stateOf(err), err.Error()
	}
	return u
}

func stateOf(err error) UnitState {
	if e, ok := errors.AsType[unitError](err); ok {
		return e.state
	}
	return UnitSilent // it could not be asked
}

// readControllers fills u in as far as it can. As ibsrpdm does, it goes on past a controller or
// services that the unit refuses. It returns the last failure.
func readControllers(ctx context.Context, c *conversation, u *IOUnit) (failure error) {
	info, err := ask(ctx, c, mad.DeviceIOUnitInfo, 0, mad.ParseIOUnitInfo)
	if err != nil {
		return err
	}
	u.ChangeID = info.ChangeID
	services := 0
	for _, slot := range info.Present() {
		profile, err := ask(ctx, c, mad.DeviceIOControllerProfile, uint32(slot), mad.ParseIOControllerProfile)
		if services += int(profile.ServiceEntries); services > maxServices {
			return unitErrorf(UnitTooLarge, "claims more than %d services", maxServices)
		}
		if err == nil {
			controller := Controller{Slot: slot, IOControllerProfile: profile}
			err = readServices(ctx, c, &controller)
			u.Controllers = append(u.Controllers, controller)
		}
		if err != nil {
			failure = fmt.Errorf("controller %d: %w", slot, err)
			if stateOf(err) != UnitRefused {
				break
			}
		}
	}
	return failure
}

func readServices(ctx context.Context, c *conversation, of *Controller) (failure error) {
	count := int(of.ServiceEntries)
	for first := 0; first < count; first += mad.ServicesPerMAD {
		r := mad.ServiceRange{Slot: uint16(of.Slot), First: uint8(first), Last: uint8(min(first+mad.ServicesPerMAD, count) - 1)}
		entries, err := ask(ctx, c, mad.DeviceServiceEntries, r.Modifier(), mad.ParseServiceEntries)
		switch {
		case err == nil:
			of.Services = append(of.Services, entries[:r.Len()]...)
		case stateOf(err) == UnitRefused:
			failure = err
		default:
			return err
		}
	}
	return failure
}
