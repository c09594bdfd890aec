package sim

import (
	"encoding/binary"
	"time"

	"github.com/saproxy/saproxy/mad"
)

const attrSMInfoRecord mad.Attr = 0x18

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
	const standby, master = 2, 3
	for i := len(s.nodes) - managers; i < len(s.nodes); i++ {
		n, state, count := &s.nodes[i], byte(standby), uint32(0)
		if n == s.master {
			light := uint32(time.Since(s.activity.started) / lightSweepPeriod)
			state, count = master, s.activity.heavy+light*uint32(max(1, len(s.tree.switches)))
		}
		if n.known && q.admits(n.lid) {
			var r [25]byte
			binary.BigEndian.PutUint16(r[:], uint16(n.lid))
			binary.BigEndian.PutUint64(r[4:], uint64(n.gid().GUID()))
			binary.BigEndian.PutUint32(r[20:], count)
			r[24] = state
			records.add(append(records.data, r[:]...))
		}
	}
	return mad.StatusOK
}
