package proxy

import (
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/saproxy/saproxy/policy"
)

// Outcome is how a query ended.
type Outcome uint8

// The outcomes. The zero value is none.
const (
	OutcomeHit          Outcome = iota + 1 // from the LRU
	OutcomeReplica                         // from a table
	OutcomeStale                           // from an expired path, as the SA was silent
	OutcomeMiss                            // from the SA, to be kept
	OutcomeForwarded                       // from the SA, untouched
	OutcomeSubscription                    // by the subscription manager
	OutcomeDenied                          // by the policy, or for its headers or its sender
	OutcomeUnanswered                      // the SA was silent, and so was the proxy
	OutcomeShed                            // too many were waiting
)

var outcomeNames = [...]string{"", "hit", "replica", "stale", "miss", "forwarded", "subscription", "denied", "unanswered", "shed"}

func (o Outcome) String() string {
	if int(o) >= len(outcomeNames) {
		return fmt.Sprint(uint8(o))
	}
	return outcomeNames[o]
}

// MarshalText implements encoding.TextMarshaler.
func (o Outcome) MarshalText() ([]byte, error) { return []byte(o.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (o *Outcome) UnmarshalText(b []byte) error {
	i := slices.Index(outcomeNames[:], string(b))
	if i < 0 {
		return fmt.Errorf("unknown outcome %q", b)
	}
	*o = Outcome(i)
	return nil
}

// drop is why a message was not served. The names are keys of Status.Drops.
type drop uint8

const (
	dropMalformed drop = iota
	dropUnsupported
	dropStranger
	dropRetransmission
	dropOverload
	dropForgedReport
	dropSendFailed
)

var dropNames = [...]string{"malformed", "unsupported", "stranger", "retransmission", "overload", "forged_report", "send_failed"}

// clients is the number of kinds of client.
const clients = int(policy.API) + 1

type counters struct {
	drops [len(dropNames)]atomic.Uint64 // these need no lock

	queries      [clients][len(outcomeNames)]uint64
	failedMisses uint64
	notices      uint64
}

func (c *counters) drop(why drop) { c.drops[why].Add(1) }

func (c *counters) answered(client policy.Client, o Outcome) { c.queries[client][o]++ }
