//go:build rig

package rigtest

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/gopacket"

	"github.com/saproxy/saproxy/pcap"
)

// hostCapture is a running "saproxy capture --host".
type hostCapture struct {
	*process
	file string
}

func startHostCapture(t *testing.T, n node, args ...string) hostCapture {
	t.Helper()
	file := filepath.Join(t.TempDir(), "host.pcapng")
	p := start(t, exec.Command("saproxy", append([]string{"capture", "--host", "--port", n.port(), "-w", file}, args...)...))
	p.waitOutput(t, "Capturing to")
	return hostCapture{p, file}
}

// packets returns the file's packets as describePacket gives them, sorted.
func (c hostCapture) packets(t *testing.T) (all []string) {
	t.Helper()
	source := gopacket.NewPacketSource(must(pcap.NewPacketReader(bytes.NewReader(must(os.ReadFile(c.file))(t))))(t), pcap.LayerTypeERF)
	for {
		p, err := source.NextPacket()
		if err == io.EOF {
			slices.Sort(all)
			return all
		}
		lrh := must(p, err)(t).Layer(pcap.LayerTypeLRH).(*pcap.LRH)
		all = append(all, describePacket(packet{
			slid: lrh.SLID, dlid: lrh.DLID, sl: lrh.SL, grh: p.Layer(pcap.LayerTypeGRH) != nil,
			srcQP: uint32(p.Layer(pcap.LayerTypeDETH).(*pcap.DETH).SrcQP), destQP: uint32(p.Layer(pcap.LayerTypeBTH).(*pcap.BTH).DestQP),
			mad: p.Layer(pcap.LayerTypeMAD).(*pcap.MAD).Message,
		}))
	}
}

func describePacket(p packet) string {
	return fmt.Sprintf("%d.%d > %d.%d sl=%d grh=%v %x", p.slid, p.srcQP, p.dlid, p.destQP, p.sl, p.grh, []byte(p.mad))
}

// at returns the packets of a node's port as hostCapture.packets does.
func (all packets) at(n node) (described []string) {
	for _, p := range all.where(func(p packet) bool { return p.from == n || p.to == n }) {
		described = append(described, describePacket(p))
	}
	slices.Sort(described)
	return described
}

// missing returns what is in some and not in all, counting copies. Both are sorted.
func missing(some, all []string) (rest []string) {
	all = slices.Clone(all)
	for _, p := range some {
		if i, found := slices.BinarySearch(all, p); found {
			all = slices.Delete(all, i, i+1)
		} else {
			rest = append(rest, p)
		}
	}
	return rest
}

// holdWire stops the captures of the SM's port and the local one. Each must have all that
// was on its wire before, and nothing that was never there. It returns the whole trace.
func holdWire(t *testing.T, captures map[node]hostCapture) packets {
	t.Helper()
	// The kernel asks in its own time, so there is no quiet moment. But packets keep their
	// order: once this query is answered, both ports have dealt with all before it.
	flush := func() { run(t, local.saquery("-c")...) }
	before := wire(t)
	flush()
	for _, c := range captures {
		c.stop(t)
		contains(t, c.output(t), " 0 dropped")
	}
	flush()
	all := append(slices.Clone(before), wire(t)...)
	for n, c := range captures {
		captured := c.packets(t)
		if lacks, extra := missing(before.at(n), captured), missing(captured, all.at(n)); lacks != nil || extra != nil {
			t.Errorf("the capture of %s lacks %q, and adds %q", n.port(), lacks, extra)
		}
		t.Logf("%d packets on %s", len(captured), n.port())
	}
	return all
}
