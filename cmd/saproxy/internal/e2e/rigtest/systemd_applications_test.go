//go:build rig && systemd

package rigtest

import (
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/mad"
)

// An application moves data between the local node and its peer, and checks that it arrived.
type application struct {
	name string
	run  string // shell commands
	sl   mad.SL // under applicationsPolicy
}

const applicationsPolicy = "qos-ulps\ndefault : 1\niser, port-num 4420 : 3\niser, port-num 20049 : 5\nend-qos-ulps\n"

// NetPIPE's -i compares what it receives. Its two ranks share one CPU, so they must yield.
const (
	mpirun  = "timeout 300 mpirun --allow-run-as-root --oversubscribe --bind-to none --mca plm isolated --mca mpi_yield_when_idle 1 --mca btl self"
	netpipe = "NPopenmpi -i -n 2 -p 0 -l 1024 -u 1048576 -o /dev/null"
	intact  = ` >/tmp/mpi 2>&1 && grep -q 'Integrity check passed' /tmp/mpi && ! grep -qi failed /tmp/mpi || { cat /tmp/mpi; false; }`
)

var applications = []application{
	{"NVMe-oF", `
		head -c 1M /dev/urandom >/tmp/data
		nvme connect --transport rdma --traddr 10.0.0.3 --host-traddr 10.0.0.2 --trsvcid 4420 --nqn disk --queue-size 16
		disk=$(timeout 60 sh -c 'until ls /dev/nvme*n1 2>/dev/null; do sleep 0.1; done')
		dd if=/tmp/data of=$disk bs=256k oflag=direct
		cmp /tmp/data /tmp/disk
		dd if=$disk bs=256k iflag=direct | cmp /tmp/data
		udevadm settle
		nvme disconnect --nqn disk`, 3},
	{"NFS", `
		head -c 1M /dev/urandom >/tmp/data
		cp /tmp/data /srv/in
		mount -t nfs -o vers=4.2,proto=rdma,port=20049,retry=0 10.0.0.3:/ /mnt
		dd if=/mnt/in of=/mnt/out bs=256k
		umount /mnt
		cmp /tmp/data /srv/out
		rm /srv/in /srv/out`, 5},
	{"Open MPI over libfabric", `
		export FI_PROVIDER=verbs,ofi_rxm FI_UNIVERSE_SIZE=2 FI_OFI_RXM_TX_SIZE=128 FI_OFI_RXM_RX_SIZE=128
		` + mpirun + ` --mca pml cm --mca mtl ofi --mca opal_common_ofi_provider_include 'verbs;ofi_rxm' \
			-n 1 env FI_VERBS_IFACE=ib1 FI_VERBS_DEVICE_NAME=sib1 ` + netpipe + ` : \
			-n 1 env FI_VERBS_IFACE=ib2 FI_VERBS_DEVICE_NAME=sib2 ` + netpipe + intact, 1},
}

var mpiOverUCX = application{name: "Open MPI over UCX", run: `
	export UCX_TLS=rc_v,ud_v,self
	` + mpirun + ` --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any \
		-n 1 env UCX_NET_DEVICES=sib1:1 ` + netpipe + ` : -n 1 env UCX_NET_DEVICES=sib2:1 ` + netpipe + intact}

// The kernel's targets live in the first network namespace, as their clients do. These
// rules send packets between the two addresses over the fabric all the same.
const twoAddresses = `
	sysctl -qw net.ipv4.conf.all.accept_local=1 net.ipv4.conf.all.arp_ignore=1
	ip address add 10.0.0.2/24 dev ib1
	ip address add 10.0.0.3/32 dev ib2
	ip link set ib1 up
	ip link set ib2 up
	ip route add 10.0.0.3 dev ib1 src 10.0.0.2 table 101
	ip route add 10.0.0.2 dev ib2 src 10.0.0.3 table 102
	ip rule add pref 10 iif lo to 10.0.0.3 lookup 101
	ip rule add pref 11 iif lo from 10.0.0.3 to 10.0.0.2 lookup 102
	ip rule add pref 12 oif ib2 to 10.0.0.2 lookup 102
	ip rule add pref 100 lookup local
	ip rule del pref 0`

const storageTargets = `
	modprobe -a nvmet-rdma nvme-rdma
	truncate -s 1M /tmp/disk
	cd /sys/kernel/config/nvmet
	mkdir subsystems/disk subsystems/disk/namespaces/1 ports/1
	echo 1 >subsystems/disk/attr_allow_any_host
	(cd subsystems/disk/namespaces/1; echo 1 >buffered_io; printf /tmp/disk >device_path; echo 1 >enable)
	cd ports/1
	echo rdma >addr_trtype; echo ipv4 >addr_adrfam; echo 10.0.0.3 >addr_traddr; echo 4420 >addr_trsvcid
	ln -s /sys/kernel/config/nvmet/subsystems/disk subsystems/

	mount -t tmpfs exported /srv
	echo '/srv 10.0.0.0/24(rw,fsid=0,no_root_squash,insecure,no_subtree_check)' >/etc/exports
	printf '[nfsd]\nrdma=y\nrdma-port=20049\ngrace-time=10\nlease-time=10\n' >/etc/nfs.conf.d/rig.conf
	systemctl start nfs-server
	grep rdma /proc/fs/nfsd/portlist || { journalctl -u nfs-server; false; }`

// TestApplications runs Debian's programs unmodified, first with no proxy and then with one.
func TestApplications(t *testing.T) {
	installPackage(t, "current")
	script(t, maskIbacm)
	startDebianSM(t)
	script(t, twoAddresses)
	ping(t, peer)
	script(t, storageTargets)

	t.Run("alone, QoS off", func(t *testing.T) {
		compareApplications(t, false, func() { script(t, "systemctl start saproxy") })
	})
	t.Run(mpiOverUCX.name, func(t *testing.T) {
		script(t, "systemctl stop saproxy")
		r := mpiOverUCX.measure(t)
		if t.Log(r); r.pathQueries > 0 {
			t.Error("the manual says that UCX asks for no path")
		}
	})
	t.Run("under a master, QoS on", func(t *testing.T) {
		writeFile(t, "/etc/opensm/opensm.conf", "qos TRUE\n")
		writeFile(t, "/etc/opensm/qos-policy.conf", applicationsPolicy)
		writeFile(t, packagedConfig, "[master]\npublic_key = \"/etc/saproxy/master.pub\"\n")
		script(t, "systemctl restart "+string(opensmUnit)+"; saproxy keygen /etc/saproxy/master; systemctl start saproxy-master")
		awaitFullCoverage(t)
		ping(t, peer)
		compareApplications(t, true, func() {
			script(t, "systemctl start saproxy")
			waitFor(t, "the nodes to have the classes", func() bool {
				return packaged.port(t, local).Master.Classes != mad.Digest{} && packaged.port(t, peer).Master.Classes != mad.Digest{}
			})
		})
	})
}

func compareApplications(t *testing.T, qos bool, startProxy func()) {
	direct := map[string]applicationRun{}
	for _, app := range applications {
		t.Run(app.name+" with no proxy", func(t *testing.T) {
			r := app.measure(t)
			t.Log(r)
			if r.connections == 0 || r.pathQueries < r.connections || qos && !maps.Equal(r.sls, map[mad.SL]bool{app.sl: true}) {
				t.Fatalf("want a path query for each connection, and with QoS on, SL %d", app.sl)
			}
			direct[app.name] = r
		})
	}
	startProxy()
	for _, app := range applications {
		if want, ok := direct[app.name]; ok {
			t.Run(app.name, func(t *testing.T) { app.expectFreeRepeat(t, want) })
		}
	}
}

// expectFreeRepeat runs the application until a run has cost the SA nothing.
func (app application) expectFreeRepeat(t *testing.T, direct applicationRun) {
	// Either of MPI's ranks may be the one to connect, so each of the two nodes has its first
	// time. A further run allows for a check of the daemon's own that falls into one.
	const maxRuns = 5
	hasAsked := map[node]bool{}
	for range maxRuns {
		before := map[node]control.PortStatus{local: packaged.port(t, local), peer: packaged.port(t, peer)}
		r, hits, repeat := app.measure(t), 0, true
		for n, before := range before {
			after := packaged.port(t, n)
			hits += int(after.Hits - before.Hits)
			if hasAsked[n] && after.Misses > before.Misses {
				t.Errorf("a repeat has missed on %s", n.port())
			}
			if !hasAsked[n] && after.Hits+after.Misses > before.Hits+before.Misses {
				hasAsked[n], repeat = true, false
			}
		}
		t.Logf("%v, %d hits", r, hits)
		if !maps.Equal(r.paths, direct.paths) {
			t.Fatalf("it connected over %v, and with no proxy over %v", r.paths, direct.paths)
		}
		if repeat && hits >= r.connections && r.requests == 0 {
			return
		}
	}
	t.Errorf("none of %d runs had all its paths from saproxy, at no cost to the SA", maxRuns)
}

// applicationRun is what the switch saw of an application's run.
type applicationRun struct {
	connections int
	pathQueries int             // at the SA, from the two nodes
	requests    int             // at the SA, of any kind
	paths       map[string]bool // all that the connections took from their PathRecords, but their ends
	sls         map[mad.SL]bool
}

func (r applicationRun) String() string {
	return fmt.Sprintf("%d connections on SL %v, %d path queries among %d requests to the SA", r.connections, slices.Sorted(maps.Keys(r.sls)), r.pathQueries, r.requests)
}

func (app application) measure(t *testing.T) applicationRun {
	t.Helper()
	const (
		cmClass        = 0x07
		connectRequest = 0x10
		// Offsets in a connection's request.
		commID, pkey, mtu, rateToTimeout, sl, end = 24, 72, 74, 115, 118, 120
	)
	allMADs(t)
	script(t, app.run)
	r := applicationRun{paths: map[string]bool{}, sls: map[mad.SL]bool{}}
	ids := map[uint32]bool{} // a request may be sent again
	for _, p := range allMADs(t) {
		switch m := p.mad; {
		case p.from != local && p.from != peer:
		case p.class() == saClass && !m.Method().IsResponse():
			r.requests++
			if m.Attr() == mad.AttrPathRecord {
				r.pathQueries++
			}
		case p.class() == cmClass && m.Attr() == connectRequest:
			ids[binary.BigEndian.Uint32(m[commID:])], r.sls[mad.SL(m[sl]>>4)] = true, true
			r.paths[fmt.Sprintf("P_Key %x, MTU %d, %x", []byte(m[pkey:mtu]), m[mtu]>>4, []byte(m[rateToTimeout:end]))] = true
		}
	}
	r.connections = len(ids)
	return r
}
