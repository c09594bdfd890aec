package daemon

import (
	"context"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/proxy"
)

func (d *daemon) storage(ctx context.Context, req control.Ports) (proxy.Storage, error) {
	slots, err := d.served(req.Port)
	if err == nil && len(slots) > 1 {
		slots, err = active(slots)
	}
	if err != nil {
		return proxy.Storage{}, err
	}
	return slots[0].engine.Storage(ctx)
}
