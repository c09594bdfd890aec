// Package opensm finds the OpenSM that runs on this host, and follows the files that
// decide its answers: which are there, when they are edited, and when it has loaded them.
package opensm

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Host is the machine that the master runs on.
type Host interface {
	// Processes lists the running OpenSMs.
	Processes() []Process
	Running(pid int) bool
	Stat(path string) (FileInfo, error)
	// Open opens a file without changing its FileInfo.Read.
	Open(path string) (io.ReadCloser, error)
}

// Process is a running OpenSM.
type Process struct {
	PID    int
	Args   []string // without the program's name
	Dir    string   // its working directory, if that can be read
	TmpDir string   // its $OSM_TMP_DIR, if that can be read
}

// FileInfo tells one version of a file from another.
type FileInfo struct {
	Inode   uint64
	Size    int64
	Changed time.Time // the ctime, which mv and cp -p cannot set back
	// Read is the atime, which most file systems set at the first read after a write.
	// It is zero if the master's own reads would set it too.
	Read time.Time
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
		p := Process{Args: args[1:]}
		p.PID, _ = strconv.Atoi(filepath.Base(dir))
		p.Dir, _ = os.Readlink(dir + "/cwd")
		for _, variable := range readList(dir + "/environ") {
			if value, ok := strings.CutPrefix(variable, "OSM_TMP_DIR="); ok {
				p.TmpDir = value
			}
		}
		found = append(found, p)
	}
	return found
}

// Running implements Host.
func (Local) Running(pid int) bool { return unix.Kill(pid, 0) != unix.ESRCH }

// readList reads a file of strings that each end in a NUL.
func readList(path string) []string {
	b, err := os.ReadFile(path)
	if err != nil || len(b) == 0 {
		return nil
	}
	return strings.Split(string(bytes.TrimSuffix(b, []byte{0})), "\x00")
}

// Stat implements Host.
func (Local) Stat(path string) (FileInfo, error) {
	var s unix.Stat_t
	if err := unix.Stat(path, &s); err != nil {
		return FileInfo{}, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	info := FileInfo{Inode: s.Ino, Size: s.Size, Changed: time.Unix(s.Ctim.Unix())}
	if int(s.Uid) == os.Geteuid() { // only the owner is sure to get O_NOATIME
		info.Read = time.Unix(s.Atim.Unix())
	}
	return info, nil
}

// Open implements Host.
func (Local) Open(path string) (io.ReadCloser, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_NOATIME, 0)
	if errors.Is(err, unix.EPERM) {
		return os.Open(path)
	}
	return f, err
}
