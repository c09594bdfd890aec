package opensm

import (
	"fmt"
	"io"
	"path/filepath"
)

// maxFile bounds each of OpenSM's files. A partitions file may list every port many times.
const maxFile = 16 << 20

// configDirs are where builds of OpenSM look for a file that nothing names: Debian's and
// NVIDIA's, Red Hat's, and one from source.
var configDirs = []string{"/etc/opensm", "/etc/rdma", "/usr/local/etc/opensm"}

// File is one of OpenSM's files, which need not exist. The zero File never does.
type File struct {
	host  Host
	root  string
	paths []string // where it may be
}

// locate returns the file that an option of a process names, or else the one of this name in
// OpenSM's own directory, which is compiled in.
func locate(h Host, p Process, o options, key, name string) (File, error) {
	f := File{host: h, root: p.Root}
	named, set := o[key]
	switch {
	case !set:
		for _, dir := range configDirs {
			f.paths = append(f.paths, filepath.Join(dir, name))
		}
	case named == "": // (null)
	case filepath.IsAbs(named):
		f.paths = []string{named}
	case p.Dir == "":
		return f, fmt.Errorf("OpenSM was given the relative path %q, and its working directory cannot be read", named)
	default:
		f.paths = []string{filepath.Join(p.Dir, named)}
	}
	return f, nil
}

// Stat returns where the file is, or first would be, and its version.
func (f File) Stat() (path string, info FileInfo, err error) {
	for i, candidate := range f.paths {
		other, err := f.host.Stat(f.root, candidate)
		switch {
		case err != nil:
			return candidate, FileInfo{}, err
		case other.Exists && info.Exists && !other.isFile(info):
			return path, FileInfo{}, fmt.Errorf("OpenSM may read either of %s and %s", path, candidate)
		case i == 0, other.Exists:
			path, info = candidate, other
		case !info.Exists && other.Changed.After(info.Changed):
			info = other
		}
	}
	return path, info, nil
}

// Read returns the file's text, which is empty if it is absent.
func (f File) Read() ([]byte, error) {
	path, info, err := f.Stat()
	if !info.Exists {
		return nil, err
	}
	r, err := f.host.Open(f.root, path)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	text, err := io.ReadAll(io.LimitReader(r, maxFile+1))
	if len(text) > maxFile {
		return nil, fmt.Errorf("%s is over %d MiB", path, maxFile>>20)
	}
	return text, err
}
