package host

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// newRoot makes files from "PATH", "PATH=TEXT" and "PATH->TARGET".
func newRoot(t *testing.T, files ...string) Root {
	root := t.TempDir()
	for _, f := range files {
		path, target, link := strings.Cut(f, "->")
		path, text, _ := strings.Cut(path, "=")
		path = filepath.Join(root, path)
		err := os.MkdirAll(filepath.Dir(path), 0o755)
		if err == nil && link {
			err = os.Symlink(target, path)
		} else if err == nil {
			err = os.WriteFile(path, []byte(text), 0o644)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return Root(root)
}

func TestSMService(t *testing.T) {
	const wanted = "etc/systemd/system/network-online.target.wants/"
	for _, c := range []struct {
		want  string
		files []string
	}{
		{"", nil},
		{"", []string{"lib/systemd/system/opensm.service", "etc/rc2.d/K01opensm"}},
		{"", []string{wanted + "opensmtpd.service", "etc/rc2.d/S01opensmtpd"}},
		{"", []string{wanted + "opensm.service->x", "etc/systemd/system/opensm.service->/dev/null"}},
		{"", []string{"etc/rc2.d/S01opensm", "lib/systemd/system/opensm.service", "run/systemd/system/x"}},
		{"opensm.service", []string{wanted + "opensm.service->/lib/systemd/system/opensm.service"}},
		{"opensm@0x1.service", []string{wanted + "opensm@0x1.service->x"}},
		{"opensmd", []string{"etc/rc3.d/S15opensmd", "run/systemd/system/x"}},
	} {
		if got := newRoot(t, c.files...).SMService(); got != c.want {
			t.Errorf("%v: got %q, want %q", c.files, got, c.want)
		}
	}
}

func TestIbacm(t *testing.T) {
	r := newRoot(t,
		"etc/systemd/system/sockets.target.wants/ibacm.socket->x",
		`proc/self/net/netlink=sk Eth Pid Groups Rmem Wmem Dump Locks Drops Inode
0 20 0 00000000 0 0 0 2 0 10
0 0 1 00000004 0 0 0 2 0 11
0 20 7 00000002 0 0 0 2 0 12
0 20 1 00000004 0 0 0 2 0 13
0 20 9 00000004 0 0 0 2 0 14
0 20 8 00000004 0 0 0 2 0 15`,
		"proc/self/fd/4->socket:[15]",
		"proc/1/comm=systemd\n", "proc/1/fd/5->socket:[13]", "proc/1/fd/6->socket:[11]",
		"proc/812/comm=ibacm\n", "proc/812/fd/3->socket:[13]",
	)
	if got := r.IbacmUnit(); got != "ibacm.socket" {
		t.Errorf("the unit is %q", got)
	}
	if got, want := r.PathListeners(), []Listener{{812, "ibacm"}, {}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
