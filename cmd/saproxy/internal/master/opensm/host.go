// Package opensm finds the OpenSM that runs on this host, and reads the files that decide
// its answers as it sees them, also from within a container.
package opensm

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Host is the machine that the master runs on. A path is within a Process's Root, or
// with an empty root, the master's own.
type Host interface {
	// Processes lists the running OpenSMs.
	Processes() []Process
	Running(Process) bool
	// Stat does not fail for a file that is absent.
	Stat(root, path string) (FileInfo, error)
	Open(root, path string) (io.ReadCloser, error)
}

// Process is a running OpenSM.
type Process struct {
	Root    string // where its root directory shows
	Started time.Time
	Args    []string // without the program's name
	Dir     string   // its working directory, if that can be read
	TmpDir  string   // its $OSM_TMP_DIR, if that can be read
}

// FileInfo tells one version of a file from another.
type FileInfo struct {
	Exists        bool
	Device, Inode uint64
	Size          int64
	// Changed is since when the path has surely led to this version. It is the latest ctime, which
	// mv and cp -p cannot set back, of the file and the links to it. For an absent file it is that
	// of its directory.
	Changed time.Time
}

// Same reports whether two FileInfos are of one version.
func (a FileInfo) Same(b FileInfo) bool {
	return !a.Exists && !b.Exists || a.isFile(b) && a.Size == b.Size && a.Changed.Equal(b.Changed)
}

func (a FileInfo) isFile(b FileInfo) bool {
	return a.Exists && b.Exists && a.Device == b.Device && a.Inode == b.Inode
}

// Local is the real host.
type Local struct{}

// Processes implements Host.
func (Local) Processes() []Process {
	var found []Process
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		name, _ := os.ReadFile(dir + "/comm")
		if string(name) != "opensm\n" {
			continue
		}
		args := readList(dir + "/cmdline")
		if len(args) == 0 {
			continue // it has just ended
		}
		p := Process{Root: dir + "/root", Started: started(dir), Args: args[1:]}
		root, _ := os.Readlink(p.Root)
		if cwd, err := os.Readlink(dir + "/cwd"); err == nil {
			p.Dir = filepath.Join("/", strings.TrimPrefix(cwd, root))
		}
		for _, variable := range readList(dir + "/environ") {
			if value, ok := strings.CutPrefix(variable, "OSM_TMP_DIR="); ok {
				p.TmpDir = value
			}
		}
		found = append(found, p)
	}
	return found
}

// started returns the end of the clock tick in which a process began, or zero.
func started(dir string) time.Time {
	const startField, tick = 21, 10 * time.Millisecond // USER_HZ is 100 on every architecture
	stat, _ := os.ReadFile(dir + "/stat")
	fields := strings.Fields(string(stat))
	var uptime unix.Timespec
	if len(fields) <= startField || unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) != nil {
		return time.Time{}
	}
	ticks, _ := strconv.ParseInt(fields[startField], 10, 64)
	return time.Now().Add(time.Duration(ticks+1)*tick - time.Duration(uptime.Nano()))
}

// Running implements Host. A process that has ended has no root, even before it is reaped.
func (Local) Running(p Process) bool {
	_, err := os.Readlink(p.Root)
	return !errors.Is(err, fs.ErrNotExist)
}

// readList reads a file of strings that each end in a NUL.
func readList(path string) []string {
	b, err := os.ReadFile(path)
	if err != nil || len(b) == 0 {
		return nil
	}
	return strings.Split(string(bytes.TrimSuffix(b, []byte{0})), "\x00")
}

// Stat implements Host.
func (Local) Stat(root, path string) (FileInfo, error) {
	_, info, err := walk(root, path)
	return info, err
}

// Open implements Host. It does not wait for the writer of a FIFO.
func (Local) Open(root, path string) (io.ReadCloser, error) {
	resolved, _, err := walk(root, path)
	if err != nil {
		return nil, err
	}
	return os.OpenFile(root+resolved, os.O_RDONLY|unix.O_NONBLOCK, 0)
}

// walk follows a path a name at a time, as the kernel would take an absolute link out of root.
func walk(root, path string) (resolved string, info FileInfo, err error) {
	const maxLinks = 40
	changedAt := func(t unix.Timespec) {
		if t := time.Unix(t.Unix()); t.After(info.Changed) {
			info.Changed = t
		}
	}
	var last unix.Stat_t
	if err := unix.Stat(root+"/", &last); err != nil {
		return "", info, fmt.Errorf("cannot look into %s: %v", root, err) // which is not an absent file
	}
	if path, err = filepath.Abs(path); err != nil {
		return "", info, err
	}
	resolved = "/"
	for rest, links := path, 0; rest != ""; {
		var name string
		name, rest, _ = strings.Cut(strings.TrimLeft(rest, "/"), "/")
		next := filepath.Join(resolved, name)
		var s unix.Stat_t
		switch err := unix.Lstat(root+next, &s); {
		case err == unix.ENOENT:
			if rest == "" && unix.Stat(root+resolved, &s) == nil {
				changedAt(s.Ctim)
			}
			return next, info, nil
		case err != nil:
			return "", info, &fs.PathError{Op: "stat", Path: path, Err: err}
		case s.Mode&unix.S_IFMT == unix.S_IFLNK:
			target, err := os.Readlink(root + next)
			if links++; err != nil || links > maxLinks {
				return "", info, fmt.Errorf("cannot follow the link %s", next)
			}
			if rest = strings.TrimSuffix(target+"/"+rest, "/"); filepath.IsAbs(target) {
				resolved = "/"
			}
			changedAt(s.Ctim)
		default:
			resolved, last = next, s
		}
	}
	if kind := last.Mode & unix.S_IFMT; kind != unix.S_IFREG && kind != unix.S_IFCHR {
		return "", info, fmt.Errorf("%s is not a plain file", path)
	}
	changedAt(last.Ctim)
	info.Exists, info.Device, info.Inode, info.Size = true, uint64(last.Dev), last.Ino, last.Size
	return resolved, info, nil
}
