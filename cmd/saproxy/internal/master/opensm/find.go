package opensm

import (
	"bufio"
	"cmp"
	"errors"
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
	dumpName     = "opensm-subnet.lst" // rewritten at the end of each heavy sweep
	defaultSAKey = 1
)

// SAKey returns the SA key in the configuration file at path, or if that is empty, in that
// of an OpenSM on this host, active or not. It is 0 if there is neither.
func SAKey(h Host, path string) uint64 {
	if path == "" {
		processes := h.Processes()
		if len(processes) == 0 {
			return 0
		}
		paths, err := resolve(h, processes[0], parseArgs(processes[0].Args)["config"], "opensm.conf")
		if err != nil {
			return 0
		}
		path = paths[0]
	}
	text, err := readFile(h, path)
	if err != nil {
		return 0
	}
	return parseConfig(text).number("sa_key", defaultSAKey)
}

// Find returns the OpenSM of this host that is the SM at the port with the given GUID.
// If config is not empty, only one that reads that configuration file will do.
func Find(h Host, config string, guid mad.GUID, now time.Time) (*SM, error) {
	var found []*SM
	problem := errors.New("no OpenSM runs on this host")
	if config != "" {
		problem = fmt.Errorf("no OpenSM on this host reads %s", config)
	}
	for _, p := range h.Processes() {
		flags := parseArgs(p.Args)
		configs, err := resolve(h, p, flags["config"], "opensm.conf")
		if err == nil && config != "" && !sameFile(h, configs[0], config) {
			continue
		}
		var sm *SM
		if err == nil {
			sm, err = examine(h, p, configs, flags, guid)
		}
		if err != nil {
			problem = err
			continue
		}
		found = append(found, sm)
	}
	switch len(found) {
	case 0:
		return nil, problem
	case 1:
		found[0].start(now)
		return found[0], nil
	}
	return nil, fmt.Errorf("%d OpenSMs on this host could be the active one: name its file with --opensm-config", len(found))
}

func sameFile(h Host, a, b string) bool {
	infoA, errA := h.Stat(a)
	infoB, errB := h.Stat(b)
	return a == b || errA == nil && errB == nil && infoA.Inode == infoB.Inode && infoA.Changed.Equal(infoB.Changed)
}

// examine works out the files of one process, and checks that it is the active SM.
func examine(h Host, p Process, configs []string, flags options, guid mad.GUID) (*SM, error) {
	text, err := readFile(h, configs[0])
	if err != nil {
		return nil, err
	}
	o := parseConfig(text)
	if hex := flags["guid"]; hex != "" { // here it is hex even without 0x
		flags["guid"] = "0x" + strings.TrimPrefix(strings.ToLower(hex), "0x")
	}
	maps.Copy(o, flags)
	if own := mad.GUID(o.number("guid", 0)); own != 0 && own != guid {
		return nil, fmt.Errorf("the OpenSM on this host has port %v, and the active SM %v", own, guid)
	}

	dumpDir, err1 := resolve(h, p, cmp.Or(o["dump_files_dir"], p.TmpDir, defaultDumpDir), "")
	partitions, err2 := resolve(h, p, o["partition_config_file"], "partitions.conf")
	policies, err3 := resolve(h, p, o["qos_policy_file"], "qos-policy.conf")
	if err := cmp.Or(err1, err2, err3); err != nil {
		return nil, err
	}
	sm := &SM{PID: p.PID, Engines: o["routing_engine"], host: h, dump: filepath.Join(dumpDir[0], dumpName)}
	for _, path := range slices.Concat(configs, partitions) {
		sm.files = append(sm.files, &file{path: path})
	}
	for _, path := range policies {
		sm.files = append(sm.files, &file{path: path, isPolicy: true})
	}
	if len(policies) == 1 {
		sm.policy = sm.files[len(sm.files)-1]
	}
	return sm, checkDump(h, sm.dump, guid)
}

// checkDump checks that a dump of the subnet marks this port as the SM's. A standby
// writes none, and one that it left from its own time as the master marks its own port.
func checkDump(h Host, path string, guid mad.GUID) error {
	f, err := h.Open(path)
	if err != nil {
		return fmt.Errorf("the OpenSM on this host is a standby, or its dump of the subnet is out of reach: %w", err)
	}
	defer f.Close()
	marked := regexp.MustCompile(fmt.Sprintf(`-SM Ports:[^{}]* PortGUID:%016x`, uint64(guid)))
	for lines := bufio.NewScanner(f); lines.Scan(); {
		if marked.Match(lines.Bytes()) {
			return nil
		}
	}
	return fmt.Errorf("the OpenSM on this host is a standby: %s does not name the active SM, %v", path, guid)
}
