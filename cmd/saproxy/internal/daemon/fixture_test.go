package daemon

import (
	"context"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

// fixture is a daemon on a machine whose devices are nodes of a simulated fabric.
type fixture struct {
	*daemon
	t      *testing.T
	fabric *sim.Fabric
	client control.Client
	file   string
	sm     string
	name   atomic.Pointer[string] // the host's
	stop   func()

	plugs   sync.Mutex
	devices map[string]*device
}

type device struct {
	node    int
	ipoib   bool // it has an IP address
	openErr error
	gone    atomic.Bool
	handles atomic.Int32
}

type devicePort struct {
	port.Port
	name   string
	device *device
}

func (p devicePort) Name() string { return p.name }

func (p devicePort) Info() (port.Info, error) {
	if p.device.gone.Load() {
		return port.Info{}, fmt.Errorf("port %s is gone", p.name)
	}
	return p.Port.Info()
}

func (p devicePort) RegisterClass(c port.Class, h port.Handler, methods ...mad.Method) (port.Agent, error) {
	return p.Port.(port.ClassPort).RegisterClass(c, h, methods...)
}

func (p devicePort) Close() error {
	p.device.handles.Add(-1)
	return p.Port.Close()
}

func newFixture(t *testing.T, devices ...string) *fixture {
	dir, err := os.MkdirTemp("", "daemon") // short, for the socket's sake
	if err != nil {
		t.Fatal(err)
	}
	f := &fixture{
		t: t, fabric: sim.New(sim.Config{}), devices: map[string]*device{},
		client: control.Client{Path: filepath.Join(dir, "sock")}, file: filepath.Join(dir, "saproxy.toml"),
	}
	t.Cleanup(func() { f.fabric.Close(); os.RemoveAll(dir) })
	for node, name := range devices {
		f.plug(name, &device{node: node})
	}
	f.name.Store(new("node"))
	f.configure("")
	return f
}

// configure keeps the daemon away from the netlink socket of the machine that runs the tests.
func (f *fixture) configure(text string) {
	if err := os.WriteFile(f.file, []byte("kernel.enabled = false\n"+text), 0o600); err != nil {
		f.t.Fatal(err)
	}
}

// plug replaces the device with this name, or with nil, removes it.
func (f *fixture) plug(name string, d *device) (old *device) {
	f.plugs.Lock()
	defer f.plugs.Unlock()
	if old = f.devices[name]; old != nil {
		old.gone.Store(true)
	}
	if f.devices[name] = d; d == nil {
		delete(f.devices, name)
	}
	return old
}

func (f *fixture) listDevices() ([]string, error) {
	f.plugs.Lock()
	defer f.plugs.Unlock()
	return slices.Sorted(maps.Keys(f.devices)), nil
}

func (f *fixture) openDevice(spec string) (port.Port, error) {
	f.plugs.Lock()
	defer f.plugs.Unlock()
	for _, name := range []string{spec, spec + ":1"} {
		if d := f.devices[name]; d != nil && d.openErr != nil {
			return nil, d.openErr
		} else if d != nil {
			d.handles.Add(1)
			return devicePort{f.fabric.Port(d.node), name, d}, nil
		}
	}
	return nil, fmt.Errorf("port %s: %w", spec, fs.ErrNotExist)
}

func (f *fixture) ipoibPorts() (addressed []mad.GUID, _ error) {
	f.plugs.Lock()
	defer f.plugs.Unlock()
	for _, d := range f.devices {
		if d.ipoib {
			addressed = append(addressed, f.fabric.GID(d.node).GUID())
		}
	}
	return addressed, nil
}

func (f *fixture) tryStart(opts Options) error {
	opts.Config, opts.Control, opts.Log = Source{Path: f.file}, f.client.Path, slog.New(slog.NewTextHandler(f.t.Output(), nil))
	cfg, err := opts.Config.Load()
	if err != nil {
		f.t.Fatal(err)
	}
	d, err := start(opts, cfg, machine{f.listDevices, f.openDevice, func() string { return f.sm }, func() (string, error) { return *f.name.Load(), nil }, f.ipoibPorts})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error)
	go func() { ended <- d.serve(ctx) }()
	f.daemon, f.stop = d, sync.OnceFunc(func() {
		cancel()
		if err := <-ended; err != nil {
			f.t.Errorf("the daemon ended with %v", err)
		}
		d.close()
	})
	f.t.Cleanup(f.stop)
	return nil
}

func (f *fixture) mustStart(ports ...string) *fixture {
	f.t.Helper()
	if err := f.tryStart(Options{Ports: ports}); err != nil {
		f.t.Fatal(err)
	}
	return f
}

func (f *fixture) wantPorts(want ...string) {
	f.t.Helper()
	var got []string
	for _, p := range f.status().Ports {
		got = append(got, p.Name+" "+p.State)
	}
	if !slices.Equal(got, want) {
		f.t.Fatalf("the ports are %q, want %q", got, want)
	}
}

// lookUp asks for the path between two nodes through the control socket.
func (f *fixture) lookUp(name string, from, to int) mad.Status {
	f.t.Helper()
	path := mad.PathRecord{SGID: f.fabric.GID(from), DGID: f.fabric.GID(to), NumbPath: 1}
	req := mad.NewRequest(mad.Get, mad.AttrPathRecord, mad.PathSGID|mad.PathDGID|mad.PathNumbPath, path.Append(nil))
	response, err := f.client.Ask(f.t.Context(), name, proxy.FromAny, req)
	if err != nil {
		f.t.Fatal(err)
	}
	return response.Status()
}

// hold looks a path up, and waits until it is held. An engine that sleeps keeps its first answer
// only a moment later.
func (f *fixture) hold(name string, from, to int) {
	f.t.Helper()
	f.lookUp(name, from, to)
	f.await("the path is held", func() bool {
		s := f.engine(name).Status()
		return s.Subscribed && s.QoS == "off" && len(f.engine(name).Rows(proxy.Selection{GIDs: []mad.GID{f.fabric.GID(to)}})) > 0
	})
}

func (f *fixture) await(what string, done func() bool) {
	f.t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.t.Fatalf("gave up waiting until %s", what)
		}
	}
}
