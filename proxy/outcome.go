package proxy

import (
	"fmt"
	"slices"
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
