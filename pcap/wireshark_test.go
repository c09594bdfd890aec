package pcap

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

// wireshark runs one of Wireshark's programs in dir, and returns what it prints.
func wireshark(t *testing.T, dir string, args ...string) string {
	t.Helper()
	if _, err := exec.LookPath(args[0]); err != nil && os.Getenv("CI") != "true" {
		t.Skipf("%s is not installed", args[0])
	}
	var stderr strings.Builder
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s", args, err, &stderr)
	}
	return string(out)
}

func sessionFiles(t *testing.T) (dir string) {
	dir = t.TempDir()
	ethernet := bigEndian(1, make([]byte, 60))
	for name, file := range map[string][]byte{"s.pcap": encode(t, Pcap, session()), "s.pcapng": encode(t, PcapNG, session()), "ethernet.pcap": ethernet} {
		if err := os.WriteFile(filepath.Join(dir, name), file, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func tsharkFields(t *testing.T, dir, file string, fields ...string) []string {
	args := []string{"tshark", "-n", "-r", file, "-T", "fields", "-E", "separator=|"}
	for _, f := range fields {
		args = append(args, "-e", f)
	}
	return strings.Split(strings.TrimSpace(wireshark(t, dir, args...)), "\n")
}

func TestTsharkDecodesOurFiles(t *testing.T) {
	dir := sessionFiles(t)
	want := map[int]string{
		0: "1700000000.124456789|0|5|5||0x01||fe80::10:9|0x0000",
		2: "1700000000.124496789|3|1|5||0x81||fe80::10:9|0x0009",
		5: "1700000000.125496789|0|5|5|fe80::10:6|0x92|0x00000001|fe80::10:9|0x0009",
	}
	for _, file := range []string{"s.pcap", "s.pcapng"} {
		got := tsharkFields(t, dir, file, "frame.time_epoch", "erf.flags.cap", "infiniband.lrh.slid", "infiniband.lrh.dlid", "infiniband.grh.sgid",
			"infiniband.mad.method", "infiniband.rmpp.segmentnumber", "infiniband.pathrecord.dgid", "infiniband.pathrecord.dlid")
		if len(got) != 11 {
			t.Fatalf("tshark found %d packets in %s", len(got), file)
		}
		for i, line := range want {
			if got[i] != line {
				t.Errorf("%s, packet %d: %s, want %s", file, i+1, got[i], line)
			}
		}
	}
	got := tsharkFields(t, dir, "s.pcapng", "frame.interface_name", "frame.packet_flags_direction", "frame.comment")
	if diff := cmp.Diff([]string{
		"mlx5_0:1|0x00000001|side=sa", "mlx5_0:1|0x00000002|side=client client=ipoib outcome=miss rule=my rule=1", "mlx5_1:1|0x00000001|side=client",
	}, got[2:5]); diff != "" {
		t.Error(diff)
	}
}

func TestFilesRewrittenByWireshark(t *testing.T) {
	dir := sessionFiles(t)
	for _, c := range []struct {
		command string
		keeps   Format
		other   uint64
	}{
		{"editcap -F pcapng s.pcapng out", PcapNG, 0},
		{"editcap -F pcapng s.pcap out", Pcap, 0},
		{"editcap -F pcap s.pcap out", Pcap, 0},
		{"editcap -F nsecpcap s.pcapng out", Pcap, 0},
		{"editcap -F modpcap s.pcap out", Pcap, 0},
		{"mergecap -a -w out ethernet.pcap s.pcapng", PcapNG, 1},
		{"mergecap -a -w out s.pcap ethernet.pcap", Pcap, 1},
	} {
		wireshark(t, dir, strings.Fields(c.command)...)
		file, err := os.ReadFile(filepath.Join(dir, "out"))
		if err != nil {
			t.Fatal(err)
		}
		got, stats := mustRead(t, file)
		options := cmp.Options{asWritten, cmpopts.EquateApproxTime(time.Microsecond)}
		if c.keeps == Pcap {
			// Wireshark names ERF's capture interfaces by itself.
			options = append(options, cmpopts.IgnoreFields(Record{}, "Port"))
		}
		if diff := cmp.Diff(inFormat(c.keeps, session()), got, options); diff != "" || stats.Other != c.other {
			t.Errorf("%s: %+v\n%s", c.command, stats, diff)
		}
	}
}

// The file is what "saproxy capture --host" wrote on OpenSM's port, in the rig.
func TestTsharkAndTheReaderAgreeOnAHostCapture(t *testing.T) {
	const file = "host.pcapng.gz"
	packets := tsharkFields(t, "testdata", file, "infiniband.lrh.slid", "infiniband.lrh.dlid", "infiniband.mad.method", "infiniband.mad.transactionid", "_ws.malformed")
	records, stats := mustRead(t, []byte(readText(t, "testdata/"+file)))
	if want := (Stats{Packets: uint64(len(packets)), Messages: 46, Control: 5}); stats != want {
		t.Fatalf("%+v, want %+v", stats, want)
	}
	for _, r := range records {
		if want := fmt.Sprintf("%d|%d|%#02x|%#016x|", r.Src.LID, r.Dst.LID, uint8(r.Message.Method()), uint64(r.Message.TID())); packets[r.Packet-1] != want {
			t.Errorf("packet %d: tshark has %s, and the Reader %s", r.Packet, packets[r.Packet-1], want)
		}
	}
}
