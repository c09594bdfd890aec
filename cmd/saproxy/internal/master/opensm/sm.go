package opensm

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"
)

const (
	// longestSweep is the margin at start: a file written this long before the last
	// sweep's end was there when it began.
	longestSweep = 2 * time.Minute
	// settling is how long a file is read again after a change, as a second write in the
	// same tick of the file system's clock would not show.
	settling = time.Second
	// maxEarlier bounds the versions of the QoS policy that may have left rules behind.
	maxEarlier = 8
)

// SM is the active OpenSM. It is for one goroutine at a time.
type SM struct {
	PID int
	// Engines is its routing_engine option. Like the files' paths, that is read only at its start.
	Engines string

	host    Host
	files   []*file
	policy  *file // nil if its path is not known
	earlier [][]byte
	dump    string
	mark    FileInfo // of the dump
	dumpErr error
}

// file is one that OpenSM reads in each heavy sweep.
type file struct {
	path     string
	isPolicy bool

	info   FileInfo
	text   []byte
	err    error
	seen   time.Time // when this version was first seen
	loaded bool
}

func (s *SM) start(now time.Time) {
	s.Poll(now)
	for _, f := range s.files {
		f.seen = now
		f.loaded = f.info.Changed.Add(longestSweep).Before(s.mark.Changed) || f.readBefore(s.mark)
	}
}

// Poll looks at the files, and reports whether a heavy sweep has ended since the last call.
func (s *SM) Poll(now time.Time) (swept bool) {
	// The dump comes first, so that all that was written before it is seen with it.
	var mark FileInfo
	if mark, s.dumpErr = s.host.Stat(s.dump); s.dumpErr == nil {
		swept, s.mark = !sameVersion(mark, s.mark), mark
	}
	for _, f := range s.files {
		f.poll(s.host, now)
	}
	return swept
}

func sameVersion(a, b FileInfo) bool {
	return a.Inode == b.Inode && a.Size == b.Size && a.Changed.Equal(b.Changed)
}

func (f *file) poll(h Host, now time.Time) {
	old := f.info
	info, err := h.Stat(f.path)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	f.info = info
	if err == nil && f.err == nil && sameVersion(info, old) && now.Sub(f.seen) > settling {
		return
	}
	var text []byte
	if err == nil {
		text, err = readFile(h, f.path)
	}
	switch {
	case !bytes.Equal(text, f.text) || (err == nil) != (f.err == nil):
		f.seen, f.loaded = now, false
	case info.Inode == old.Inode && !sameVersion(info, old):
		f.seen = now // rewritten in place, so a sweep just then may have read half of it
	}
	f.text, f.err = text, err
}

// readBefore reports whether the file was read between its last write and the given end of
// a sweep. That settles an edit which a SIGHUP followed too closely for any poll.
func (f *file) readBefore(mark FileInfo) bool {
	return f.info.Read.After(f.info.Changed) && !f.info.Read.After(mark.Changed)
}

// Sweep is a heavy sweep that has ended, or may have.
type Sweep struct {
	// Began is the time of the last Poll that surely came before it read any file.
	Began time.Time
	// Whole means that it ran from its beginning to its end since then.
	Whole bool
}

// Swept notes a sweep, and returns the edited files that it may have loaded. While QoS
// is off, the policy is none of them.
func (s *SM) Swept(sweep Sweep, qos bool) (edited []string) {
	for _, f := range s.files {
		meanwhile := f.seen.After(sweep.Began)
		if f.loaded && !meanwhile {
			continue
		}
		f.loaded = sweep.Whole && !meanwhile || f.readBefore(s.mark)
		if qos || !f.isPolicy {
			edited = append(edited, f.path)
		}
	}
	// OpenSM keeps some rules of a policy that it rejects, until it has accepted another.
	if p := s.policy; p != nil && !slices.ContainsFunc(s.earlier, func(text []byte) bool { return bytes.Equal(text, p.text) }) {
		s.earlier = append(s.earlier[max(0, len(s.earlier)-maxEarlier):], p.text)
	}
	return edited
}

// Policy is the QoS policy file.
type Policy struct {
	Path    string
	Text    []byte
	Loaded  bool
	Earlier [][]byte // what sweeps have met since ForgetEarlier
}

// Policy returns the QoS policy file as it was last seen.
func (s *SM) Policy() (Policy, error) {
	if s.policy == nil {
		return Policy{}, errors.New("no qos-policy.conf is in the usual places: give qos_policy_file in OpenSM's configuration")
	}
	return Policy{Path: s.policy.path, Text: s.policy.text, Loaded: s.policy.loaded, Earlier: s.earlier}, s.policy.err
}

// ForgetEarlier is for when OpenSM has accepted a policy, so that none before it will count again.
func (s *SM) ForgetEarlier() { s.earlier = nil }

// Limit says why the files do not tell what OpenSM does now, or is empty if they do.
func (s *SM) Limit(qos bool) string {
	if s.dumpErr != nil {
		return s.dumpErr.Error()
	}
	for _, f := range s.files {
		switch {
		case f.isPolicy && !qos:
		case f.err != nil:
			return f.err.Error()
		case !f.loaded:
			return NotLoaded(f.path)
		}
	}
	return ""
}

// NotLoaded explains an edit that no sweep is known to have loaded.
func NotLoaded(path string) string {
	return fmt.Sprintf("OpenSM may not have loaded the last edit of %s: send it a SIGHUP", path)
}

// SLPerPair reports whether a routing engine gives each pair of ports an SL of its own,
// and whether all of them are known here.
func (s *SM) SLPerPair() (perPair, known bool) {
	known = true
	for _, engine := range strings.FieldsFunc(s.Engines, func(r rune) bool { return strings.ContainsRune(", \t", r) }) {
		switch engine {
		case "lash", "torus-2QoS", "dfsssp", "nue":
			perPair = true
		case "minhop", "updn", "dnup", "file", "ftree", "dor", "sssp", "no_fallback":
		default:
			known = false
		}
	}
	return perPair, known
}
