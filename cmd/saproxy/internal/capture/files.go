package capture

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/saproxy/saproxy/pcap"
)

// FormatOf returns the format that a file's name asks for.
func FormatOf(path string) pcap.Format {
	if strings.EqualFold(filepath.Ext(path), ".pcap") {
		return pcap.Pcap
	}
	return pcap.PcapNG
}

// Destination says where a capture goes.
type Destination struct {
	Path   string // the first file; the next have a number before the extension
	Force  bool   // replace files that exist
	Resume bool   // if Path is taken, as it is after a restart, start at the first free number
	Keep   int    // delete the oldest of this capture's files beyond so many; 0 keeps all
}

// Files is an Output of files that only their owner can read.
type Files struct {
	to      Destination
	file    *os.File
	regular bool // not a pipe or a device
	size    int64
	number  int
	kept    []string
}

// Create creates the first file. A pipe or a device is opened as it is.
func Create(to Destination) (*Files, error) {
	f := &Files{to: to}
	if info, err := os.Stat(to.Path); err == nil && !info.Mode().IsRegular() {
		if f.file, err = os.OpenFile(to.Path, os.O_WRONLY, 0); err != nil {
			return nil, err
		}
		return f, nil
	}
	err := f.create(to.Path)
	if to.Resume && errors.Is(err, fs.ErrExist) {
		err = f.createNext()
	}
	if err != nil {
		return nil, err
	}
	return f, nil
}

// Name returns the path of the file that is being written.
func (f *Files) Name() string { return f.file.Name() }

// create replaces a file instead of truncating it, which would keep its mode and its readers.
func (f *Files) create(path string) error {
	if f.to.Force {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	f.file, f.regular, f.size = file, true, 0
	if f.to.Keep > 0 {
		if f.kept = append(f.kept, path); len(f.kept) > f.to.Keep {
			os.Remove(f.kept[0]) // it may have been moved away, which is as good
			f.kept = f.kept[1:]
		}
	}
	return nil
}

// Write cuts a write that failed off again, so that the file stays readable.
func (f *Files) Write(p []byte) (int, error) {
	n, err := f.file.Write(p)
	switch {
	case err == nil:
		f.size += int64(n)
		return n, nil
	case !f.regular, n > 0 && f.file.Truncate(f.size) != nil:
		return 0, fmt.Errorf("%w: %w", ErrOutputGone, err)
	}
	return 0, err
}

// Rotate starts the next file.
func (f *Files) Rotate() error {
	if !f.regular {
		return fmt.Errorf("%w: %s is no file, and cannot be rotated", ErrOutputGone, f.to.Path)
	}
	old := f.file
	if err := f.createNext(); err != nil {
		return err
	}
	old.Close() // its writes have been answered, and the new file is in use either way
	return nil
}

// createNext creates the next numbered file. Without Force, it passes over numbers that are taken.
func (f *Files) createNext() error {
	ext := filepath.Ext(f.to.Path)
	for {
		err := f.create(fmt.Sprintf("%s.%04d%s", strings.TrimSuffix(f.to.Path, ext), f.number+1, ext))
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		if f.number++; err == nil {
			return nil
		}
	}
}

// Close closes the last file, and removes it if nothing could be written.
func (f *Files) Close() error {
	if f.regular && f.size == 0 {
		os.Remove(f.file.Name())
	}
	return f.file.Close()
}
