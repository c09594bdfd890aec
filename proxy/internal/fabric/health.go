package fabric

import (
	"errors"

	"github.com/saproxy/saproxy/proxy/internal/loop"
	"github.com/saproxy/saproxy/proxy/sa"
)

// health tells an outage of the SA from a lost packet.
type health struct {
	silent    bool
	lastHeard loop.Time
}

// answered notes a response, and reports whether it ends an outage.
func (h *health) answered(now loop.Time) (recovered bool) {
	recovered, h.silent, h.lastHeard = h.silent, false, now
	return recovered
}

// failed notes that a query sent at the given time got no response, though a healthy SA
// always gives one. It reports whether that begins an outage.
func (h *health) failed(sent loop.Time, err error) (began bool) {
	began = !h.silent && errors.Is(err, sa.ErrTimeout) && h.lastHeard <= sent
	h.silent = h.silent || began
	return began
}
