package lab_test

import (
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/lab"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/port/ibsim"
	"github.com/saproxy/saproxy/proxy/sa"
)

// serve answers requests on p with what reply returns.
func serve(t testing.TB, p port.Port, reply func(port.Packet) mad.Message) port.Agent {
	t.Helper()
	var agent port.Agent
	registered := make(chan struct{})
	defer close(registered)
	agent = must(p.Register(func(in port.Packet) {
		<-registered
		agent.Send(reply(in), in.From, 0)
	}, saMethods...))(t)
	return agent
}

func echo(in port.Packet) mad.Message { return in.Message.AppendError(nil, mad.StatusOK) }

func TestPortInfoIsWhatIbstatShows(t *testing.T) {
	t.Parallel()
	l := lab.New(t, 4)
	p := l.Port(local)
	if info := must(p.Info())(t); info.State != port.Init || info.LID != 0 {
		t.Errorf("without an SM: %+v", info)
	}
	l.StartSM(lab.SMConfig{LMC: 2, Partitions: partitions})
	info := must(p.Info())(t)
	out, _ := l.Run(local, "ibstat")
	for _, want := range []string{
		"State: Active", fmt.Sprintf("Base lid: %d\n", info.LID), fmt.Sprintf("LMC: %d\n", info.LMC),
		fmt.Sprintf("SM lid: %d\n", info.SMLID), fmt.Sprintf("Port GUID: %v\n", info.GID.GUID()),
	} {
		if !strings.Contains(out, want) {
			t.Errorf("ibstat does not show %q:\n%s", want, out)
		}
	}
	if info.State != port.Active || info.GID != local.GID() || info.IsSM || !slices.Contains(info.PKeys, 0x8010) || !l.Info(smHost).IsSM {
		t.Errorf("with an SM: %+v", info)
	}

	setSMLID(t, p, info.LID)
	if got := must(p.Info())(t).SMLID; got != info.LID {
		t.Errorf("SM LID %d after setting it to %d", got, info.LID)
	}
	l.Unlink(local)
	if got := must(p.Info())(t).State; got != port.Down {
		t.Errorf("state %v without a cable", got)
	}
	l.Simulator().Stop()
	if _, err := p.Info(); err == nil || !strings.Contains(err.Error(), "no ibsim listens") {
		t.Errorf("without ibsim: %v", err)
	}
}

func TestOpenExplainsARefusal(t *testing.T) {
	t.Parallel()
	l := lab.New(t, 2)
	refused := func(node, want string) {
		t.Helper()
		if _, err := ibsim.Open(node, ibsim.Config{Socket: l.Socket}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("open %s: %v, want %q in it", node, err, want)
		}
	}
	refused("host9", `ibsim has no node "host9"`)
	var last port.Port
	for range 10 {
		last = l.Port(local)
	}
	refused("host1", "its 10 clients already")
	last.Close()
	l.Port(local)
}

func TestOnePortServesANodeThatOthersShare(t *testing.T) {
	t.Parallel()
	l := lab.New(t, 4)
	l.StartSM(lab.SMConfig{LMC: 1})
	first, second := l.Port(local), l.Port(local)
	agent := serve(t, first, func(in port.Packet) mad.Message {
		m := echo(in)
		m.Data()[0] = in.From.PathBits
		return m
	})
	for _, p := range []port.Port{second, l.Port(smHost)} {
		if _, err := p.Register(func(port.Packet) {}, mad.Get); !errors.Is(err, port.ErrMethodInUse) {
			t.Errorf("a second server on %s: %v", p.Name(), err)
		}
	}
	info := must(first.Info())(t)
	if info.IsSM {
		t.Error("serving made the port an SM's")
	}

	client := newClient(t, second)
	if got := onlyPath(t, must(client.Do(patient(t), getPath(peer)))(t)); got.DLID != l.Info(peer).LID {
		t.Errorf("OpenSM's path: %+v", got)
	}
	for pathBits := range uint8(2) {
		client.SetSA(port.Addr{LID: info.LID + mad.LID(pathBits), QP: port.GSIQP})
		if got := must(client.Do(patient(t), getPath(peer)))(t).Data()[0]; got != pathBits {
			t.Errorf("a request to the port's LID + %d arrived with path bits %d", pathBits, got)
		}
	}
	check(t, agent.Close())
	serve(t, second, echo)
}

func TestKilledServerIsReplaced(t *testing.T) {
	t.Parallel()
	l := lab.New(t, 2)
	l.StartSM(lab.SMConfig{}).Stop()
	serve(t, l.Port(smHost), echo)
}

func TestOpenSMsLongTableArrivesCut(t *testing.T) {
	t.Parallel()
	l := lab.New(t, 8)
	l.StartSM(lab.SMConfig{CutTables: true})
	all := getPath(peer)
	all.SetMethod(mad.GetTable)
	all.SetMask(mad.PathSGID)
	if m, err := newClient(t, l.Port(local)).Do(patient(t), all); !errors.Is(err, sa.ErrCut) || len(m) != mad.Size {
		t.Errorf("%d bytes, and error %v", len(m), err)
	}
}

var treeHosts = flag.Int("hosts", 256, "the size of the fat tree whose tables must arrive whole")

func TestOpenSMsTablesArriveWhole(t *testing.T) {
	t.Parallel()
	tree := lab.FatTree(*treeHosts)
	l := lab.NewTree(t, tree)
	l.StartSM(lab.SMConfig{})
	all := pathQuery(mad.GetTable, peer, mad.PathNumbPath, mad.PathRecord{NumbPath: 1})
	all.SetMask(all.Mask() &^ mad.PathDGID)
	rates := map[mad.GID]mad.Rate{}
	for record := range must(newClient(t, l.Port(local)).Do(patient(t), all))(t).Records() {
		p := must(mad.ParsePathRecord(record))(t)
		rates[p.DGID] = p.Rate
	}
	if want := tree.Hosts + tree.Leaves() + tree.Spines; len(rates) != want {
		t.Errorf("paths to %d ports, want %d", len(rates), want)
	}
	const narrow lab.Host = 5
	if rates[narrow.GID()] == rates[peer.GID()] {
		t.Errorf("a narrow link has the rate of a wide one, %v", rates[peer.GID()])
	}
}

// flood keeps window requests in flight until count have been answered.
func flood(t testing.TB, p port.Port, to port.Addr, request mad.Message, count, window int) {
	t.Helper()
	var (
		agent          port.Agent
		mu             sync.Mutex
		sent, answered int
	)
	done := make(chan error, 1)
	send := func() {
		sent++
		request.SetTID(mad.TID(sent))
		if err := agent.Send(request, to, lab.Patience); err != nil && len(done) == 0 {
			done <- err
		}
	}
	mu.Lock()
	agent = must(p.Register(func(port.Packet) {
		mu.Lock()
		defer mu.Unlock()
		if answered++; answered == count {
			done <- nil
		} else if sent < count {
			send()
		}
	}))(t)
	defer agent.Close()
	for range min(window, count) {
		send()
	}
	mu.Unlock()
	select {
	case err := <-done:
		check(t, err)
	case <-time.After(lab.Patience):
		t.Fatalf("%d requests were not all answered", count)
	}
}

// ibsim spins while a client's socket is full, and then reads from nobody.
func TestBurstDoesNotStallTheFabric(t *testing.T) {
	t.Parallel()
	l := lab.New(t, 4)
	l.StartSM(lab.SMConfig{})
	serve(t, l.Port(peer), echo)
	flood(t, l.Port(local), port.Addr{LID: l.Info(peer).LID, QP: port.GSIQP}, getPath(peer), 10000, 5000)
}

// getMulti asks for so many paths from the local host to another.
func getMulti(to lab.Host, paths uint8) mad.Message {
	const numbPath, sgidCount, dgidCount = 1 << 6, 1 << 19, 1 << 20
	record := make([]byte, 24)
	record[5], record[15], record[16] = paths, 1, 1
	from, dest := local.GID(), to.GID()
	m := mad.NewRequest(mad.GetMulti, mad.AttrMultiPathRecord, numbPath|sgidCount|dgidCount, slices.Concat(record, from[:], dest[:]))
	m.SetRMPP(mad.RMPPHeader{Flags: mad.RMPPActive})
	return m
}

// OpenSM copies a GetMulti's RMPP header into the response, whatever that holds.
func TestGetMultiFromOpenSM(t *testing.T) {
	t.Parallel()
	l := lab.New(t, 4)
	l.StartSM(lab.SMConfig{LMC: 1})
	client := newClient(t, l.Port(local))
	if m := must(client.Do(patient(t), getMulti(peer, 2)))(t); len(m.Data()) != 2*mad.PathRecordSize {
		t.Errorf("%d bytes for 2 paths", len(m.Data()))
	}
	if _, err := client.Do(patient(t), getMulti(peer, 4)); !errors.Is(err, sa.ErrCut) {
		t.Errorf("4 paths, of which 3 fit: %v", err)
	}
}
