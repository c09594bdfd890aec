package umad

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/saproxy/saproxy/mad"
)

// host is the root of a file system with /sys and /dev in it.
type host string

const thisHost host = "/"

// maxAwaited returns how many of the SA's answers a new kernel lets an agent of no class
// await: a quarter of the MAD receive queue.
func (h host) maxAwaited() int {
	const leastQueue, usualQueue = 64, 512
	queue, err := readNumber(filepath.Join(string(h), "sys/module/ib_core/parameters/recv_queue_size"), 31)
	if err != nil {
		queue = usualQueue
	}
	return int(max(queue, leastQueue) / 4)
}

// location is a port's place in sysfs.
type location struct {
	host   host
	device string
	number int
}

func (l location) String() string { return fmt.Sprintf("%s:%d", l.device, l.number) }

func (l location) path(file string) string {
	return filepath.Join(string(l.host), "sys/class/infiniband", l.device, "ports", strconv.Itoa(l.number), file)
}

// withoutSA returns why no SA can be reached from the port, or "" if one can. Omni-Path and
// the devices that hold only QP0 both give InfiniBand as their link layer.
func (l location) withoutSA() string {
	layer, _ := readText(l.path("link_layer"))
	driver, _ := os.Readlink(l.path("../../device/driver"))
	switch {
	case layer != "InfiniBand":
		return "is not InfiniBand, and only InfiniBand has an SA"
	case filepath.Base(driver) == "hfi1":
		return "is Omni-Path, whose SA is not InfiniBand's"
	case strings.HasPrefix(l.device, "smi"):
		return noQP1
	}
	return ""
}

const noQP1 = "is for subnet management only, and has no QP1 to reach the SA with"

func (l location) hasSA() bool { return l.withoutSA() == "" }

// unsupported matches errors.ErrUnsupported, so that callers can pass such a port over.
type unsupported string

func (e unsupported) Error() string      { return string(e) }
func (unsupported) Is(target error) bool { return target == errors.ErrUnsupported }

// ports returns the RDMA ports of every link layer, in order.
func (h host) ports() ([]location, error) {
	class := filepath.Join(string(h), "sys/class/infiniband")
	devices, err := os.ReadDir(class)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("list RDMA devices: %w", err)
	}
	var all []location
	for _, device := range devices {
		// A device that is coming or going has no ports.
		numbers, _ := os.ReadDir(filepath.Join(class, device.Name(), "ports"))
		for _, number := range numbers {
			if n, err := strconv.Atoi(number.Name()); err == nil {
				all = append(all, location{h, device.Name(), n})
			}
		}
	}
	slices.SortFunc(all, func(a, b location) int {
		// Shorter names first puts mlx5_2 before mlx5_10.
		return cmp.Or(len(a.device)-len(b.device), strings.Compare(a.device, b.device), a.number-b.number)
	})
	return all, nil
}

func (h host) list() ([]string, error) {
	all, err := h.ports()
	var names []string
	for _, l := range all {
		if l.hasSA() {
			names = append(names, l.String())
		}
	}
	return names, err
}

// find resolves "DEVICE:N", or "DEVICE" to its first InfiniBand port.
func (h host) find(name string) (location, error) {
	all, err := h.ports()
	if err != nil {
		return location{}, err
	}
	named := slices.DeleteFunc(all, func(l location) bool { return name != l.device && name != l.String() })
	if i := slices.IndexFunc(named, location.hasSA); i >= 0 {
		return named[i], nil
	}
	advice := "this host has no InfiniBand port: load the HCA's driver, such as mlx5_ib, or try 'saproxy demo'"
	if names, _ := h.list(); len(names) > 0 {
		advice = "use one of " + strings.Join(names, ", ")
	}
	if len(named) > 0 {
		return location{}, fmt.Errorf("port %s %w; %s", named[0], unsupported(named[0].withoutSA()), advice)
	}
	return location{}, fmt.Errorf("port %q: %w in /sys/class/infiniband; %s", name, errNoPort{}, advice)
}

// errNoPort matches fs.ErrNotExist, so that callers can wait for a device to appear.
type errNoPort struct{}

func (errNoPort) Error() string        { return "no such port" }
func (errNoPort) Is(target error) bool { return target == fs.ErrNotExist }

// node returns the path of the port's umad device.
func (l location) node() (string, error) {
	class := filepath.Join(string(l.host), "sys/class/infiniband_mad")
	entries, _ := os.ReadDir(class)
	for _, e := range entries {
		if !strings.HasPrefix(e.Name(), "umad") {
			continue
		}
		if device, _ := readText(filepath.Join(class, e.Name(), "ibdev")); device != l.device {
			continue
		}
		if number, _ := readText(filepath.Join(class, e.Name(), "port")); number == strconv.Itoa(l.number) {
			return filepath.Join(string(l.host), "dev/infiniband", e.Name()), nil
		}
	}
	return "", fmt.Errorf("port %s has no umad device: run 'modprobe ib_umad'", l)
}

func readText(path string) (string, error) {
	b, err := os.ReadFile(path)
	return strings.TrimSpace(string(b)), err
}

// readNumber reads "17", "0x11" or "4: ACTIVE".
func readNumber(path string, bits int) (uint64, error) {
	text, err := readText(path)
	if err != nil {
		return 0, err
	}
	digits, _, _ := strings.Cut(text, ":")
	n, err := strconv.ParseUint(digits, 0, bits)
	if err != nil {
		return 0, fmt.Errorf("%s holds %q, not a %d-bit number", path, text, bits)
	}
	return n, nil
}

func readGID(path string) (mad.GID, error) {
	text, err := readText(path)
	if err != nil {
		return mad.GID{}, err
	}
	return mad.ParseGID(text)
}
