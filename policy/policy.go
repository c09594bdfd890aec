// Package policy decides, query by query, whether saproxy answers from what it holds,
// asks the SA, or refuses. It does no I/O.
package policy

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/saproxy/saproxy/mad"
)

// Policy decides what happens to a query. Decide runs for every query, from several
// goroutines: it must be quick, and must not keep or change the request.
type Policy interface {
	Decide(Query) Decision
}

// Query is a request to the SA, and where it came from.
type Query struct {
	Client  Client
	Port    string      // as in "mlx5_0:1"
	Request mad.Message // has whole headers; a kernel lookup appears as its equivalent MAD
}

// Decision is a policy's verdict. The zero value caches with the configured TTL.
//
// No decision makes saproxy store what it cannot keep correct, such as a Set or a
// multicast path: those are relayed unless denied.
//
// IPoIB keeps the path that it is given until the next port event, so a stale one would
// cut it off for good. For its lookups Cache therefore means Refresh, unless CacheIPoIB is set.
type Decision struct {
	Action Action
	Spread bool          // rotate Gets over all the paths that LMC gives
	Rule   string        // the name of the rule that decided, for captures and explanations
	TTL    time.Duration // if not zero, replaces the TTL that applies while subscribed
	QoS    *QoS          // applies only while the SA has QoS on; never changed afterwards

	CacheIPoIB bool // Cache applies to IPoIB's lookups too; Rules sets it for a rule that names IPoIB
}

// QoS stands in for part of the SA's QoS policy. Nil and zero fields do nothing.
type QoS struct {
	// ServiceID and QoSClass replace the query's own, so that equivalent queries share an entry.
	ServiceID *mad.ServiceID
	QoSClass  *mad.QoSClass
	// SL is set in the paths returned, and MTU and Rate cap them.
	SL   *mad.SL
	MTU  mad.MTU
	Rate mad.Rate
}

// Action is what to do with a query.
type Action uint8

// The actions.
const (
	Cache   Action = iota // answer from what is held, else ask the SA and keep its answer
	Forward               // ask the SA, and keep nothing
	Refresh               // ask the SA, and keep its answer for others
	Deny                  // refuse, without asking the SA
)

var actionNames = []string{"cache", "forward", "refresh", "deny"}

func (a Action) String() string { return name(actionNames, a) }

// MarshalText implements encoding.TextMarshaler.
func (a Action) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (a *Action) UnmarshalText(b []byte) error { return parseName(a, actionNames, "action", b) }

// Client is the kind of a query's sender.
type Client uint8

// The kinds of clients.
const (
	MAD    Client = iota // whatever sends MADs to the port: programs, and the kernel when steered
	IPoIB                // by netlink
	RDMACM               // by netlink
	SRP                  // by netlink
	API                  // the control socket, or a Go program that embeds the engine
)

var clientNames = []string{"mad", "ipoib", "rdma_cm", "srp", "api"}

func (c Client) String() string { return name(clientNames, c) }

// MarshalText implements encoding.TextMarshaler.
func (c Client) MarshalText() ([]byte, error) { return []byte(c.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (c *Client) UnmarshalText(b []byte) error { return parseName(c, clientNames, "client", b) }

func name[T ~uint8](names []string, v T) string {
	if int(v) >= len(names) {
		return fmt.Sprint(uint8(v))
	}
	return names[v]
}

func parseName[T ~uint8](dst *T, names []string, what string, text []byte) error {
	i := slices.Index(names, strings.ToLower(strings.TrimSpace(string(text))))
	if i < 0 {
		return fmt.Errorf("unknown %s %q: use one of %s", what, text, strings.Join(names, ", "))
	}
	*dst = T(i)
	return nil
}
