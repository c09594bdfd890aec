package sim

import (
	"time"

	"github.com/saproxy/saproxy/mad"
)

// OpenSM's sweeps: a light one asks each switch once, and a heavy one sends several MADs a port.
const (
	lightSweepPeriod = 10 * time.Second
	heavySweepMADs   = 8
)

// activity is what the master SM's ActCount is made of.
type activity struct {
	started time.Time
	heavy   uint32 // MADs of heavy sweeps
}

// Sweep starts a heavy sweep, as SIGHUP does to OpenSM. So do Down, Up, FlapLink, SetPKeys
// and a new SM. It shows in the SMInfoRecord's ActCount, and lasts for Config.Sweep.
func (f *Fabric) Sweep() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.sweep()
}

// OnSweep has done called at the end of each heavy sweep; nil removes it. It may call the
// fabric's methods except Close, and stalls the fabric while it runs.
func (f *Fabric) OnSweep(done func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.onSweep = done
}

func (f *Fabric) sweep() {
	s := &f.subnet
	half := uint32(heavySweepMADs / 2 * (len(s.nodes) + len(s.tree.switches)))
	s.activity.heavy += half
	f.after(f.cfg.Sweep, func() {
		s.activity.heavy += half
		if f.onSweep != nil {
			f.loop.at(time.Now(), f.onSweep)
		}
	})
}

func (s *subnet) smInfoRecords(q query, records *table) mad.Status {
	for i := len(s.nodes) - managers; i < len(s.nodes); i++ {
		n := &s.nodes[i]
		sm := mad.SMInfoRecord{LID: n.lid, GUID: n.gid().GUID(), State: mad.SMStandby}
		if n == s.master {
			light := uint32(time.Since(s.activity.started) / lightSweepPeriod)
			sm.State, sm.ActCount = mad.SMMaster, s.activity.heavy+light*uint32(max(1, len(s.tree.switches)))
		}
		if n.known && q.admits(n.lid) {
			records.add(sm.Append(records.data))
		}
	}
	return mad.StatusOK
}
