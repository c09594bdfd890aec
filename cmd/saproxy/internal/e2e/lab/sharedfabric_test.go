package lab_test

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/lab"
	"github.com/saproxy/saproxy/mad"
)

// drawnFabric is a random fabric under OpenSM, with all that a path's kind depends on.
// The SM and the master hang on leaf 0, whose links and routes are left alone.
type drawnFabric struct {
	*lab.Lab
	t      *testing.T
	random *rand.Rand
	tree   lab.Tree
	engine string
	cfg    lab.SMConfig
	sm     *lab.SM

	limited []lab.Host // members of the default partition
	gone    []lab.Host
	cut     map[[2]int]bool // by leaf and spine
	aliases int
}

const (
	sharingHost lab.Host = 1 // the master's
	firstNode   lab.Host = 2

	firstAlias = mad.GUID(0x0002c90400000000)
	maxAliases = 2

	// The TCP ports that the drawn policies have rules for.
	storagePort, messagingPort = 4420, 988
)

// The partitions beside the default one.
var tenants = []mad.PKey{0x8010, 0x8020}

// drawFabric starts a fabric. Successive seeds take the routing engines in turn.
func drawFabric(t *testing.T, seed uint64) *drawnFabric {
	r := rand.New(rand.NewPCG(seed, 4))
	f := &drawnFabric{t: t, random: r, engine: []string{"file", "minhop", "updn", "ftree"}[seed%4], cut: map[[2]int]bool{}}
	f.tree = lab.Tree{HostsPerLeaf: 3 + r.IntN(3), Spines: 2 + r.IntN(3)}
	f.tree.Hosts = f.tree.HostsPerLeaf * (4 + r.IntN(3))
	usual := oneOf[lab.Link](r, "4xQDR", "4xEDR", "4xHDR")
	odd := []lab.Link{"1xSDR", "4xDDR", "4xFDR", "1xEDR", "2xEDR", "8xEDR", "12xEDR", "1xHDR", "2xHDR", "8xHDR", "12xHDR"}
	hostLinks, uplinks := make([]lab.Link, f.tree.Hosts), make([]lab.Link, f.tree.Leaves()*f.tree.Spines)
	for _, links := range [][]lab.Link{hostLinks, uplinks} {
		for i := range links {
			links[i] = oneOf(r, usual, usual, usual, oneOf(r, odd...))
		}
	}
	// A path of 50 Gb/s is slower to an 8x port, which knows no such rate, than to its 4x neighbours.
	for i, link := range map[lab.Link][]lab.Link{"4xEDR": {"2xEDR", "8xEDR"}, "4xHDR": {"1xHDR", "8xHDR"}}[usual] {
		hostLinks[f.tree.Hosts-1-i] = link
	}
	f.tree.HostLink = func(h lab.Host) lab.Link { return hostLinks[h] }
	f.tree.Uplink = func(leaf, spine int) lab.Link { return uplinks[leaf*f.tree.Spines+spine] }
	f.tree.Tavors = f.some(2)
	f.Lab = lab.NewTree(t, f.tree)

	f.cfg = lab.SMConfig{LMC: oneOf(r, 0, 0, 1, 2), Partitions: f.drawPartitions(), OddPorts: true, Options: []string{
		"routing_engine " + f.engine, "lfts_file " + filepath.Join(f.Dir, "routes"), "enable_quirks TRUE",
	}}
	if f.engine == "ftree" {
		f.cfg.LMC = 0 // or it falls back to minhop
	}
	if f.engine == "updn" {
		const firstSpine = 0x200000 // ibsim numbers the switches from here
		var roots strings.Builder
		for spine := range f.tree.Spines {
			fmt.Fprintf(&roots, "%#x\n", firstSpine+f.tree.Leaves()+spine)
		}
		f.cfg.Options = append(f.cfg.Options, "root_guid_file "+f.WriteFile("roots", roots.String()))
	}
	if r.IntN(4) > 0 {
		f.cfg.QoSPolicy = f.drawPolicy()
	}
	f.sm = f.StartSM(f.cfg)
	if f.engine == "file" { // which it has not found yet
		f.editRoutes()
		f.sm.Sweep()
	}
	return f
}

// some returns n different hosts that run neither the SM nor the master.
func (f *drawnFabric) some(n int) (hosts []lab.Host) {
	for _, i := range f.random.Perm(f.tree.Hosts - int(firstNode))[:n] {
		hosts = append(hosts, firstNode+lab.Host(i))
	}
	return hosts
}

func joinHosts(hosts []lab.Host, text func(lab.Host) string) string {
	var texts []string
	for _, h := range hosts {
		texts = append(texts, text(h))
	}
	return strings.Join(texts, ", ")
}

func guidText(h lab.Host) string { return h.GUID().String() }

func (f *drawnFabric) drawPartitions() string {
	f.limited = f.some(f.random.IntN(3))
	text := "Default=0x7fff, ipoib : ALL=limited, SELF=full"
	for h := sharingHost; int(h) < f.tree.Hosts; h++ {
		if !slices.Contains(f.limited, h) {
			text += fmt.Sprintf(", %v=full", h.GUID())
		}
	}
	text += ";\n"
	for i, pkey := range tenants {
		members := joinHosts(f.some(f.tree.Hosts/2), func(h lab.Host) string { return guidText(h) + oneOf(f.random, "=full", "=full", "=limited") })
		text += fmt.Sprintf("tenant%d=%v, sl=%d : %s;\n", i, pkey.Partition(), 1+f.random.IntN(3), members)
	}
	return text
}

func (f *drawnFabric) drawPolicy() string {
	r := f.random
	var b strings.Builder
	block := func(kind string, lines ...string) {
		fmt.Fprintf(&b, "%s\n%s\nend-%[1]s\n", kind, strings.Join(slices.DeleteFunc(lines, func(l string) bool { return l == "" }), "\n"))
	}
	groups := []string{"byguid", "byname", "bypkey"}
	b.WriteString("port-groups\n")
	block("port-group", "name: byguid", "port-guid: "+joinHosts(f.some(4), guidText))
	block("port-group", "name: byname", "port-name: "+joinHosts(f.some(3), func(h lab.Host) string { return h.String() + "/P1" }))
	block("port-group", "name: bypkey", oneOf(r, "pkey: 0x10", "partition: tenant1", "node-type: SELF"))
	b.WriteString("end-port-groups\nqos-levels\n")
	block("qos-level", "name: DEFAULT", fmt.Sprint("sl: ", r.IntN(2)))
	const levels = 4
	for i := range levels {
		block("qos-level", fmt.Sprint("name: level", i), fmt.Sprint("sl: ", 2+r.IntN(6)), oneOf(r, "", "", "rate-limit: 3", "mtu-limit: 2", "packet-life: 10"))
	}
	b.WriteString("end-qos-levels\nqos-match-rules\n")
	for i := range levels {
		source, destination := "source: "+oneOf(r, groups...), "destination: "+oneOf(r, groups...)
		block("qos-match-rule", oneOf(r, source, destination, source+"\n"+destination),
			oneOf(r, "", fmt.Sprint("service-id: ", mad.TCPService(storagePort)), fmt.Sprint("pkey: ", oneOf(r, tenants...).Partition())),
			fmt.Sprint("qos-level-name: level", i))
	}
	b.WriteString("end-qos-match-rules\n")
	block("qos-ulps", fmt.Sprintf("any, service-id %v : %d", mad.TCPService(messagingPort), r.IntN(8)),
		fmt.Sprintf("any, target-port-guid %v : %d", f.some(1)[0].GUID(), r.IntN(8)))
	return b.String()
}

// change makes a random change that spares the hosts in use, waits for the sweep, and describes it.
func (f *drawnFabric) change(inUse []lab.Host) string {
	changes := []func() string{f.toggleUplink, f.toggleUplink, func() string { return f.toggleHost(inUse) }, f.addAlias, func() string {
		f.cfg.Partitions = f.drawPartitions()
		return "the partitions were edited"
	}}
	if f.cfg.QoSPolicy != "" {
		changes = append(changes, func() string {
			f.cfg.QoSPolicy = f.drawPolicy()
			return "the policy was edited"
		})
	}
	if f.engine == "file" { // whose routes know nothing of cut links
		changes[0], changes[1] = f.editRoutes, f.editRoutes
	}
	before := f.cfg
	what := oneOf(f.random, changes...)()
	if f.cfg.Partitions != before.Partitions || f.cfg.QoSPolicy != before.QoSPolicy {
		f.sm.Reconfigure(f.cfg)
	} else {
		f.sm.Sweep()
	}
	return what
}

// toggleUplink cuts a link between switches or mends it. Each leaf keeps one.
func (f *drawnFabric) toggleUplink() string {
	leaf := 1 + f.random.IntN(f.tree.Leaves()-1)
	spine := (leaf + 1 + f.random.IntN(f.tree.Spines-1)) % f.tree.Spines
	command := "Unlink "
	if f.cut[[2]int{leaf, spine}] = !f.cut[[2]int{leaf, spine}]; !f.cut[[2]int{leaf, spine}] {
		command = "ReLink "
	}
	f.Console("%s", command+f.tree.UplinkPort(leaf, spine))
	return command + f.tree.UplinkPort(leaf, spine)
}

func (f *drawnFabric) toggleHost(inUse []lab.Host) string {
	if len(f.gone) > 0 {
		h := f.gone[0]
		f.gone = nil
		f.Relink(h)
		return h.String() + " returned"
	}
	f.gone = slices.DeleteFunc(f.some(len(inUse)+1), func(h lab.Host) bool { return slices.Contains(inUse, h) })[:1]
	f.Unlink(f.gone[0])
	return f.gone[0].String() + " left"
}

func (f *drawnFabric) addAlias() string {
	h := f.some(1)[0]
	if f.aliases == maxAliases || slices.Contains(f.gone, h) {
		return "the SM swept"
	}
	f.aliases++
	record := mad.GUIDInfoRecord{LID: f.Info(h).LID}.Append(nil)
	binary.BigEndian.PutUint64(record[8+8*f.aliases:], uint64(firstAlias)+uint64(f.aliases))
	p := f.Port(h)
	defer p.Close()
	const firstGUID mad.Mask = 1 << 4
	ask(f.t, newClient(f.t, p), mad.NewRequest(mad.Set, mad.AttrGUIDInfoRecord, mad.RecordLID|mad.RecordBlock|firstGUID<<f.aliases, record))
	return h.String() + " got an alias"
}

// editRoutes writes routes by random spines for the engine "file", with a few holes that go one way.
func (f *drawnFabric) editRoutes() string {
	p := f.Port(sharingHost)
	defer p.Close()
	nodes := map[string]mad.NodeRecord{}
	for record := range must(newClient(f.t, p).Do(patient(f.t), mad.NewRequest(mad.GetTable, mad.AttrNodeRecord, 0, nil)))(f.t).Records() {
		node := must(mad.ParseNodeRecord(record))(f.t)
		nodes[node.Description] = node
	}
	tree, routes := f.tree, map[string]string{}
	// route leads the LIDs of a node, which hangs on a port of a leaf, from every switch to it.
	route := func(name string, lids, leaf, port int) {
		for i := 0; i < lids && nodes[name].LID != 0; i++ {
			line := func(port int) string { return fmt.Sprintf("%#04x %03d\n", int(nodes[name].LID)+i, port) }
			for from := range tree.Leaves() {
				if from == leaf {
					routes[fmt.Sprint("leaf", from)] += line(port)
				} else if from == 0 || leaf == 0 || port == 0 || f.random.IntN(12) > 0 {
					routes[fmt.Sprint("leaf", from)] += line(tree.HostsPerLeaf + 1 + f.random.IntN(tree.Spines))
				}
			}
			for spine := range tree.Spines {
				routes[fmt.Sprint("spine", spine)] += line(leaf + 1)
			}
		}
	}
	for h := range tree.Hosts {
		route(lab.Host(h).String(), 1<<f.cfg.LMC, h/tree.HostsPerLeaf, h%tree.HostsPerLeaf+1)
	}
	for leaf := range tree.Leaves() {
		route(fmt.Sprint("leaf", leaf), 1, leaf, 0)
	}
	for spine := range tree.Spines {
		name := fmt.Sprint("spine", spine)
		routes[name] += fmt.Sprintf("%#04x 000\n", int(nodes[name].LID))
		routes["leaf0"] += fmt.Sprintf("%#04x %03d\n", int(nodes[name].LID), tree.HostsPerLeaf+1+spine)
	}
	var file strings.Builder
	for name, lines := range routes {
		fmt.Fprintf(&file, "Unicast lids of switch guid %v %s\n%s", nodes[name].NodeGUID, name, lines)
	}
	f.WriteFile("routes", file.String())
	return "the routes were edited"
}

func (f *drawnFabric) String() string {
	return fmt.Sprintf("%d hosts, %d spines, %s, LMC %d, QoS %v", f.tree.Hosts, f.tree.Spines, f.engine, f.cfg.LMC, f.cfg.QoSPolicy != "")
}
