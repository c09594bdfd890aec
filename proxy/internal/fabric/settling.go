package fabric

import (
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/store"
)

// Settling reports whether the QoS mode or the subscription is still being asked for, which
// a lost packet can make outlast Waking. What is fetched meanwhile is dropped when they come.
func (m *Monitor) Settling() bool {
	_, up := m.subs.Holds(mad.TrapPortUp)
	_, down := m.subs.Holds(mad.TrapPortDown)
	return up || down || m.view.QoS == store.QoSUnknown && m.qos.query.Pending()
}

// TooBusy reports whether a status only says that the SA is too busy.
func TooBusy(status mad.Status) bool {
	return status&mad.StatusBusy != 0 || status == mad.StatusNoResources
}
