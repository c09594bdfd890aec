//go:build rig

package rigtest

import (
	"encoding/binary"
	"flag"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/harness"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/umad"
)

const softib = "/sys/kernel/debug/softib/"

func TestMain(m *testing.M) {
	flag.Parse()
	listing := flag.Lookup("test.list").Value.String() != ""
	_, noHCAs := os.Stat(softib)
	_, noDriver := os.Stat("/rig/softib.ko") // in the guest with systemd, the HCAs may be late
	if noHCAs != nil && noDriver != nil && !listing {
		fmt.Fprintln(os.Stderr, "these tests run only inside the rig: use testdata/rig/run")
		os.Exit(1)
	}
	harness.ShortestPause = 20 * time.Millisecond // the guest has one slow CPU
	m.Run()
}

// node is one of the subnet's HCAs.
type node int

// The parts that nodes play in most tests.
const (
	smNode  node = 0
	local   node = 1 // runs saproxy
	peer    node = 2
	standby node = 3

	numNodes = 16
)

func (n node) device() string { return fmt.Sprintf("sib%d", n) }
func (n node) port() string   { return n.device() + ":1" }
func (n node) guid() mad.GUID { return 0x0002c90300100001 + mad.GUID(n)<<4 }
func (n node) gid() mad.GID   { return mad.NewGID(mad.DefaultPrefix, n.guid()) }

func (n node) sysfs(file string) string {
	return "/sys/class/infiniband/" + n.device() + "/" + file
}

func (n node) lid(t *testing.T) mad.LID {
	t.Helper()
	return parseLID(t, readFile(t, n.sysfs("ports/1/lid")))
}

func (n node) smLID(t *testing.T) mad.LID {
	t.Helper()
	return parseLID(t, readFile(t, n.sysfs("ports/1/sm_lid")))
}

func (n node) active(t *testing.T) bool {
	t.Helper()
	return strings.HasPrefix(readFile(t, n.sysfs("ports/1/state")), "4:")
}

// open opens the node's port until the test ends.
func (n node) open(t *testing.T) port.Port {
	t.Helper()
	p := must(umad.Open(n.port()))(t)
	t.Cleanup(func() { p.Close() })
	return p
}

// unplug pulls the node's cable, and the switch tells the SM.
func (n node) unplug(t *testing.T) { writeFile(t, softib+n.device()+"/link", "0") }

// plug puts the cable back, and waits until the SM has activated the port.
func (n node) plug(t *testing.T) {
	t.Helper()
	writeFile(t, softib+n.device()+"/link", "1")
	waitFor(t, n.port()+" to become active", func() bool { return n.active(t) })
}

// lose makes the node's cable lose that share of the MADs other than SMPs, in both directions.
func (n node) lose(t *testing.T, percent int) {
	writeFile(t, softib+n.device()+"/loss", strconv.Itoa(percent))
}

// delayAnswers holds each SA answer that the node sends for that long, all side by side.
func (n node) delayAnswers(t *testing.T, d time.Duration) {
	writeFile(t, softib+n.device()+"/delay", fmt.Sprint(d.Milliseconds()))
}

// breakLoopback makes the HCA drop packets that it sends to its own LID.
func (n node) breakLoopback(t *testing.T) { writeFile(t, softib+n.device()+"/loopback", "0") }

// powerOn puts the subnet into its power-on state. A test calls it first, or newSubnet.
func powerOn(t *testing.T) { writeFile(t, softib+"reset", "1") }

// newSubnet powers the subnet on, and has OpenSM bring it up from smNode.
func newSubnet(t *testing.T, options smOptions) *sm {
	t.Helper()
	powerOn(t)
	s := startSM(t, smNode, options)
	s.waitUp(t)
	return s
}

// packet is a MAD, other than an SMP, as the switch saw it.
type packet struct {
	from, to      node // equal for a packet that the HCA looped back
	lost, grh     bool
	sl            mad.SL
	slid, dlid    mad.LID
	srcQP, destQP uint32
	sgid, dgid    mad.GID // of the GRH
	mad           mad.Message
}

type packets []packet

// wire returns the SA packets since the last call of wire or allMADs.
func wire(t *testing.T) packets {
	t.Helper()
	return allMADs(t).where(func(p packet) bool { return p.class() == saClass })
}

const saClass = 0x03

func (p packet) class() byte { return p.mad[1] }

// allMADs is wire for every class but the SM's: also connections, device management and vendors.
func allMADs(t *testing.T) packets {
	t.Helper()
	const header = 48
	var all packets
	be := binary.BigEndian
	for r := range slices.Chunk(must(os.ReadFile(softib+"trace"))(t), header+mad.Size) {
		all = append(all, packet{
			from: node(r[0]), to: node(r[1]), lost: r[2]&1 != 0, grh: r[2]&2 != 0, sl: mad.SL(r[3]),
			slid: mad.LID(be.Uint16(r[4:])), dlid: mad.LID(be.Uint16(r[6:])),
			srcQP: be.Uint32(r[8:]), destQP: be.Uint32(r[12:]),
			sgid: mad.GID(r[16:32]), dgid: mad.GID(r[32:header]), mad: r[header:],
		})
	}
	if n := readFile(t, softib+"trace_overruns"); n != "0" {
		t.Fatalf("the packet trace missed %s packets: call wire more often", n)
	}
	return all
}

func (all packets) where(keep func(packet) bool) packets {
	return slices.DeleteFunc(slices.Clone(all), func(p packet) bool { return !keep(p) })
}

// requests keeps the requests for an attribute from one node to another, without RMPP's
// acknowledgements. With from equal to to, they are those that reached a local proxy.
func (all packets) requests(from, to node, attr mad.Attr) packets {
	return all.where(func(p packet) bool {
		return p.from == from && p.to == to && p.mad.Attr() == attr && !p.mad.Method().IsResponse() &&
			(!p.mad.IsRMPP() || p.mad.RMPP().Type == mad.RMPPData)
	})
}

// must unwraps a result, as in must(os.ReadFile(path))(t).
func must[T any](v T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return v
	}
}

func parseLID(t *testing.T, text string) mad.LID {
	t.Helper()
	return must(mad.ParseLID(text))(t)
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	return strings.TrimSpace(string(must(os.ReadFile(path))(t)))
}

func writeFile(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
}
