package opensm

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
	"golang.org/x/sys/unix"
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

// container is a host whose OpenSMs have a directory for their root.
type container struct {
	Local
	t    *testing.T
	root string
	args []string // of each OpenSM
}

func newContainer(t *testing.T, args ...string) *container {
	return &container{t: t, root: t.TempDir(), args: args}
}

func (c *container) Processes() (all []Process) {
	for _, args := range c.args {
		all = append(all, Process{Root: c.root, Args: strings.Fields(args)})
	}
	return all
}

func (c *container) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *container) write(path, text string) {
	c.t.Helper()
	c.check(os.MkdirAll(filepath.Dir(c.root+path), 0o755))
	c.check(os.WriteFile(c.root+path, []byte(text), 0o644))
}

func (c *container) dump(sm mad.GUID) {
	c.write("/var/log/opensm-subnet.lst", fmt.Sprintf("{ SW Ports:08 PortGUID:%016x } { CA-SM Ports:01 NodeGUID:%016[1]x PortGUID:%016x }\n%s", 9, uint64(sm), strings.Repeat("\n", int(sm))))
}

func (c *container) only() *SM {
	c.t.Helper()
	all, err := List(c, "")
	c.check(err)
	return all[0]
}

func TestFilesAreReadWithinTheProcesssRoot(t *testing.T) {
	c := newContainer(t, "")
	c.write("/etc/rdma/opensm.conf", "sa_key 5\nconsole local\nqos_policy_file /etc/policy\n")
	c.write("/versions/first", "the first")
	c.check(os.Symlink("/versions/../versions/first", c.root+"/etc/policy"))
	sm := c.only()
	if text, err := sm.Policy.Read(); string(text) != "the first" || err != nil || sm.Key != 5 || !sm.Console {
		t.Errorf("the policy is %q (%v) of %+v", text, err, sm)
	}
	c.check(os.RemoveAll(c.root))
	if _, _, err := sm.Policy.Stat(); err == nil {
		t.Error("a root that is out of reach passes for an absent file")
	}
}

func TestAVersionIsNoOlderThanItsLinksOrItsDirectory(t *testing.T) {
	c := newContainer(t, "-Y /etc/current/policy")
	c.write("/etc/old/policy", "old")
	policy := c.only().Policy
	after := func(what string, change func() error) {
		t.Helper()
		time.Sleep(20 * time.Millisecond) // file times are coarse
		before := time.Now().Add(-10 * time.Millisecond)
		c.check(change())
		if _, info, err := policy.Stat(); err != nil || info.Changed.Before(before) {
			t.Errorf("%s: %+v, %v", what, info, err)
		}
	}
	after("a link to an old directory", func() error { return os.Symlink("old", c.root+"/etc/current") })
	after("a removal", func() error { return os.Remove(c.root + "/etc/old/policy") })
}

func TestWhatCannotBeReadIsNeverAnEmptyFile(t *testing.T) {
	for want, prepare := range map[string]func(*container){
		"either of":        func(c *container) { c.write("/etc/opensm/qos-policy.conf", "") },
		"not a plain file": func(c *container) { c.check(unix.Mkfifo(c.root+"/etc/opensm/qos-policy.conf", 0o644)) },
		"cannot follow":    func(c *container) { c.check(os.Symlink("qos-policy.conf", c.root+"/etc/opensm/qos-policy.conf")) },
	} {
		c := newContainer(t, "")
		c.write("/etc/opensm/opensm.conf", "")
		c.write("/etc/rdma/qos-policy.conf", "")
		prepare(c)
		if _, err := c.only().Policy.Read(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if _, err := List(newContainer(t, "-Y policy"), ""); err == nil || !strings.Contains(err.Error(), "relative path") {
		t.Errorf("without the working directory: %v", err)
	}
}

func TestWhichOpenSMIsTheActiveOne(t *testing.T) {
	const active, other = 7, 8
	for name, c := range map[string]struct {
		args   []string
		dumped mad.GUID
		local  bool
		found  int
	}{
		"another rail wrote the dump": {[]string{"-g 8", "-g 7"}, other, false, 1},
		"only another rail's":         {[]string{"-g 8"}, active, true, 0},
		"no dump, on the SM's port":   {[]string{""}, 0, true, 1},
		"no dump, on another port":    {[]string{""}, 0, false, 0},
		"its dump names the SM":       {[]string{""}, active, false, 1},
		"a standby's old dump":        {[]string{""}, other, false, 0},
	} {
		h := newContainer(t, c.args...)
		if c.dumped != 0 {
			h.dump(c.dumped)
		}
		all, _ := List(h, "")
		if got := Active(all, active, c.local); len(got) != c.found || len(got) > 0 && got[0].GUID == other {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

func TestAnotherSMsDumpIsNoSign(t *testing.T) {
	c := newContainer(t, "-g 7")
	sm := c.only()
	for _, writer := range []mad.GUID{7, 8, 7} {
		c.dump(writer)
		_, dumped := sm.Dumped(7)
		if _, again := sm.Dumped(7); dumped != (writer == 7) || again {
			t.Errorf("after a dump of %d: %v, and then %v", writer, dumped, again)
		}
	}
}

func TestAProcesssStart(t *testing.T) {
	before := time.Now()
	cmd := exec.Command("sleep", "60")
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	dir, after := fmt.Sprint("/proc/", cmd.Process.Pid), time.Now()
	got, ran := started(dir), Local{}.Running(Process{Root: dir + "/root"})
	cmd.Process.Kill()
	cmd.Wait()
	if got.Before(before.Add(-time.Millisecond)) || got.After(after.Add(time.Second)) || !ran || (Local{}).Running(Process{Root: dir + "/root"}) {
		t.Errorf("started at %v, between %v and %v; running %v", got, before, after, ran)
	}
}
