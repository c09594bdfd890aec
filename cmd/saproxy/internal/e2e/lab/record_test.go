package lab_test

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/lab"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/sa"
)

var recordTo = flag.String("record", "", "write the recordings of testdata/mads to this folder")

// recorder stands between the C programs on the local host and OpenSM.
type recorder struct {
	t        *testing.T
	lab      *lab.Lab
	versions string

	mu       sync.Mutex
	messages []mad.Message // requests, each followed by its response
}

func (r *recorder) add(request, response mad.Message) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.messages = append(r.messages, slices.Clone(request), slices.Clone(response))
}

func (r *recorder) take() (messages []mad.Message) {
	r.mu.Lock()
	defer r.mu.Unlock()
	messages, r.messages = r.messages, nil
	return messages
}

func (r *recorder) relay(p port.Port, client *sa.Client) {
	var agent port.Agent
	agent = must(p.Register(func(in port.Packet) {
		request := slices.Clone(in.Message)
		client.Start(request, sa.Options{Alone: true, Retries: -1}, func(reply sa.Reply, err error) {
			if err == nil || errors.Is(err, sa.ErrCut) {
				response := slices.Clone(reply.Message)
				response.SetTID(request.TID())
				r.add(request, response)
				agent.Send(response, in.From, 0)
			}
		})
	}, saMethods...))(r.t)
}

// run records a command. What it prints is its own reading of the responses.
func (r *recorder) run(name, command string) {
	args := strings.Fields(command)
	out, status := r.lab.Run(local, args[0], args[1:]...)
	messages := r.take()
	if status != 0 || name == "path-cut" {
		out = ""
	}
	r.write(name, "Requests of `"+command+"`, and OpenSM's responses.", out, messages)
}

// osmtest records so many kinds of exchange. It cannot wait for a flow's end: under ibsim,
// osmtest never times out on a request that the SA ignores.
func (r *recorder) osmtest(name, flow string, attr mad.Attr, kinds int) {
	p := r.lab.Tool(local, "osmtest", "-f", flow)
	var messages []mad.Message
	p.Await(name, func() bool {
		messages = firsts(append(messages, r.take()...), attr)
		return len(messages) >= 2*kinds
	})
	p.Stop()
	r.lab.Run(local, "saquery", "-c") // lets the responses that are under way arrive
	r.take()
	r.write(name, "Some requests of `osmtest -f "+flow+"`, and OpenSM's responses.", "", messages)
}

// firsts returns the first exchange of each method and status for one attribute.
func firsts(messages []mad.Message, attr mad.Attr) (kept []mad.Message) {
	seen := map[string]bool{}
	for pair := range slices.Chunk(messages, 2) {
		if kind := fmt.Sprint(pair[0].Method(), pair[1].Status()); pair[0].Attr() == attr && !seen[kind] {
			seen[kind], kept = true, append(kept, pair...)
		}
	}
	return kept
}

func (r *recorder) write(name, origin, printed string, messages []mad.Message) {
	if len(messages) == 0 {
		r.t.Errorf("%s: nothing was recorded\n%s", name, printed)
	}
	var b strings.Builder
	fmt.Fprintf(&b, "# %s\n# Recorded under ibsim with %s.\n", origin, r.versions)
	for line := range strings.Lines(printed) {
		fmt.Fprintf(&b, "# > %s\n", strings.TrimSpace(line))
	}
	for _, m := range messages {
		fmt.Fprintf(&b, "\n# %v(%v), %v, %d bytes\n", m.Method(), m.Attr(), m.Status(), len(m))
		for row := range slices.Chunk([]byte(m), 32) {
			fmt.Fprintf(&b, "%x\n", row)
		}
	}
	check(r.t, os.WriteFile(filepath.Join(*recordTo, name+".hex"), []byte(b.String()), 0o644))
}

func TestRecord(t *testing.T) {
	if *recordTo == "" {
		t.Skip("runs only with -record FOLDER")
	}
	l := lab.New(t, 8)
	sm := l.StartSM(lab.SMConfig{CutTables: true, LMC: 1, Partitions: partitions, QoSPolicy: qosPolicy, Options: []string{"sweep_interval 0"}})
	diags, _ := l.Run(local, "saquery", "--version")
	r := &recorder{t: t, lab: l, versions: strings.Split(sm.Output(), "\n")[1] + " and " + "infiniband-diags " + strings.TrimSpace(diags[strings.LastIndex(diags, ":")+1:])}
	p := l.Port(local)
	info := must(p.Info())(t)
	client := newClient(t, p)
	client.SetSA(info.SA())
	r.relay(p, client)
	setSMLID(t, p, info.LID)

	path := fmt.Sprintf("saquery PR --sgid %v --dgid ", local.GID())
	r.run("class-port-info", "saquery -c")
	r.run("node", fmt.Sprint("saquery NR ", l.Info(peer).LID))
	r.run("path-table", path+peer.GID().String()+" --pkey 0x8010 --numb_path 2")
	r.run("path-qos", path+peer.GID().String()+" --service_id 0x01064e51 --numb_path 1")
	r.run("path-empty", path+peer.GID().String()+" --pkey 0x8030")
	r.run("path-get-unknown", fmt.Sprint("ibaddr -G ", lab.Host(99).GUID()))
	r.run("path-cut", fmt.Sprintf("saquery PR --sgid %v", local.GID()))
	r.run("path-get", fmt.Sprint("ibaddr -G ", peer.GUID()))

	service := mad.ServiceRecord{ID: 0x1234, GID: local.GID(), PKey: mad.DefaultPKey, Lease: mad.LeaseForever, Name: "lab.example"}
	for i := range service.Data[:shimLimit-mad.HeaderSize-(mad.ServiceRecordSize-len(service.Data))] {
		service.Data[i] = byte(i)
	}
	must(client.Do(patient(t), mad.NewRequest(mad.Set, mad.AttrServiceRecord, 1<<37-1, service.Append(nil))))(t)
	r.run("service", "saquery SR")

	r.osmtest("osmtest-service", "s", mad.AttrServiceRecord, 1)
	r.osmtest("osmtest-multicast", "m", mad.AttrMCMemberRecord, 7)
	l.Run(local, "osmtest", "-f", "c") // the inventory that the next flow checks
	r.take()
	r.osmtest("osmtest-multipath", "v", mad.AttrMultiPathRecord, 3)

	var agent port.Agent
	reports := make(chan mad.Message, 16)
	agent = must(p.Register(func(in port.Packet) {
		agent.Send(echo(in), in.From, 0)
		reports <- slices.Clone(in.Message)
	}, mad.Report))(t)
	subscribe := mad.InformInfo{LIDBegin: mad.AnyLID, Generic: true, Subscribe: true, Type: mad.AnyType, Trap: mad.TrapAny, RespTime: 18, Producer: mad.AnyProducer}
	request := mad.NewRequest(mad.Set, mad.AttrInformInfo, 0, subscribe.Append(nil))
	response := must(client.Do(patient(t), request))(t)
	request.SetTID(response.TID())
	r.write("inform", "A subscription to all traps made with package mad, and OpenSM's response.", "", []mad.Message{request, response})
	r.run("inform-record", "saquery IIR")
	l.Unlink(peer)
	notices := []mad.Message{<-reports, <-reports}
	l.Relink(peer)
	notices = append(notices, <-reports, <-reports)
	r.write("notices", fmt.Sprintf("OpenSM's Reports as port %v leaves and returns.", peer.GID()), "", notices)
}
