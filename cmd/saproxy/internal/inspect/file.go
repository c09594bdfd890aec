package inspect

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/capture"
	"github.com/saproxy/saproxy/pcap"
)

// Input is a capture as a user names it.
type Input struct {
	Path  string // "-" is Stdin
	Stdin io.Reader
}

// Rereadable is false for a pipe.
func (in Input) Rereadable() bool {
	info, err := os.Stat(in.Path)
	return in.Path != "-" && (err != nil || info.Mode().IsRegular())
}

// ReadAhead goes through a file once, if the filter or the names need what only later answers tell.
func (in Input) ReadAhead(filter *capture.Filter, names Names) {
	if len(filter.DLIDs) == 0 && names.Directory == nil || !in.Rereadable() {
		return
	}
	f, err := in.Open()
	if err != nil {
		return // the second pass reports whatever is wrong with the file
	}
	defer f.Close()
	for r, err := f.Next(); err == nil; r, err = f.Next() {
		filter.Match(r)
		names.Learn(r)
	}
}

// File is an open Input.
type File struct {
	*pcap.Reader
	Name string
	// BeforeRead, if set, runs before each read, which on a pipe may wait.
	BeforeRead func()

	bytes io.ReadCloser
}

// Open reads the capture's header.
func (in Input) Open() (f *File, err error) {
	f = &File{Name: "standard input", bytes: io.NopCloser(in.Stdin)}
	if in.Path != "-" {
		if f.bytes, err = os.Open(in.Path); err != nil {
			return nil, err
		}
		f.Name = in.Path
	}
	if f.Reader, err = pcap.NewReader(f); err != nil {
		f.Close()
		return nil, fmt.Errorf("%s: %w", f.Name, err)
	}
	return f, nil
}

// Read gives the file's bytes to its pcap.Reader.
func (f *File) Read(p []byte) (int, error) {
	if f.BeforeRead != nil {
		f.BeforeRead()
	}
	return f.bytes.Read(p)
}

// Close closes the file, but not the standard input.
func (f *File) Close() error { return f.bytes.Close() }

// Warnings tells what was wrong with the file, given the error that ended it.
func (f *File) Warnings(end error) []string {
	list := Warnings(f.Stats())
	if errors.Is(end, pcap.ErrCut) {
		list = append(list, end.Error()+"; all before that was read")
	}
	return list
}

// Finish prints the warnings, and returns the error that ended the file, unless it is one of them.
func (f *File) Finish(stderr io.Writer, end error) error {
	for _, w := range f.Warnings(end) {
		fmt.Fprintf(stderr, "saproxy: warning: %s: %s\n", f.Name, w)
	}
	if end == nil || end == io.EOF || errors.Is(end, pcap.ErrCut) {
		return nil
	}
	return fmt.Errorf("%s: %w", f.Name, end)
}
