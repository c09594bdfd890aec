package control

import (
	"time"

	"github.com/saproxy/saproxy/mad"
)

// RedirectsCall tells "saproxy exec" where each port's clients should send their queries:
// at once, on each change, and every RedirectsBeat to show that the daemon is not hung.
// It tells no more than StatusCall.
var RedirectsCall = Call[None, []Redirect]{Name: "redirects", Public: true}

// RedirectsBeat is how long a healthy daemon leaves a RedirectsCall silent.
const RedirectsBeat = 2 * time.Second

// Redirect says whether the daemon answers a port's clients at the port's own LID.
type Redirect struct {
	Port    string  `json:"port"`
	LID     mad.LID `json:"lid"` // 0 if it does not, or not before the port is active
	SMLID   mad.LID `json:"sm_lid"`
	Problem string  `json:"problem,omitempty"` // why it does not
}
