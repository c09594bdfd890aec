package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/inspect"
)

const sessionFile = "../../pcap/testdata/session.pcap"

func runOnTrace(stdin io.Reader, stdout io.Writer, args ...string) (stderr string, status int) {
	var errors strings.Builder
	root := newRootCommand()
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(&errors)
	status = execute(root, &errors)
	return errors.String(), status
}

func readSession(t *testing.T) []byte {
	file, err := os.ReadFile(sessionFile)
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func TestTraceCommands(t *testing.T) {
	file, dir := readSession(t), t.TempDir()
	const third = 24 + 2*322 // the offset of that packet
	damaged := bytes.Clone(file)
	damaged[third+11] = 0x7f
	words := strings.NewReplacer("FILE", sessionFile, "HOST", "../../pcap/testdata/host.pcapng.gz", "DIR", dir, "NOBODY", filepath.Join(dir, "no.sock"))
	for _, c := range []struct {
		args          string
		stdin         []byte
		status, lines int // of the standard output; -1 for any
		says          string
	}{
		{"dump FILE", nil, 0, 9, "dropped while capturing: 3"},
		{"dump -v --method GetTable FILE", nil, 0, 4 + 2 + 7, "dlid=15"},
		{"dump --json --side sa -", file, 0, 2, `"side":"sa"`},
		{"dump -", file[:third+5], 0, 2, "cut short"},
		{"dump -", damaged, 1, 2, "damaged at byte 668"},
		{"dump --summary -", damaged, 1, -1, "Clients: 1 queries"},
		{"dump --summary --json FILE", nil, 0, 1, `"hit_rate"`},
		{"dump --report DIR/r.html FILE", nil, 0, 0, "Wrote"},
		{"dump --report DIR/r.html -", file[:24], 0, 0, "Wrote"},
		{"dump --report DIR/sa.pcap FILE", nil, 2, 0, ".html"},
		{"dump --summary --config DIR/none.toml FILE", nil, 2, 0, "none.toml"},
		{"dump --attr Path FILE", nil, 2, 0, "unknown attribute"},
		{"dump --dlid 5 HOST", nil, 0, 4, "Get PathRecord"},
		{"dump --names --lid 5 --attr PathRecord HOST", nil, 0, 2, "5(node3) > 1(node0)"},
		{"dump --summary --names-from sim FILE", nil, 0, -1, "LID 5 (node"},
		{"dump --node-name-map DIR/none FILE", nil, 2, 0, "node name map"},
		{"dump --class device internal/inspect/testdata/scan.pcap", nil, 0, 6, " device 3 > 1 Get IOUnitInfo"},
		{"dump --attr NodeRecord internal/inspect/testdata/scan.pcap", nil, 0, 0, "none is selected"},
		{"dump -", []byte("# nothing\n"), 1, 0, "no line starts a MAD"},
		{"dump DIR/none", nil, 1, 0, "no such file"},
		{"dump -", []byte("GIF89a"), 1, 0, "not a capture"},
		{"replay FILE --port sim --speed 0", nil, 1, -1, "different"},
		{"replay FILE --port sim --speed 0 --json", nil, 1, -1, `{"totals":{`},
		{"replay FILE --port sim --attr NodeRecord", nil, 1, -1, "no request to send"},
		{"replay FILE --port sim --serve --attr NodeRecord", nil, 1, 0, "no request to answer"},
		{"replay - --port sim", file[:24+322], 1, -1, "nothing was compared"},
		{"replay - --port sim --serve", file[:24+322], 1, 0, "no answer"},
		{"replay FILE --port sim --speed -1", nil, 2, 0, "--speed"},
		{"replay FILE --port sim --ignore lids", nil, 2, 0, `no record has a field "lids"`},
		{"replay FILE --port sim --serve --writes", nil, 2, 0, "writes"},
		{"replay - --port sim --map-source", file, 2, 0, "twice"},
		{"capture --control NOBODY", nil, 2, 0, "-w FILE"},
		{"capture --control NOBODY -w DIR/a --keep 2", nil, 2, 0, "--file-size"},
		{"capture --control NOBODY -w DIR/a --file-size 100", nil, 2, 0, "at least 4K"},
		{"capture --control NOBODY -w DIR/a --file-size 1MiB", nil, 1, 0, "saproxy run"},
		{"capture --control NOBODY -w DIR/a", nil, 1, 0, "add --host"},
		{"capture --host --side sa -w DIR/a", nil, 2, 0, "--side sa is the daemon's"},
		{"top --control NOBODY", nil, 1, 0, "add --host"},
		{"top --interval 0", nil, 2, 0, "--interval"},
		{"run --port sim --control NOBODY --capture-count 1", nil, 2, 0, "--capture FILE"},
		{"run --port sim --control NOBODY --capture DIR/none/a", nil, 1, 0, "no such file"},
	} {
		var stdout strings.Builder
		stderr, status := runOnTrace(bytes.NewReader(c.stdin), &stdout, strings.Fields(words.Replace(c.args))...)
		out := stdout.String()
		if status != c.status || c.lines >= 0 && strings.Count(out, "\n") != c.lines || !strings.Contains(out+stderr, c.says) {
			t.Errorf("%s: status %d, want %d with %d lines and %q:\n%s%s", c.args, status, c.status, c.lines, c.says, out, stderr)
		}
	}
}

func TestDumpPrintsALivePipeAtOnce(t *testing.T) {
	stdin, feed := io.Pipe()
	printed, stdout := io.Pipe()
	done := make(chan int)
	go func() {
		_, status := runOnTrace(stdin, stdout, "dump", "-")
		done <- status
	}()
	feed.Write(readSession(t)[:24+322])
	if line, _ := bufio.NewReader(printed).ReadString('\n'); !strings.Contains(line, "Get PathRecord") {
		t.Errorf("printed %q", line)
	}
	feed.Close()
	if status := <-done; status != 0 {
		t.Errorf("status %d", status)
	}
}

func TestTopShowsTheDaemonsClients(t *testing.T) {
	startSimDaemon(t, "")
	printed, stdout := io.Pipe()
	done := make(chan int, 1)
	go func() {
		_, status := runOnTrace(nil, stdout, "top", "--json", "--names", "--interval", "100ms")
		stdout.Close()
		done <- status
	}()
	var frame inspect.Frame
	for frames, asked := json.NewDecoder(printed), false; frame.Records.Total == 0; asked = true {
		if err := frames.Decode(&frame); err != nil {
			t.Fatal(err)
		}
		if !asked {
			runInProcess(t.Context(), "query", "path", "3")
		}
	}
	printed.Close()
	<-done
	if who := frame.ByRecords[0].Name; frame.Queries.Total != 1 || frame.Upstream.Total == 0 || frame.Outcomes[0].Name != "miss" || !strings.Contains(who, "sim api (node0") {
		t.Errorf("%+v", frame)
	}
}
