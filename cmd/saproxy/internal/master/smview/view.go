// Package smview is what the master knows of the SM: its identity, its sweeps, its key, its
// routing engine and its QoS policy. Any of them may be unknown. The sources are the SM's
// polls, an OpenSM on this host, and the flags.
//
// Nothing here is evidence of what the SA answers. It only adds doubt, and says what to ask.
package smview

import (
	"cmp"
	"fmt"
	"sync"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/ledger"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/opensm"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/qospolicy"
	"github.com/saproxy/saproxy/mad"
)

const (
	// The pause between searches for OpenSM doubles.
	firstSearchPause, longestSearchPause = 250 * time.Millisecond, 30 * time.Second
	// longestSweep is how long before its dump a sweep has surely not begun.
	longestSweep = 10 * time.Minute
)

// Config names the sources. All but Host may be empty.
type Config struct {
	Host         opensm.Host
	OpenSMConfig string // the file that the SM reads
	Engine       Engine // counts where the SM's process is out of reach
}

// State is the view at one moment.
type State struct {
	SM       mad.GUID  // zero until one has answered
	Restarts int       // grows with each SM, the first too
	Polled   time.Time // when it last answered

	Sweeps   int
	Sweeping bool
	// Read is a time after which the SM has surely read its files.
	Read time.Time
	// SweptUntil is until when a sweep or a restart may change the SA's answers. It may lie ahead.
	SweptUntil time.Time

	Engine Engine
	// NoEngine says why the Engine is not known, and NoFiles why the Policy is not.
	NoEngine, NoFiles ledger.Limit
	// Others are the ports of this host's OpenSMs, if none is the SM. Zero stands for any port.
	Others []mad.GUID

	QoS        bool // as the SA last said; while it is off, there is no Policy
	Policy     Versions
	PolicyPath string
	// Unfollowed means that the SM can load the policy without a Load: by its console, or by
	// a sweep after too many that had no end.
	Unfollowed bool
	Console    bool
	// Edited is by Role, and tells an edit that is pending. Texts tells the files' versions.
	Edited [roles]bool
	Texts  [roles]mad.Digest
}

// View is safe for concurrent use.
type View struct {
	cfg Config

	mu     sync.Mutex
	state  State
	sweeps sweepFinder
	loads  [roles]Load // not taken yet, if they have a path

	process    *opensm.SM // nil while the SM is not found on this host
	files      [roles]edits
	nextSearch time.Time
	pause      time.Duration
}

// New returns a view that knows no SM yet.
func New(cfg Config) *View { return &View{cfg: cfg} }

// Keys returns the SA keys that are worth a try.
func (v *View) Keys() []uint64 { return opensm.Keys(v.cfg.Host, v.cfg.OpenSMConfig) }

// SetQoS notes whether the SA has QoS on.
func (v *View) SetQoS(on bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.state.QoS = on
}

// State returns what is known now.
func (v *View) State() State {
	v.mu.Lock()
	defer v.mu.Unlock()
	s := v.state
	if s.Policy, s.Sweeping = s.Policy.effective(), v.sweeps.heavy; !s.QoS {
		s.Policy = Versions{}
	}
	if v.process == nil {
		return s
	}
	s.PolicyPath, s.Unfollowed = v.files[QoSPolicy].path, s.Console || v.files[QoSPolicy].sweeps >= doubtedSweeps
	for role, f := range &v.files {
		s.Edited[role] = f.pending
	}
	if err := cmp.Or(v.files[QoSPolicy].err, v.files[Configuration].err); err != nil {
		s.NoFiles = ledger.Limit{Why: err.Error(), Fix: "let root read that file, and name it in OpenSM's options"}
	}
	return s
}

// Dumped reports whether the SM has dumped the subnet since the last call.
func (v *View) Dumped() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.process == nil {
		return false
	}
	_, dumped := v.process.Dumped(v.state.SM)
	return dumped
}

// Look looks at the SM's files, and returns the paths of those that were edited. Call it
// every second at least, also while the SA is silent.
func (v *View) Look(now time.Time) (edited []string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.process == nil || !v.cfg.Host.Running(v.process.Process) {
		return nil
	}
	return v.look(now)
}

func (v *View) look(now time.Time) (edited []string) {
	for role := range roles {
		f := &v.files[role]
		first := f.seen.IsZero()
		changed, unseen := f.look(now)
		if changed {
			edited = append(edited, f.path)
		}
		if !first && !changed && !unseen {
			continue
		}
		v.state.Texts[role] = mad.Digest{}
		if f.info.Exists { // the time tells a text that came back from one that stayed
			v.state.Texts[role] = mad.DigestOf(append(fmt.Append(nil, f.info.Changed.UnixNano()), f.text...))
		}
		if role == QoSPolicy {
			policy := qospolicy.Unseen
			if f.err == nil {
				policy = qospolicy.Parse(f.text)
			}
			v.state.Policy.replace(policy, unseen)
			f.pending = f.pending || v.state.Policy.Pending()
		}
	}
	return edited
}

// Observe takes a poll. It reports whether the SM is a new one, or else whether a sweep has ended.
func (v *View) Observe(p Poll) (restarted bool, sweep Sweep, swept bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	restarted = p.SM != v.state.SM || int32(p.ActCount-v.sweeps.last.ActCount) < 0 ||
		v.process != nil && !v.cfg.Host.Running(v.process.Process)
	if restarted {
		v.state = State{SM: p.SM, Restarts: v.state.Restarts + 1, Sweeps: v.state.Sweeps, QoS: v.state.QoS}
		v.sweeps, v.process, v.loads, v.nextSearch, v.pause = newSweepFinder(p), nil, [roles]Load{}, p.Time, 0
	} else if sweep, swept = v.sweeps.next(p); swept {
		v.swept(sweep)
	}
	if v.process == nil && !p.Time.Before(v.nextSearch) {
		v.search(p)
	}
	v.state.Polled = p.Time
	if restarted || swept || v.sweeps.heavy {
		v.state.SweptUntil = p.Time.Add(quietTime)
		if v.sweeps.underWay {
			v.state.SweptUntil = p.Time.Add(longestPause)
		}
	}
	return restarted, sweep, swept
}

func (v *View) swept(s Sweep) {
	v.state.Sweeps++
	if !s.Read.IsZero() {
		v.state.Read = s.Read
	}
	if v.process == nil {
		return
	}
	for role := range roles {
		f := &v.files[role]
		if may, likely := f.swept(s); may {
			v.loads[role] = Load{role, f.path, likely || v.loads[role].Likely}
			if role == QoSPolicy && !f.pending {
				v.policyRead(s.Read)
			}
		}
	}
}

// policyRead notes that the SM has read the current policy after t.
func (v *View) policyRead(t time.Time) {
	v.state.Policy.read()
	v.files[QoSPolicy].sweeps = 0
	v.awaitLeaving(t)
}

// awaitLeaving keeps the policy's edit pending while rules of an earlier one may be left, as
// only a sweep after t drops those.
func (v *View) awaitLeaving(t time.Time) {
	f := &v.files[QoSPolicy]
	f.pending, f.seen = v.state.Policy.effective().Pending(), t.Add(1)
}

// Loads returns the edits that sweeps may have loaded since the last call.
func (v *View) Loads() (loads []Load) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, l := range v.loads {
		if l.Path != "" {
			loads = append(loads, l)
		}
	}
	v.loads = [roles]Load{}
	return loads
}

// Retire is for when the SA's answers show that it has replaced an earlier policy by the current one.
// The caller has nodes drop everything.
func (v *View) Retire(earlier, current *qospolicy.Policy, now time.Time) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.state.Policy.Current != current {
		return
	}
	v.state.Policy.retire(earlier)
	if v.awaitLeaving(now); !v.files[QoSPolicy].pending {
		v.loads[QoSPolicy] = Load{} // of a sweep that ended while the SA was being asked
	}
}

// search looks for the SM's process.
func (v *View) search(p Poll) {
	all, err := opensm.List(v.cfg.Host, v.cfg.OpenSMConfig)
	active := opensm.Active(all, p.SM, p.Local)
	if len(active) == 1 {
		v.adopt(active[0], p.Time)
		return
	}
	v.pause = min(max(2*v.pause, firstSearchPause), longestSearchPause)
	v.nextSearch = p.Time.Add(v.pause)

	s := &v.state
	s.Others = nil
	for _, sm := range all {
		s.Others = append(s.Others, sm.GUID)
	}
	switch {
	case len(active) > 1:
		s.NoFiles = ledger.Limit{Why: fmt.Sprintf("%d OpenSMs on this host could be the active one", len(active)), Fix: "name its file with --opensm-config"}
	case err != nil:
		s.NoFiles = ledger.Limit{Why: err.Error(), Fix: "run the master as root, with CAP_SYS_PTRACE"}
	case len(all) > 0:
		s.NoFiles = ledger.Limit{
			Why: fmt.Sprintf("no OpenSM on this host is known to be the active SM, %v", p.SM),
			Fix: "none on a standby's host; otherwise run the master on the SM's port, or set guid in OpenSM's configuration",
		}
	case v.cfg.OpenSMConfig != "":
		s.NoFiles = ledger.Limit{Why: "no OpenSM on this host reads " + v.cfg.OpenSMConfig, Fix: "run the master on the SM's host, with the file that the SM reads"}
	default:
		s.NoFiles = ledger.Limit{Why: "no OpenSM runs on this host", Fix: "run the master on the SM's host"}
	}
	if s.Engine = v.cfg.Engine; s.Engine == "" {
		s.NoEngine = ledger.Limit{Why: "it is not known without the SM's process", Fix: "give --routing-engine, or run the master on the SM's host"}
	}
}

func (v *View) adopt(sm *opensm.SM, now time.Time) {
	s := &v.state
	v.process, s.Engine, s.Console = sm, Engine(sm.Engines), sm.Console
	s.NoEngine, s.NoFiles, s.Others = ledger.Limit{}, ledger.Limit{}, nil
	for role, file := range [roles]opensm.File{sm.Config, sm.Partitions, sm.Policy} {
		v.files[role] = edits{file: file, looked: sm.Started}
	}
	dumped, own := sm.Dumped(s.SM)
	v.look(now)
	for role := range roles {
		f := &v.files[role]
		if !own || !f.info.Changed.Add(longestSweep).Before(dumped) {
			continue
		}
		if role != QoSPolicy {
			f.pending = false
		} else if f.pending && !s.Policy.Current.UsesNames() {
			v.policyRead(now)
		}
	}
}
