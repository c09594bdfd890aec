package lab_test

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/lab"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

type counters struct{ Hits, Misses int }

func status(t *testing.T, d *lab.Daemon) counters {
	t.Helper()
	out, _ := d.Command("status", "--json")
	var s struct{ Ports []counters }
	if err := json.Unmarshal([]byte(out), &s); err != nil || len(s.Ports) != 1 {
		t.Fatalf("status: %v\n%s", err, out)
	}
	return s.Ports[0]
}

// run returns what a command prints on the local host, and its exit status.
func run(l *lab.Lab, command string) string {
	args := strings.Fields(command)
	out, status := l.Run(local, args[0], args[1:]...)
	return fmt.Sprintf("%sexit status %d", out, status)
}

func TestSaqueryPrintsTheSameThroughTheProxy(t *testing.T) {
	t.Parallel()
	l := lab.New(t, 8)
	sm := l.StartSM(lab.SMConfig{LMC: 1, Partitions: partitions})
	smLID, from, to := l.Info(smHost).LID, l.Info(local).LID, l.Info(peer).LID

	// saquery prints leftovers of its own memory for bytes past shimLimit, with or without
	// a proxy, so these answers are all shorter.
	const saquery = "saquery -t 30000 "
	path := fmt.Sprintf(saquery+"PR --sgid %v -n 2 --dgid ", local.GID())
	cached := []string{
		fmt.Sprintf(saquery+"--src-to-dst %d:%d", from, to),
		fmt.Sprintf(saquery+"PR --slid %d --dlid %d", from+1, to+1),
		path + peer.GID().String(),
		path + peer.GID().String() + " --pkey 0x8010",
		path + spare.GID().String() + " --mtu 0x44 --rate 0x46 --service_id 0x1060016",
	}
	commands := append([]string{
		path + peer.GID().String() + " --pkey 0x8030",
		path + lab.Host(99).GID().String(),
		saquery + "-c", saquery + "-g", saquery + "SMIR 9999", saquery + "SR",
		fmt.Sprint(saquery, "NR ", to), fmt.Sprint(saquery, "PIR ", to), fmt.Sprint(saquery, "LR ", to),
		fmt.Sprint("ibaddr -G ", peer.GUID()), fmt.Sprint("smpquery -G nodedesc ", peer.GUID()),
	}, cached...)
	want := map[string]string{}
	for _, command := range commands {
		want[command] = run(l, command)
	}
	same := func(when string, commands []string) {
		t.Helper()
		for _, command := range commands {
			if got := run(l, command); got != want[command] {
				t.Errorf("%s, %s prints\n%s\nand without the proxy\n%s", when, command, got, want[command])
			}
		}
	}
	for _, command := range cached {
		if !strings.Contains(want[command], "PathRecord dump") {
			t.Fatalf("%s finds no path:\n%s", command, want[command])
		}
	}

	d := l.StartDaemon(local, "", "--steer")
	steered := func() bool { return l.Info(local).SMLID == from }
	d.Await("steering", steered)
	same("cold", commands)
	same("warm", commands)

	before := status(t, d)
	sm.Freeze()
	same("with OpenSM frozen", cached)
	sm.Thaw()
	if after := status(t, d); after.Hits != before.Hits+len(cached) || after.Misses != before.Misses {
		t.Errorf("counters went from %+v to %+v", before, after)
	}

	sm.Sweep() // gives the port the SM's LID again
	d.Await("steering after a heavy sweep", steered)
	same("after a heavy sweep", commands)

	if status := d.Stop(); status != 0 || l.Info(local).SMLID != smLID {
		t.Errorf("exit status %d, leaving SM LID %d instead of %d:\n%s", status, l.Info(local).SMLID, smLID, d.Output())
	}
	if out := run(l, saquery+"IIR"); strings.Contains(out, "InformInfoRecord") {
		t.Errorf("a subscription outlived the daemon:\n%s", out)
	}
}

func TestDaemonComesBackAfterBeingKilled(t *testing.T) {
	t.Parallel()
	l := lab.New(t, 4)
	l.StartSM(lab.SMConfig{})
	command := fmt.Sprintf("saquery -t 30000 --sgid-to-dgid %v-%v", local.GID(), peer.GID())
	want := run(l, command)
	d := l.StartDaemon(local, "", "--steer")
	steered := func() bool { info := l.Info(local); return info.SMLID == info.LID }
	d.Await("steering", steered)
	d.Signal(os.Kill)
	d.Wait()

	d.Restart()
	d.Await("steering", steered)
	if got := run(l, command); got != want {
		t.Errorf("saquery prints\n%s\nand without the proxy\n%s", got, want)
	}
}

func TestEachServiceIDGetsItsOwnSL(t *testing.T) {
	t.Parallel()
	l := lab.New(t, 4)
	l.StartSM(lab.SMConfig{QoSPolicy: qosPolicy})
	d := l.StartDaemon(local, "")
	client := newClient(t, l.Port(local))
	client.SetSA(port.Addr{LID: l.Info(local).LID, QP: port.GSIQP})
	levels := map[uint16]mad.SL{988: 3, 4420: 4, 20049: 5, 22: 0}
	for _, pass := range []string{"cold", "warm"} {
		for tcpPort, want := range levels {
			if got := onlyPath(t, must(client.Do(patient(t), rdmaCM(peer, tcpPort)))(t)).SL; got != want {
				t.Errorf("%s: port %d got SL %d, want %d", pass, tcpPort, got, want)
			}
		}
	}
	if got := status(t, d); got.Hits < len(levels) {
		t.Errorf("%+v: the second pass did not come from the cache", got)
	}
}
