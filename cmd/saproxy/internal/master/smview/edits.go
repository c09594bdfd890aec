package smview

import (
	"bytes"
	"slices"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/opensm"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/qospolicy"
)

const (
	// settling is how long a file is read again after a change, as a second write in the
	// same tick of the file system's clock would not show.
	settling = time.Second
	// longestBlink is the gap between two looks beyond which a version may have come and gone.
	longestBlink = 3 * time.Second
	// doubtedSweeps bounds the sweeps that count as a load of one edit while none is seen to end.
	// A port that fails every sweep would otherwise empty all caches for good.
	doubtedSweeps = 3
	// maxEarlier bounds the versions of the policy that are told apart.
	maxEarlier = 8
)

// Role is what a file is to the SM.
type Role int

// The files that the SM reads in each heavy sweep.
const (
	Configuration Role = iota
	Partitions
	QoSPolicy
	roles
)

// Load says that a sweep may have loaded an edit.
type Load struct {
	Role Role
	Path string
	// Likely is set for the first sweep after the edit, and for the one that settles it.
	Likely bool
}

// edits follows one file. An edit is pending until the SM has surely read it.
type edits struct {
	file opensm.File
	path string
	info opensm.FileInfo
	text []byte
	err  error

	looked  time.Time // at first, when the SM started
	seen    time.Time // since when the file has had this version
	pending bool
	sweeps  int // since the edit
}

// look reports whether the file has changed, and whether it may have had a version that was never seen.
func (e *edits) look(now time.Time) (changed, unseen bool) {
	path, info, err := e.file.Stat()
	first, text := e.seen.IsZero(), e.text
	if err == nil && (first || e.err != nil || !info.Same(e.info) || now.Sub(e.seen) <= settling) {
		text, err = e.file.Read()
	}
	changed = !first && (!info.Same(e.info) || !bytes.Equal(text, e.text) || (err == nil) != (e.err == nil))
	unseen = (first || now.Sub(e.looked) > longestBlink) && (changed || info.Changed.After(e.looked))
	e.path, e.info, e.text, e.err, e.looked = path, info, text, err, now
	if changed || unseen {
		e.seen, e.pending, e.sweeps = now, true, 0
	} else if first {
		e.seen = now
	}
	return changed, unseen
}

// swept reports whether a sweep may have loaded the edit, and whether that is likely.
func (e *edits) swept(s Sweep) (may, likely bool) {
	if !e.pending {
		return false, false
	}
	e.sweeps++
	e.pending = s.Read.Before(e.seen)
	likely = e.sweeps == 1 || !e.pending
	return likely || e.sweeps <= doubtedSweeps, likely
}

// Versions are the QoS policies that may bear on the SA's answers. The slices do not change.
type Versions struct {
	Current *qospolicy.Policy   // the file's; nil if the file is out of reach
	Earlier []*qospolicy.Policy // the SM may still have one of these instead
	Leaving []*qospolicy.Policy // no longer loaded, but some of their rules may be
}

// Pending reports whether the SM may answer otherwise than the file says.
func (v Versions) Pending() bool { return len(v.Earlier) > 0 || len(v.Leaving) > 0 }

// All returns the versions, with the current one first.
func (v Versions) All() []*qospolicy.Policy {
	if v.Current == nil {
		return nil
	}
	return slices.Concat([]*qospolicy.Policy{v.Current}, v.Earlier, v.Leaving)
}

// Equal reports whether nothing has happened to the versions.
func (v Versions) Equal(other Versions) bool {
	return v.Current == other.Current && slices.Equal(v.Earlier, other.Earlier) && slices.Equal(v.Leaving, other.Leaving)
}

// replace notes a new version of the file.
func (v *Versions) replace(p *qospolicy.Policy, unseen bool) {
	switch {
	case v.Current != nil && !v.Current.Equal(p):
		v.Earlier = with(v.Earlier, v.Current)
	case v.Current == nil && p.UsesNames(): // a port may have been renamed since the SM read it
		v.Earlier = with(v.Earlier, p)
	}
	if v.Current = p; unseen {
		v.Earlier = with(v.Earlier, qospolicy.Unseen)
	}
}

// retire notes that the SM no longer has an earlier version.
func (v *Versions) retire(p *qospolicy.Policy) {
	v.Earlier = slices.DeleteFunc(slices.Clone(v.Earlier), func(e *qospolicy.Policy) bool { return e == p })
	if p.LeavesRules && !p.Equal(v.Current) {
		v.Leaving = with(v.Leaving, p)
	}
}

// read notes that the SM has read the current version once more.
func (v *Versions) read() {
	if len(v.Earlier) == 0 && v.Current.HasRules() {
		v.Leaving = nil
	}
	for _, p := range v.Earlier {
		v.retire(p)
	}
}

// effective leaves out the rules that wait in the SM for a policy that it accepts.
func (v Versions) effective() Versions {
	if v.Current != nil && !v.Current.HasRules() && len(v.Earlier) == 0 {
		v.Leaving = nil
	}
	return v
}

func with(list []*qospolicy.Policy, p *qospolicy.Policy) []*qospolicy.Policy {
	if slices.Contains(list, p) {
		return list
	} else if len(list) >= maxEarlier {
		return []*qospolicy.Policy{qospolicy.Unseen}
	}
	return append(slices.Clip(list), p)
}
