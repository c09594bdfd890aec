package daemon

import (
	"context"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
)

// notify tells systemd of a change, if the daemon runs under it.
func (d *daemon) notify(state string) {
	if _, err := systemd.SdNotify(false, state); err != nil {
		d.log.Warn("cannot notify systemd", "error", err)
	}
}

func (d *daemon) notifyReloading() {
	d.notify(systemd.SdNotifyReloading + "\n" + systemd.SdNotifyMonotonicUsec())
}

// watchdog tells systemd that the daemon lives, as long as every engine gives its status.
func (d *daemon) watchdog(ctx context.Context) {
	limit, err := systemd.SdWatchdogEnabled(false)
	if err != nil {
		d.log.Warn("cannot feed systemd's watchdog", "error", err)
	}
	// Without a watchdog the limit is 0, and the channel nil.
	for tick := time.Tick(limit / 3); ; {
		select {
		case <-tick:
			d.status()
			d.notify(systemd.SdNotifyWatchdog)
		case <-ctx.Done():
			return
		}
	}
}
