package steer

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/ports"
)

const (
	suffix = ".steer"
	// lockWait outlasts a guardian that is putting the port back.
	lockWait = 3 * time.Second
)

// ErrInUse means that a running daemon steers the port.
var ErrInUse = errors.New("a running saproxy steers it: stop that one first")

// record is what it takes to undo steering. It is on file before the port is steered.
type record struct {
	Port string `json:"port"`
	ports.RealSM
	MKey uint64 `json:"m_key"`
}

// Dir is a directory of records, one for each steered port. Whoever steers a port holds
// the lock on its record, so a record without a lock is one that a dead daemon left.
type Dir ports.RunDir

// DefaultDir returns /run/saproxy, or a place of the user's own if that is not writable.
func DefaultDir() Dir { return Dir(ports.DefaultRunDir()) }

func (d Dir) path(portName string) string { return ports.RunDir(d).File(portName, suffix) }

// Ports returns the names of the ports that have a record.
func (d Dir) Ports() []string {
	entries, _ := os.ReadDir(string(d))
	var names []string
	for _, e := range entries {
		name, _ := url.PathUnescape(strings.TrimSuffix(e.Name(), suffix))
		if i := strings.LastIndexByte(name, '@'); i >= 0 && ports.KindOf(name) == ports.IBSim {
			name = name[:i]
		}
		if filepath.Base(d.path(name)) == e.Name() {
			names = append(names, name)
		}
	}
	return names
}

// Held reports whether a running daemon steers the port. It changes nothing.
func (d Dir) Held(portName string) (bool, error) {
	file, err := os.Open(d.path(portName))
	if errors.Is(err, os.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer file.Close()
	return unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB) == unix.EWOULDBLOCK, nil
}

// recordFile is a locked record. It is empty while the port is not steered.
type recordFile struct {
	*os.File
	dir  Dir
	port string
}

func (d Dir) lock(portName string) (recordFile, error) {
	if err := d.prepare(); err != nil {
		return recordFile{}, fmt.Errorf("keep the real SM's address: %w", err)
	}
	for deadline := time.Now().Add(lockWait); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		file, err := os.OpenFile(d.path(portName), os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
		if err != nil {
			return recordFile{}, fmt.Errorf("keep the real SM's address: %w", err)
		}
		// The last holder may have removed the file since it was opened.
		f := recordFile{file, d, portName}
		if unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil && f.linked() {
			return f, nil
		}
		file.Close()
	}
	return recordFile{}, ErrInUse
}

func (d Dir) prepare() error {
	if err := os.MkdirAll(string(d), 0o755); err != nil {
		return err
	}
	return ports.RunDir(d).Check()
}

func (f recordFile) linked() bool {
	var st unix.Stat_t
	return unix.Fstat(int(f.Fd()), &st) == nil && st.Nlink > 0
}

// read returns the zero record for an empty or damaged file.
func (f recordFile) read() (r record) {
	if json.NewDecoder(io.NewSectionReader(f, 0, 4096)).Decode(&r) != nil {
		return record{}
	}
	return r
}

// write needs no rename: it is one small write, and read ignores what follows the record.
// The record holds the M_Key, so other users learn of the SM from a file of its own.
func (f recordFile) write(r record) error {
	b, err := json.Marshal(r)
	if err != nil {
		return err
	}
	if _, err := f.WriteAt(append(b, '\n'), 0); err != nil {
		return err
	}
	return ports.RunDir(f.dir).PublishSM(f.port, r.RealSM)
}

// remove is for a port that needs no more repair.
func (f recordFile) remove() {
	f.Truncate(0) // a guardian has it open
	ports.RunDir(f.dir).RetractSM(f.port)
	os.Remove(f.dir.path(f.port))
}

// release unlocks the record, and removes it if the port needs no more repair.
func (f recordFile) release(remove bool) {
	if remove {
		f.remove()
	}
	f.Close()
}
