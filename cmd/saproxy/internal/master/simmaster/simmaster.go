// Package simmaster runs real masters on the embedded fabric, for the demo, benchmarks and
// tests. It stands in for OpenSM's process and files, in real time or on a fake clock.
package simmaster

import (
	"bytes"
	"crypto/ed25519"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/opensm"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

// The files of the stand-in.
const (
	configFile     = "/etc/opensm/opensm.conf"
	partitionsFile = "/etc/opensm/partitions.conf"
	policyFile     = "/etc/opensm/qos-policy.conf"
	dumpFile       = "/var/log/opensm-subnet.lst"
)

// Site is a fabric's SM hosts, which share one set of files, and the masters' key.
// Its methods are safe for concurrent use.
type Site struct {
	Key       ed25519.PrivateKey
	PublicKey ed25519.PublicKey

	fabric *sim.Fabric

	mu      sync.Mutex
	files   map[string]file
	writes  uint64
	started time.Time // OpenSM's process
	noDumps bool
	pending []func() // what the edits do once a sweep loads them
}

type file struct {
	text []byte
	info opensm.FileInfo
}

// New gives a fabric's SM files that it loaded long ago. A policy switches QoS on, and rules
// are what the SA makes of it. New takes the fabric's OnSweep.
func New(f *sim.Fabric, policy string, rules ...sim.QoSRule) *Site {
	s := &Site{fabric: f, files: map[string]file{}}
	s.PublicKey, s.Key, _ = ed25519.GenerateKey(nil) // the system's random source does not fail
	longAgo := time.Now().Add(-time.Hour)
	s.write(configFile, "sa_key 1\n", longAgo)
	s.write(partitionsFile, "", longAgo)
	s.write(policyFile, policy, longAgo)
	s.write(dumpFile, "", longAgo)
	if policy != "" {
		f.SetQoS(true, rules...)
	}
	s.started = longAgo.Add(time.Minute)
	f.OnSweep(s.swept)
	return s
}

// Start starts a master on a node, which sees OpenSM's files if it is one of the SMs'.
func (s *Site) Start(node int) (*master.Master, error) {
	return master.Start(s.fabric.Port(node), s.Config(node))
}

// Config returns the configuration with which Start starts a master.
func (s *Site) Config(node int) master.Config {
	return master.Config{Key: s.Key, Host: host{site: s, node: node}}
}

// FilesOnly returns a host that has copies of the files, and no SM.
func (s *Site) FilesOnly() opensm.Host { return host{site: s, copies: true} }

// EditConfig rewrites OpenSM's configuration, with these lines after its key. It means nothing to the fabric.
func (s *Site) EditConfig(lines string) { s.edit(configFile, "sa_key 1\n"+lines, func() {}) }

// Restart gives OpenSM a new process, which reads the files. The fabric's SM goes on as it was.
func (s *Site) Restart() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.started = time.Now()
	s.load()
}

// SetDumps says whether a sweep ends with a dump of the subnet, as it does at first.
func (s *Site) SetDumps(on bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.noDumps = !on; !on {
		delete(s.files, dumpFile)
	}
}

// EditPolicy rewrites the QoS policy. The next sweep gives the SA the rules, with QoS on.
func (s *Site) EditPolicy(policy string, rules ...sim.QoSRule) {
	s.edit(policyFile, policy, func() { s.fabric.SetQoS(true, rules...) })
}

// EditPartitions rewrites the partitions. The next sweep calls apply, which does to the
// fabric what the edit means.
func (s *Site) EditPartitions(apply func()) {
	s.edit(partitionsFile, fmt.Sprintln("# edited at", time.Now()), apply)
}

func (s *Site) edit(path, text string, apply func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.write(path, text, time.Now().Add(-time.Nanosecond)) // even on a fake clock, before it is read
	s.pending = append(s.pending, apply)
}

func (s *Site) write(path, text string, when time.Time) {
	s.writes++
	s.files[path] = file{[]byte(text), opensm.FileInfo{Exists: true, Inode: s.writes, Size: int64(len(text)), Changed: when}}
}

func (s *Site) load() {
	for _, apply := range s.pending {
		apply()
	}
	s.pending = nil
}

func (s *Site) swept() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.load(); !s.noDumps {
		s.write(dumpFile, "", time.Now())
	}
}

// host is one node's view of the site.
type host struct {
	site   *Site
	node   int
	copies bool
}

func (h host) runsSM() bool { return h.node >= h.site.fabric.Nodes() }

func (h host) Processes() []opensm.Process {
	if !h.runsSM() {
		return nil
	}
	h.site.mu.Lock()
	defer h.site.mu.Unlock()
	return []opensm.Process{{Started: h.site.started}}
}

func (h host) Running(p opensm.Process) bool { return h.Processes()[0].Started.Equal(p.Started) }

func (h host) file(path string) file {
	h.site.mu.Lock()
	defer h.site.mu.Unlock()
	if !h.runsSM() && !h.copies {
		return file{}
	}
	return h.site.files[path]
}

func (h host) Stat(_, path string) (opensm.FileInfo, error) { return h.file(path).info, nil }

func (h host) Open(_, path string) (io.ReadCloser, error) {
	f := h.file(path)
	if path == dumpFile { // it marks this host's port, so a standby's does not pass for the master's
		f.text = fmt.Appendf(nil, "{ CA-SM Ports:01 PortGUID:%016x }\n", uint64(h.site.fabric.GID(h.node).GUID()))
	}
	return io.NopCloser(bytes.NewReader(f.text)), nil
}
