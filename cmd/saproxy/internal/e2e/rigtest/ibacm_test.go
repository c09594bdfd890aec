//go:build rig

package rigtest

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
)

var measure = flag.Bool("measure", false, "run the measurements of the manual at full length")

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}

// contender answers the kernel's lookups from when it is started until it is killed.
type contender struct {
	name  string
	start func(*testing.T) (kill func())
	// mayBeWrong lets it give answers that differ from the SA's.
	mayBeWrong bool
}

var contenders = []contender{
	{name: "No proxy", start: func(*testing.T) func() { return func() {} }},
	{name: "ibacm", start: startIbacm, mayBeWrong: true},
	{name: "saproxy", start: func(t *testing.T) func() { return startProxy(t, "").kill }},
}

// startIbacm runs ibacm on the local node. It has its defaults, but for where it logs.
func startIbacm(t *testing.T) func() {
	t.Helper()
	dir := t.TempDir()
	writeFile(t, dir+"/addresses", fmt.Sprintf("node1 %s 1 default\n", local.device()))
	writeFile(t, dir+"/options", "log_file stderr\nlog_level 0\n")
	p := start(t, exec.Command("ibacm", "-P", "-A", dir+"/addresses", "-O", dir+"/options"))
	t.Cleanup(func() { os.Remove("/run/ibacm-unix.sock") })
	// It is ready once it answers for the port itself, which it does without the SA.
	p.Await(t, "an answer", func() bool {
		_, status := try(t, "ib_acme", "-f", "g", "-s", local.gid().String(), "-d", local.gid().String())
		return status == 0
	})
	return p.kill
}

// TestCompareWithIbacm prints the table of docs/ibacm.md. It fails if an answer is wrong
// without a proxy or with saproxy, and if a warm saproxy sends the SA a path query for a lookup.
func TestCompareWithIbacm(t *testing.T) {
	rows := []string{"| |"}
	for _, c := range contenders {
		rows[0] += " " + c.name + " |"
	}
	row := func(title string, cell func(*testing.T, contender) string) {
		line := "| " + title + " |"
		for _, c := range contenders {
			t.Run(title+"/"+c.name, func(t *testing.T) { line += " " + cell(t, c) + " |" })
		}
		rows = append(rows, line)
	}
	master := newSubnet(t, smOptions{})
	startIPoIB(t)
	local.pinAll(t)

	row("Path queries, from cold and again", countQueries)
	row("Time of a warm lookup", timeLookups)
	row("After a peer leaves", func(t *testing.T, c contender) string {
		c.start(t)
		warmUp(t)
		peer.unplug(t)
		defer peer.plug(t)
		return c.verdict(t, func(l lookup) bool { return l.err != nil })
	})

	// Each new SM gives the peer a LID that it has not had.
	peerLID := mad.LID(40)
	nextSM := func(conf string) smOptions {
		peerLID++
		return smOptions{conf: "honor_guid2lid_file TRUE\n" + conf, lids: map[node]mad.LID{smNode: 1, local: 2, peer: peerLID}}
	}
	smChange := func(to node, conf string) func(*testing.T, contender) string {
		return func(t *testing.T, c contender) string {
			first := startSM(t, smNode, nextSM(""))
			first.waitUp(t)
			c.start(t)
			warmUp(t)
			if to == smNode {
				first.kill()
			}
			startSM(t, to, nextSM(conf)).waitUp(t)
			verdict := c.verdict(t, func(l lookup) bool { return l.path.DLID == peerLID })
			return verdict + "; then " + askedAfterwards(t)
		}
	}
	master.kill()
	row("After a handover", smChange(standby, "sm_priority 9"))
	if *measure { // saproxy waits for its heartbeat, as in TestTwinsEndUpAlike
		row("After an SM restart", smChange(smNode, ""))
	}

	startSM(t, smNode, smOptions{qos: "qos-ulps\ndefault : 0\nany, service-id 0x010603e8 : 3\nend-qos-ulps"}).waitUp(t)
	row("Under QoS", func(t *testing.T, c contender) string {
		c.start(t)
		local.resolveRoutes(t, peer.pinned(2000))
		return c.verdict(t, func(l lookup) bool { return l.path.SL == 3 })
	})
	t.Log("\n" + strings.Join(rows, "\n"))
}

// lookUp returns the route to a TCP port of a node, which must be right.
func lookUp(t *testing.T, to node, tcpPort uint16) lookup {
	t.Helper()
	l := local.resolveRoutes(t, to.pinned(tcpPort))[0]
	if l.err != nil || l.path.DGID != to.gid() || l.path.DLID != to.lid(t) {
		t.Fatalf("the route to %s is %+v, %v", to.port(), l.path, l.err)
	}
	return l
}

// warmUp looks the peer up until the contender, if it has a cache, holds the route.
func warmUp(t *testing.T) {
	t.Helper()
	for range 20 {
		lookUp(t, peer, 1000)
		time.Sleep(10 * time.Millisecond)
	}
}

// countQueries connects to 10 TCP ports on each of the 15 other nodes, twice over.
func countQueries(t *testing.T, c contender) string {
	c.start(t)
	var paths, all [2]int
	for round := range paths {
		wire(t)
		for tcpPort := range uint16(10) {
			for to := range node(numNodes) {
				if to != local {
					lookUp(t, to, 1000+tcpPort)
				}
			}
		}
		sent := wire(t)
		paths[round] = len(sent.requests(local, smNode, mad.AttrPathRecord))
		for _, attr := range []mad.Attr{mad.AttrPathRecord, mad.AttrClassPortInfo, mad.AttrInformInfo, mad.AttrInformInfoRecord} {
			all[round] += len(sent.requests(local, smNode, attr))
		}
	}
	const recheck = 2 // paths that a heartbeat asks for
	if c.name == "saproxy" && paths[1] > recheck {
		t.Errorf("a warm saproxy sent %d path queries", paths[1])
	}
	return fmt.Sprintf("%d and %d (of all kinds, %d and %d)", paths[0], paths[1], all[0], all[1])
}

// askedAfterwards shows whether the contender still caches: it counts the path queries that
// 10 lookups of a further peer cost.
func askedAfterwards(t *testing.T) string {
	wire(t)
	for tcpPort := range uint16(10) {
		lookUp(t, twin, 1000+tcpPort)
	}
	queries := wire(t).where(func(p packet) bool { return p.from == local && p.mad.Attr() == mad.AttrPathRecord })
	return fmt.Sprintf("10 lookups cost %d", len(queries))
}

// timeLookups returns the median time of a lookup. Under RIG_ICOUNT a nanosecond is an instruction.
func timeLookups(t *testing.T, c contender) string {
	c.start(t)
	warmUp(t)
	times := make([]time.Duration, 50)
	if *measure {
		times = make([]time.Duration, 1000)
	}
	for i := range times {
		times[i] = lookUp(t, peer, 1000+uint16(i)).took
	}
	return median(times).Round(100 * time.Nanosecond).String()
}

// verdict looks up TCP port 1000 of the peer again and again, and says from when on the answer
// was right. A measurement watches to the end, as a right answer can turn wrong again.
func (c contender) verdict(t *testing.T, right func(lookup) bool) string {
	t.Helper()
	limit := time.Minute
	if c.mayBeWrong && !*measure {
		limit = time.Second
	}
	var lastWrong time.Duration
	isRight := false
	for began := time.Now(); time.Since(began) < limit && (*measure || !isRight); time.Sleep(50 * time.Millisecond) {
		isRight = right(local.resolveRoutes(t, peer.pinned(1000))[0])
		if !isRight {
			lastWrong = time.Since(began)
		}
	}
	switch {
	case !isRight && !c.mayBeWrong:
		t.Errorf("the answer is still wrong after %v", limit)
		fallthrough
	case !isRight:
		return fmt.Sprintf("still wrong after %v", limit)
	case lastWrong == 0:
		return "right"
	}
	return fmt.Sprintf("right after %.1f s", lastWrong.Seconds())
}
