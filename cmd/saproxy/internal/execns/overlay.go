// Package execns runs a program in a mount namespace of its own, where each port's sm_lid
// file holds a LID of our choosing. libibumad finds the SA by reading that file.
package execns

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/saproxy/saproxy/mad"
)

// sysfsRoot is where the kernel lists RDMA devices.
const sysfsRoot = "/sys/class/infiniband"

// overlay is the set of files that stand in for the ports' sm_lid files.
type overlay struct{ files []*standIn }

type standIn struct {
	port   string
	target string // the kernel's file, which this process still sees
	file   *os.File
	lid    mad.LID
}

// newOverlay makes a stand-in for each port, such as "mlx5_0:1", that names the real SM.
func newOverlay(sysfs string, ports []string) (*overlay, error) {
	o := new(overlay)
	for _, name := range ports {
		device, number, _ := strings.Cut(name, ":")
		file, err := os.CreateTemp("", "saproxy-sm-lid-")
		if err == nil {
			o.files = append(o.files, &standIn{port: name, target: filepath.Join(sysfs, device, "ports", number, "sm_lid"), file: file})
			err = file.Chmod(0o444)
		}
		if err != nil {
			o.close()
			return nil, fmt.Errorf("make a stand-in for sm_lid: %w", err)
		}
	}
	if err := o.point(nil); err != nil {
		o.close()
		return nil, err
	}
	return o, nil
}

// point sends each port's clients to the LID given for it, and to the real SM if none is.
func (o *overlay) point(lids map[string]mad.LID) (err error) {
	for _, f := range o.files {
		err = errors.Join(err, f.point(lids[f.port]))
	}
	return err
}

func (f *standIn) point(lid mad.LID) error {
	if lid == 0 {
		text, err := os.ReadFile(f.target)
		if err != nil {
			return err
		}
		if lid, err = mad.ParseLID(string(text)); err != nil {
			return fmt.Errorf("%s: %w", f.target, err)
		}
	}
	if lid == f.lid && lid != 0 {
		return nil
	}
	// Always the same length, so that no reader finds the file empty or with a tail.
	if _, err := f.file.WriteAt(fmt.Appendf(nil, "0x%04x\n", uint16(lid)), 0); err != nil {
		return err
	}
	f.lid = lid
	return nil
}

// mounts returns Enter's arguments.
func (o *overlay) mounts() (pairs []string) {
	for _, f := range o.files {
		pairs = append(pairs, f.file.Name(), f.target)
	}
	return pairs
}

// close leaves the stand-ins naming the real SM, for processes that outlive the program.
func (o *overlay) close() {
	o.point(nil)
	for _, f := range o.files {
		os.Remove(f.file.Name())
		f.file.Close()
	}
}
