package opensm

import (
	"io"
	"io/fs"
	"maps"
	"strings"
	"testing"
	"time"
)

func TestCommandLines(t *testing.T) {
	for line, want := range map[string]options{
		"-F /a -g 0x12 -B":                   {"config": "/a", "guid": "0x12"},
		"--config=/a --routing_engine lash":  {"config": "/a", "routing_engine": "lash"},
		"-BQY /q -P/p -Rftree,minhop":        {"qos_policy_file": "/q", "partition_config_file": "/p", "routing_engine": "ftree,minhop"},
		"-qos -Pconfig /p --conf /a":         {"partition_config_file": "/p", "config": "/a"},
		"--qos --qos_pol /q -f /log -d 0":    {"qos_policy_file": "/q"},
		"-priority 5 --dump_files_dir /d -r": {"dump_files_dir": "/d"},
		"-Rlash -Yqos":                       {"routing_engine": "lash", "qos_policy_file": "qos"},
	} {
		got := parseArgs(strings.Fields(line))
		delete(got, "")
		delete(got, "other")
		if !maps.Equal(got, want) {
			t.Errorf("%s: got %v", line, got)
		}
	}
}

func TestConfiguration(t *testing.T) {
	o := parseConfig([]byte("# sa_key 5\r\nsa_key 7\r\n  sa_key\t010 # octal\r\nrouting_engine (null)\nqos_policy_file \"/a b\"\nbare"))
	if o.number("sa_key", 1) != 8 || o["routing_engine"] != "" || o["qos_policy_file"] != "/a b" {
		t.Errorf("got %q", o)
	}
}

// fakeHost has one OpenSM, whose port has GUID 7, and a clock that each step advances.
type fakeHost struct {
	args  []string
	texts map[string]string
	infos map[string]FileInfo
	now   time.Time
}

const (
	testPolicy = "/etc/rdma/qos-policy.conf"
	testDump   = "/var/log/" + dumpName
)

func newFakeHost(args ...string) *fakeHost {
	h := &fakeHost{args: args, texts: map[string]string{}, infos: map[string]FileInfo{}, now: time.Unix(1e9, 0)}
	h.write(testPolicy, "first")
	h.now = h.now.Add(time.Hour)
	h.dump()
	return h
}

func (h *fakeHost) step() time.Time { h.now = h.now.Add(2 * time.Second); return h.now }

func (h *fakeHost) write(path, text string) {
	h.texts[path], h.infos[path] = text, FileInfo{Inode: 1, Changed: h.step()}
}

func (h *fakeHost) read(path string) {
	info := h.infos[path]
	info.Read = h.step()
	h.infos[path] = info
}

func (h *fakeHost) dump() {
	h.write(testDump, "{ SW Ports:08 PortGUID:0000000000000009 } { CA-SM Ports:01 NodeGUID:0000000000000006 PortGUID:0000000000000007 }\n")
}

func (h *fakeHost) Processes() []Process { return []Process{{PID: 1, Args: h.args}} }

func (h *fakeHost) Running(int) bool { return true }

func (h *fakeHost) Stat(path string) (FileInfo, error) {
	if info, ok := h.infos[path]; ok {
		return info, nil
	}
	return FileInfo{}, fs.ErrNotExist
}

func (h *fakeHost) Open(path string) (io.ReadCloser, error) {
	_, err := h.Stat(path)
	return io.NopCloser(strings.NewReader(h.texts[path])), err
}

func TestFindRefusesWhatItCannotBeSureOf(t *testing.T) {
	twice := newFakeHost()
	twice.write("/etc/opensm/qos-policy.conf", "second")
	for want, h := range map[string]*fakeHost{"may read any of": twice, "relative path": newFakeHost("-Y", "policy"), "has port": newFakeHost("-g", "8")} {
		if _, err := Find(h, "", 7, h.now); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if _, err := Find(newFakeHost(), "", 9, time.Now()); err == nil || !strings.Contains(err.Error(), "standby") {
		t.Errorf("with another port as the SM: %v", err)
	}
}

func TestWhenAnEditCountsAsLoaded(t *testing.T) {
	for name, c := range map[string]struct {
		before, during func(*fakeHost)
		broken         bool
		edited, loaded bool
	}{
		"no edit":                  {loaded: true},
		"the same text":            {before: func(h *fakeHost) { h.write(testPolicy, "first") }, loaded: true},
		"before the sweep":         {before: func(h *fakeHost) { h.write(testPolicy, "new") }, edited: true, loaded: true},
		"a sweep with errors":      {before: func(h *fakeHost) { h.write(testPolicy, "new") }, broken: true, edited: true},
		"during the sweep":         {during: func(h *fakeHost) { h.write(testPolicy, "new") }, edited: true},
		"the same text, during it": {during: func(h *fakeHost) { h.write(testPolicy, "first") }, edited: true},
		"during it, and read":      {during: func(h *fakeHost) { h.write(testPolicy, "new"); h.read(testPolicy) }, edited: true, loaded: true},
		"removed":                  {before: func(h *fakeHost) { delete(h.infos, testPolicy) }, edited: true, loaded: true},
		"a new partitions file":    {during: func(h *fakeHost) { h.write("/etc/rdma/partitions.conf", "new") }, edited: true},
	} {
		h := newFakeHost()
		sm, err := Find(h, "", 7, h.step())
		if err != nil || sm.Limit(true) != "" {
			t.Fatal(err, sm.Limit(true))
		}
		if c.before != nil {
			c.before(h)
		}
		sweep := Sweep{Began: h.step(), Whole: !c.broken}
		sm.Poll(sweep.Began)
		if c.during != nil {
			c.during(h)
		}
		if !c.broken {
			h.dump()
		}
		if dumped, edited := sm.Poll(h.step()), sm.Swept(sweep, true); dumped == c.broken || len(edited) > 0 != c.edited || sm.Limit(true) == "" != c.loaded {
			t.Errorf("%s: dumped %v, edited %v, limit %q", name, dumped, edited, sm.Limit(true))
		}
	}
}

func TestAFreshEditAtStartIsNotLoaded(t *testing.T) {
	h := newFakeHost()
	h.write(testPolicy, "new")
	h.dump()
	sm, err := Find(h, "", 7, h.step())
	if err != nil || !strings.Contains(sm.Limit(true), "SIGHUP") || sm.Limit(false) != "" {
		t.Errorf("%v; with QoS %q, without %q", err, sm.Limit(true), sm.Limit(false))
	}
}
