package sa

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

// maxRedirects bounds the redirects that one request follows.
const maxRedirects = 3

// conversation is the requests to one unit. They go where it last redirected them.
type conversation struct {
	storage StorageLookup
	to      port.Addr
}

func (s StorageLookup) converse(u IOUnit) (*conversation, error) {
	index := slices.Index(s.Local.PKeys, u.PKey)
	if index < 0 {
		return nil, fmt.Errorf("the local port lacks P_Key %v", u.PKey)
	}
	to := port.Addr{LID: u.LID, QP: port.GSIQP, SL: u.SL, PKeyIndex: uint16(index)}
	if s.Local.NeedsGRH {
		to.GRH = port.GRH{Present: true, GID: u.GID}
	}
	return &conversation{s, to}, nil
}

// ask gets an attribute of the unit, and decodes it.
func ask[T any](ctx context.Context, c *conversation, attr mad.DeviceAttr, modifier uint32, parse func([]byte) (T, error)) (value T, err error) {
	data, err := c.get(ctx, attr, modifier)
	if err != nil {
		return value, fmt.Errorf("%v: %w", attr, err)
	}
	if value, err = parse(data); err != nil {
		return value, unitErrorf(UnitInvalid, "%v", err)
	}
	return value, nil
}

func (c *conversation) get(ctx context.Context, attr mad.DeviceAttr, modifier uint32) ([]byte, error) {
	for range maxRedirects + 1 {
		resp, err := c.storage.Devices.exchange(ctx, mad.NewDeviceRequest(attr, modifier), c.to)
		switch {
		case err != nil:
			return nil, err
		case resp.Status() == mad.StatusRedirect:
			if err := c.follow(ctx, resp); err != nil {
				return nil, unitErrorf(UnitInvalid, "cannot follow its redirect: %v", err)
			}
		case resp.Status() != mad.StatusOK:
			return nil, unitErrorf(UnitRefused, "refused with status %s", mad.DeviceStatusName(resp.Status()))
		case resp.Method() != mad.GetResp || mad.DeviceAttr(resp.Attr()) != attr:
			return nil, unitErrorf(UnitInvalid, "answered with %v(%v)", resp.Method(), mad.DeviceAttr(resp.Attr()))
		default:
			return resp.DeviceData(), nil
		}
	}
	return nil, unitErrorf(UnitInvalid, "redirected more than %d times", maxRedirects)
}

// follow takes the address in a redirect. A P_Key or QP of 0 changes nothing.
func (c *conversation) follow(ctx context.Context, resp mad.Message) error {
	r, err := mad.ParseRedirect(resp.DeviceData())
	if err != nil {
		return err
	}
	local := c.storage.Local
	to := port.Addr{LID: r.LID, QP: cmp.Or(r.QP, c.to.QP), SL: r.SL, PKeyIndex: c.to.PKeyIndex, GRH: c.to.GRH}
	if r.PKey.Partition() != 0 {
		index := slices.IndexFunc(local.PKeys, func(p mad.PKey) bool { return p.Partition() == r.PKey.Partition() })
		if index < 0 {
			return fmt.Errorf("the local port lacks P_Key %v", r.PKey)
		}
		to.PKeyIndex = uint16(index)
	}
	if to.QP != port.GSIQP && r.QKey != port.GSIQKey {
		return fmt.Errorf("it needs Q_Key %#x, and a port sends only %#x", r.QKey, port.GSIQKey)
	}
	named := r.GID != mad.GID{}
	if named {
		const anyHops = 0xff
		to.GRH = port.GRH{}
		if local.NeedsGRH || r.GID.Prefix() != local.GID.Prefix() {
			to.GRH = port.GRH{Present: true, GID: r.GID, HopLimit: anyHops, TClass: r.TClass, FlowLabel: r.FlowLabel}
		}
	}
	if named && r.LID == 0 {
		paths, err := c.storage.Lookup.Paths(ctx, ByGID(r.GID), PathOptions{PKey: &local.PKeys[to.PKeyIndex]})
		if err != nil {
			return err
		}
		to.LID, to.SL = paths[0].DLID, paths[0].SL
	}
	if !to.LID.IsUnicast() {
		return fmt.Errorf("no port has LID %d", to.LID)
	}
	c.to = to
	return nil
}
