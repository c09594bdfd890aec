package opensm

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/saproxy/saproxy/mad"
)

const (
	defaultDumpDir = "/var/log"
	defaultSAKey   = 1
)

// SM is an OpenSM on this host. It reads its options and the paths of its files only when it starts.
type SM struct {
	Process
	Config, Partitions, Policy File
	GUID                       mad.GUID // of its port; 0 if it was left to take the first
	Key                        uint64   // for the SA
	Engines                    string   // its routing_engine option
	Console                    bool     // on which a reroute loads the QoS policy with no sweep

	dump File
	mark FileInfo // of the dump, as last seen
}

// List returns the OpenSMs of this host, active or not, and why it could not examine another.
// If config is not empty, it returns only those that read that configuration file.
func List(h Host, config string) (all []*SM, problem error) {
	for _, p := range h.Processes() {
		sm, err := examine(h, p, config)
		if sm != nil {
			all = append(all, sm)
		}
		problem = cmp.Or(problem, err)
	}
	return all, problem
}

// Keys returns the SA keys to try: that in the file config, or without one, those of all
// OpenSMs on this host.
func Keys(h Host, config string) (keys []uint64) {
	all, _ := List(h, config)
	for _, sm := range all {
		keys = append(keys, sm.Key)
	}
	if text, _ := (File{host: h, paths: []string{config}}).Read(); config != "" && text != nil {
		keys = append(keys, parseConfig(text).number("sa_key", defaultSAKey))
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

func examine(h Host, p Process, wanted string) (*SM, error) {
	flags := parseArgs(p.Args)
	config, err := locate(h, p, flags, "config", "opensm.conf")
	if err != nil {
		return nil, err
	}
	path, info, err := config.Stat()
	if wanted != "" && wanted != path {
		if own, _ := h.Stat("", wanted); !own.isFile(info) {
			return nil, nil
		}
	}
	text, readErr := config.Read()
	if err := cmp.Or(err, readErr); err != nil {
		return nil, err
	}
	o := parseConfig(text)
	if hex := flags["guid"]; hex != "" { // here it is hex even without 0x
		flags["guid"] = "0x" + strings.TrimPrefix(strings.ToLower(hex), "0x")
	}
	maps.Copy(o, flags)
	o["dump"] = filepath.Join(cmp.Or(o["dump_files_dir"], p.TmpDir, defaultDumpDir), "opensm-subnet.lst")
	if o["partition_config_file"] == "" { // unlike for the policy, (null) means the usual file
		delete(o, "partition_config_file")
	}
	sm := &SM{
		Process: p, Config: config, GUID: mad.GUID(o.number("guid", 0)), Key: o.number("sa_key", defaultSAKey),
		Engines: o["routing_engine"], Console: o["console"] != "" && o["console"] != "off",
	}
	sm.dump, _ = locate(h, p, o, "dump", "") // the master can do without it
	if sm.Partitions, err = locate(h, p, o, "partition_config_file", "partitions.conf"); err != nil {
		return nil, err
	}
	if sm.Policy, err = locate(h, p, o, "qos_policy_file", "qos-policy.conf"); err != nil {
		return nil, err
	}
	return sm, nil
}

// Active returns those of the OpenSMs that may be the SM at a port. The port is local if it
// is known to be on this host.
func Active(all []*SM, port mad.GUID, local bool) []*SM {
	only := func(keep func(*SM) bool) []*SM {
		return slices.DeleteFunc(slices.Clone(all), func(sm *SM) bool { return !keep(sm) })
	}
	if named := only(func(sm *SM) bool { return sm.GUID == port }); len(named) > 0 {
		return named
	}
	if unnamed := only(func(sm *SM) bool { return sm.GUID == 0 }); local && len(unnamed) == 1 {
		return unnamed
	}
	return only(func(sm *SM) bool { return sm.GUID == 0 && sm.dumpNames(port) })
}

// Dumped reports whether the SM at a port has dumped the subnet since the last call, as it
// does at the end of a heavy sweep without errors, and when. Others may write the same file.
func (sm *SM) Dumped(port mad.GUID) (time.Time, bool) {
	_, mark, err := sm.dump.Stat()
	if err != nil || mark.Same(sm.mark) {
		return time.Time{}, false
	}
	sm.mark = mark
	return mark.Changed, sm.dumpNames(port)
}

// dumpNames reports whether the dump of the subnet marks a port as the SM's.
func (sm *SM) dumpNames(port mad.GUID) bool {
	path, info, _ := sm.dump.Stat()
	if !info.Exists {
		return false
	}
	f, err := sm.dump.host.Open(sm.Root, path)
	if err != nil {
		return false
	}
	defer f.Close()
	marked := regexp.MustCompile(fmt.Sprintf(`-SM Ports:[^{}]* PortGUID:%016x`, uint64(port)))
	for lines := bufio.NewScanner(f); lines.Scan(); {
		if bytes.Contains(lines.Bytes(), []byte("-SM ")) && marked.Match(lines.Bytes()) {
			return true
		}
	}
	return false
}
