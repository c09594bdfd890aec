package sim

import (
	"errors"
	"fmt"
	"time"
)

// Config describes a fabric. The zero value is a small one whose SA takes no time,
// which suits tests; DefaultConfig has the costs of OpenSM.
type Config struct {
	// Nodes is the number of nodes, each with one port; 0 means 16. The master and the
	// standby SM run on two more, numbered Nodes and Nodes+1.
	Nodes int
	// LMC gives each port 2^LMC LIDs.
	LMC uint8
	// Switches lists a tree of switches in the tables of nodes, ports, links and routes.
	// They take LIDs after the nodes', and no path leads to them.
	Switches bool
	// Seed decides which packets are lost and which LIDs are reassigned.
	Seed uint64

	// TransactionCost is how long a request or a Report occupies the SA, and
	// RecordCost how much each record of a table adds.
	TransactionCost, RecordCost time.Duration
	// QoSRecordCost replaces RecordCost for paths while QoS is on, unless it is 0.
	QoSRecordCost time.Duration
	// Weight multiplies the costs of all nodes but the SMs', so that a sample of them loads
	// the SA as all would; 0 means 1.
	Weight float64
	// Queue is how many requests may wait for the SA; 0 means 500,000, which is the ten
	// seconds of Gets that OpenSM lets pile up. The rest are dropped.
	Queue int
	// Sweep is how long the SM takes to act on a change of the fabric, or to start.
	Sweep time.Duration

	// SAKey is the SM_Key that makes a request trusted; 0 means 1, as in OpenSM.
	SAKey uint64

	// Echo makes paths repeat the query's ServiceID and QoSClass. OpenSM zeroes them.
	Echo bool
}

// DefaultConfig returns a small fabric with an SA as fast as OpenSM on one core.
func DefaultConfig() Config {
	return Config{
		Nodes: defaultNodes, Queue: defaultQueue,
		TransactionCost: 20 * time.Microsecond, RecordCost: 700 * time.Nanosecond, QoSRecordCost: 2900 * time.Nanosecond,
		Sweep: 50 * time.Millisecond,
	}
}

const (
	defaultNodes = 16
	defaultQueue = 500_000
	managers     = 2
)

// Limits of the InfiniBand specification.
const (
	maxLID = 0xbfff
	maxLMC = 7
)

// Check reports whether the fabric can exist.
func (c Config) Check() error {
	if c.LMC > maxLMC {
		return fmt.Errorf("an LMC of %d is too large: the most is %d", c.LMC, maxLMC)
	}
	// One block of LIDs is the switch's, and one is spare for a node that is renumbered.
	most := maxLID>>c.LMC - managers - 2
	if c.Switches {
		most -= len(newTree(most).switches)
	}
	if c.Nodes < 0 || c.Nodes > most {
		return fmt.Errorf("cannot have %d nodes: with an LMC of %d there are LIDs for 1 to %d", c.Nodes, c.LMC, most)
	}
	if c.Queue < 0 || c.Weight < 0 || min(c.TransactionCost, c.RecordCost, c.QoSRecordCost, c.Sweep) < 0 {
		return errors.New("the SA's queue, costs and sweep time must not be negative")
	}
	return nil
}
