package umad

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"unsafe"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

const ports = "sys/class/infiniband/"

// newHost lays out a host with a dual-port HCA whose first port is Ethernet, two more HCAs,
// an Omni-Path adapter that udev has renamed, and a device for subnet management.
func newHost(t *testing.T) host {
	h := host(t.TempDir())
	for path, text := range map[string]string{
		ports + "mlx4_0/ports/1/link_layer":     "Ethernet",
		ports + "mlx4_0/ports/2/link_layer":     "InfiniBand",
		ports + "mlx4_0/ports/2/state":          "4: ACTIVE",
		ports + "mlx4_0/ports/2/lid":            "0x1c",
		ports + "mlx4_0/ports/2/lid_mask_count": "2",
		ports + "mlx4_0/ports/2/sm_lid":         "0x4",
		ports + "mlx4_0/ports/2/sm_sl":          "3",
		ports + "mlx4_0/ports/2/cap_mask":       "0x0251486a",
		ports + "mlx4_0/ports/2/gids/0":         "fe80:0000:0000:0000:0002:c903:0010:0012",
		ports + "mlx5_10/ports/1/link_layer":    "InfiniBand",
		ports + "mlx5_2/ports/1/link_layer":     "InfiniBand",
		ports + "opp1s0/ports/1/link_layer":     "InfiniBand",
		ports + "opp1s0/device/vendor":          "0x8086",
		ports + "smi0/ports/1/link_layer":       "InfiniBand",
		"sys/class/infiniband_mad/issm1/ibdev":  "mlx4_0",
		"sys/class/infiniband_mad/issm1/port":   "2",
		"sys/class/infiniband_mad/umad0/ibdev":  "mlx4_0",
		"sys/class/infiniband_mad/umad0/port":   "1",
		"sys/class/infiniband_mad/umad1/ibdev":  "mlx4_0",
		"sys/class/infiniband_mad/umad1/port":   "2",
		"sys/class/infiniband_mad/umad2/ibdev":  "mlx5_2",
		"sys/class/infiniband_mad/umad2/port":   "1",
		"dev/infiniband/umad1":                  "",
	} {
		h.put(t, path, text)
	}
	for i, pkey := range []string{"0x7fff", "0x0000", "0x8001", "0x8000", "0x0000"} {
		h.put(t, ports+"mlx4_0/ports/2/pkeys/"+strconv.Itoa(i), pkey)
	}
	if err := os.Symlink("../../bus/pci/drivers/hfi1", filepath.Join(string(h), ports, "opp1s0/device/driver")); err != nil {
		t.Fatal(err)
	}
	return h
}

func (h host) put(t *testing.T, path, text string) {
	t.Helper()
	path = filepath.Join(string(h), path)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text+"\n"), 0o644)); err != nil {
		t.Fatal(err)
	}
}

func TestListSkipsPortsWithoutAnSA(t *testing.T) {
	got, err := newHost(t).list()
	if diff := cmp.Diff([]string{"mlx4_0:2", "mlx5_2:1", "mlx5_10:1"}, got); diff != "" || err != nil {
		t.Errorf("error %v, ports (-want +got):\n%s", err, diff)
	}
	if got, err := host(t.TempDir()).list(); len(got) != 0 || err != nil {
		t.Errorf("a host without RDMA lists %v, %v", got, err)
	}
}

func TestInfo(t *testing.T) {
	h := newHost(t)
	p, err := h.open("mlx4_0")
	if err != nil {
		t.Fatal(err)
	}
	if p.Name() != "mlx4_0:2" {
		t.Errorf("opened %s, want the device's InfiniBand port", p.Name())
	}
	got, err := p.Info()
	want := port.Info{
		State: port.Active, LID: 28, LMC: 2, SMLID: 4, SMSL: 3, IsSM: true,
		GID: mad.NewGID(mad.DefaultPrefix, 0x0002c90300100012), PKeys: []mad.PKey{0x7fff, 0, 0x8001},
	}
	if diff := cmp.Diff(want, got); diff != "" || err != nil {
		t.Errorf("error %v, info (-want +got):\n%s", err, diff)
	}

	h.put(t, ports+"mlx4_0/ports/2/lid", "0x10000")
	if _, err := p.Info(); err == nil || !strings.Contains(err.Error(), "not a 16-bit number") {
		t.Errorf("a LID out of range gives %v", err)
	}
	os.RemoveAll(filepath.Join(string(h), ports, "mlx4_0"))
	if _, err := p.Info(); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a removed device gives %v", err)
	}
	p.Close()
	if _, err := p.Register(func(port.Packet) {}); !errors.Is(err, port.ErrClosed) {
		t.Errorf("a closed port gives %v", err)
	}
}

func TestOpenSaysWhatToDo(t *testing.T) {
	h := newHost(t)
	for name, want := range map[string]string{
		"mlx9_0":      "use one of mlx4_0:2, mlx5_2:1, mlx5_10:1",
		"mlx4_0:3":    "no such port",
		"../mlx4_0:2": "no such port",
		"mlx4_0:1":    "is not InfiniBand",
		"opp1s0":      "is Omni-Path",
		"smi0:1":      "has no QP1",
		"mlx5_10":     "modprobe ib_umad",
		"mlx5_2":      "check that udev is running",
	} {
		if _, err := h.open(name); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("open(%q) = %v, want %q in it", name, err, want)
		}
	}
	if _, err := h.open("smi0"); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("a port without an SA gives %v", err)
	}
	_, err := host(t.TempDir()).open("mlx5_0")
	if !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), "load the HCA's driver") {
		t.Errorf("a host without RDMA gives %v", err)
	}
}

func TestABISizes(t *testing.T) {
	if got, want := unsafe.Sizeof(registration{}), uintptr(registerAgent2>>16&0xfff); got != want {
		t.Errorf("a registration has %d bytes, and its ioctl says %d", got, want)
	}
	if got := len(header{}.append(nil)); got != headerSize {
		t.Errorf("a header has %d bytes, want %d", got, headerSize)
	}
}

func TestAddressSurvivesTheHeader(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.Make[port.Addr]().Draw(t, "addr")
		got := parseHeader((*[headerSize]byte)(header{addr: want}.append(nil))).addr
		if !want.GRH.Present {
			want.GRH = port.GRH{}
		}
		if got != want {
			t.Fatalf("got %+v, want %+v", got, want)
		}
	})
}

func TestTheLimitOnAwaitedAnswersFollowsTheReceiveQueue(t *testing.T) {
	for queue, want := range map[string]int{"": 128, "512": 128, "128": 32, "8192": 2048, "0": 16} {
		h := host(t.TempDir())
		if queue != "" {
			h.put(t, "sys/module/ib_core/parameters/recv_queue_size", queue)
		}
		if got := h.maxAwaited(); got != want {
			t.Errorf("with a queue of %q it is %d, want %d", queue, got, want)
		}
	}
}
