package capture

import (
	"slices"
	"sync"

	"github.com/saproxy/saproxy/proxy"
)

// Taps lets several captures share the one tap that an engine has. Its zero value is ready.
type Taps struct {
	mu      sync.Mutex
	engines map[*proxy.Engine][]*func(proxy.Event)
}

// Add gives tap the events of e, until remove is called.
func (t *Taps) Add(e *proxy.Engine, tap func(proxy.Event)) (remove func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.engines == nil {
		t.engines = map[*proxy.Engine][]*func(proxy.Event){}
	}
	t.set(e, append(slices.Clone(t.engines[e]), &tap))
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.set(e, slices.DeleteFunc(slices.Clone(t.engines[e]), func(other *func(proxy.Event)) bool { return other == &tap }))
	}
}

func (t *Taps) set(e *proxy.Engine, taps []*func(proxy.Event)) {
	switch t.engines[e] = taps; len(taps) {
	case 0:
		delete(t.engines, e)
		e.SetTap(nil)
	case 1:
		e.SetTap(*taps[0])
	default:
		e.SetTap(func(event proxy.Event) {
			for _, tap := range taps {
				(*tap)(event)
			}
		})
	}
}
