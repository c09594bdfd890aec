//go:build compat

package compat

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/lab"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master"
	"github.com/saproxy/saproxy/proxy"
)

// site is an SM's host and a node in the lab, and the page that their operator follows.
type site struct {
	*testing.T
	lab               *lab.Lab
	opensm            *lab.SM
	page              string
	released, current version
	sm, node          *machine
}

// machine runs the manual's commands. It stands in for apt and systemctl, and a directory for /etc/saproxy.
type machine struct {
	*site
	host    lab.Host
	dir     string
	binary  string
	unit    []string // the arguments of its one service
	process *lab.Process
}

func newSite(t *testing.T, released, current version) *site {
	page, err := os.ReadFile(filepath.Join(current.tree, "docs/deployment.md"))
	if err != nil {
		t.Fatal(err)
	}
	s := &site{T: t, lab: lab.New(t, 8), page: string(page), released: released, current: current}
	s.opensm = s.lab.StartSM(lab.SMConfig{QoSPolicy: qosPolicy})
	newMachine := func(host lab.Host, unit ...string) *machine {
		m := &machine{site: s, host: host, dir: filepath.Join(scratch, host.String())} // short enough for a socket
		t.Cleanup(func() { os.RemoveAll(m.dir) })
		if err := os.Mkdir(m.dir, 0o700); err != nil {
			t.Fatal(err)
		}
		m.unit = append(strings.Fields(m.local(strings.Join(unit, " "))), "--port", "ibsim:"+host.String(), "--control", m.socket())
		return m
	}
	s.sm = newMachine(masterHost, "master --key /etc/saproxy/master --opensm-config", s.opensm.ConfigFile())
	s.node = newMachine(nodeHost, "run --config /etc/saproxy/saproxy.toml")
	return s
}

// sample returns the first block of the page after these words.
func (s *site) sample(after string) string {
	s.Helper()
	found := regexp.MustCompile(regexp.QuoteMeta(after) + "(?s:.*?)```\\w+\n((?s:.*?))```").FindStringSubmatch(s.page)
	if found == nil {
		s.Fatalf("the manual has no block after %q", after)
	}
	return found[1]
}

func (s *site) copyToNode(file string) { s.sm.shell("cp " + file + " " + s.node.dir) }

func (m *machine) socket() string { return filepath.Join(m.dir, "control") }

func (m *machine) local(text string) string { return strings.ReplaceAll(text, "/etc/saproxy", m.dir) }

// follow runs the block after these words, line by line.
func (m *machine) follow(after string) (output string) {
	m.Helper()
	for line := range strings.Lines(m.sample(after)) {
		line, _, _ = strings.Cut(strings.TrimSpace(line), "  #")
		switch words := strings.Fields(line); {
		case line == "make dist":
		case strings.HasPrefix(line, "sudo apt install"):
			if m.binary = m.current.binary; strings.Contains(line, "/older/") {
				m.binary = m.released.binary
			}
			if m.process != nil {
				m.restart()
			}
		case words[0] == "systemctl" && words[1] == "disable":
			m.process.Stop()
		case words[0] == "systemctl":
			m.restart()
		case words[0] == "saproxy" && words[1] == "unsteer": // which looks at this computer's real ports
		default:
			output += m.shell(line)
		}
	}
	return output
}

func (m *machine) restart() {
	m.Helper()
	if m.process != nil {
		m.process.Stop()
	}
	m.process = m.lab.WithBinary(m.binary).StartSaproxy(m.unit...)
	m.process.Await("it to be ready", func() bool {
		if m == m.sm {
			return m.fleet().Watching
		}
		_, err := m.try("saproxy status --check")
		return err == nil
	})
}

// try runs a command line, with the flags that docs/lab.md has a reader add.
func (m *machine) try(line string) (string, error) {
	switch {
	case strings.HasPrefix(line, "saproxy fleet"):
		line += " --control " + m.socket()
	case strings.HasPrefix(line, "saproxy doctor"):
		line += " --config /etc/saproxy/saproxy.toml --port ibsim:" + m.host.String()
	}
	cmd := exec.Command("sh", "-c", fmt.Sprintf(`saproxy() { %q "$@"; }; %s`, m.binary, m.local(line)))
	cmd.Env = append(os.Environ(), "IBSIM_SOCKNAME="+m.lab.Socket, control.SocketEnv+"="+m.socket())
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func (m *machine) shell(line string) string {
	m.Helper()
	output, err := m.try(line)
	if err != nil {
		m.Fatalf("%s: %v\n%s", line, err, output)
	}
	return output
}

// fleet returns the master's status, which is zero while it does not answer.
func (s *site) fleet() (status master.Status) {
	output, _ := s.sm.try("saproxy fleet status --json")
	json.Unmarshal([]byte(output), &status)
	return status
}

func (s *site) port() proxy.Status {
	var status control.Status
	if output := s.node.shell("saproxy status --json"); json.Unmarshal([]byte(output), &status) != nil || len(status.Ports) != 1 {
		s.Fatalf("the node's status: %s", output)
	}
	return status.Ports[0].Status
}

// await has the node look a path up until done reports true. Each lookup must succeed.
func (s *site) await(what string, done func() bool) {
	s.Helper()
	s.lab.Await(what, func() bool {
		s.node.shell("saproxy query path --as rdma_cm --gid " + peerHost.GID().String())
		return done()
	})
}

// awaitCaching waits for a further hit under a voucher, and for the master to list the node as it is now.
func (s *site) awaitCaching(when string) {
	s.Helper()
	hits, version := s.port().Hits, strings.Fields(s.node.shell("saproxy version"))[1]
	s.await("a hit under the master "+when, func() bool {
		p, nodes := s.port(), s.fleet().Nodes
		return p.Hits > hits && p.Master.Vouched && len(p.Degraded) == 0 && len(nodes) == 1 && nodes[0].Version == version
	})
}

func TestTheManualsRolloutRotationAndWayBack(t *testing.T) {
	eachReleaseWithMaster(t, func(t *testing.T, released, current version) {
		s := newSite(t, released, current)
		s.sm.follow("**1. Build and install.**")
		s.node.follow("**1. Build and install.**")
		s.sm.follow("**2. Start the master**")
		s.copyToNode("/etc/saproxy/master.pub")
		config := strings.NewReplacer(`":9742"`, `"127.0.0.1:0"`, "[master]", fmt.Sprintf("[master]\naddress = %q", masterHost.GID())).Replace(s.sample("**3. Configure"))
		if err := os.WriteFile(s.node.local("/etc/saproxy/saproxy.toml"), []byte(s.node.local(config)), 0o600); err != nil {
			t.Fatal(err)
		}
		if output := s.node.follow("**4. Start a few nodes**"); !strings.Contains(output, "in shadow mode") {
			t.Errorf("the rollout does not start in shadow mode:\n%s", output)
		}
		s.await("the master to count what would have hit", func() bool {
			nodes := s.fleet().Nodes
			return len(nodes) == 1 && nodes[0].Shadow != nil && nodes[0].Shadow.WouldHit > 0
		})
		if hits := s.port().Hits; hits != 0 {
			t.Errorf("%d hits in shadow mode", hits)
		}
		s.node.follow("**6. Switch the cache on**")
		s.awaitCaching("after the rollout")

		s.sm.follow("**1. Make the next key**")
		s.copyToNode("/etc/saproxy/next.pub")
		s.node.follow("**2. Add it on each node**")
		s.await("both keys in the fleet's status", func() bool { return strings.Count(s.sm.shell("saproxy fleet status"), " (1)") == 2 })
		s.sm.follow("**3. Switch each master.**")
		s.awaitCaching("with the next key")
		s.node.follow("**4. Drop the old key")
		s.await("the old key to go", func() bool { f := s.fleet(); return fmt.Sprint(f.Nodes[0].Keys) == "["+f.Key+"]" })
		s.awaitCaching("without the old key")

		s.node.follow("before going back")
		s.awaitCaching("on the older release")
		s.sm.binary = released.binary
		s.sm.restart()
		s.awaitCaching("of the older release")
		s.sm.follow("## Upgrading")
		s.awaitCaching("that was upgraded")
		s.node.follow("## Upgrading")
		s.awaitCaching("after the upgrade")

		s.node.follow("## Rolling back")
		s.node.shell("saproxy query path --direct --port ibsim:" + nodeHost.String() + " --gid " + peerHost.GID().String())
	})
}

func TestAReleasedNodeKeepsItsRulesWhenTheyNameHosts(t *testing.T) {
	eachReleaseWithMaster(t, func(t *testing.T, released, current version) {
		m := newMix(t, released, current)
		m.setRules(denyAll)
		m.lab.WriteFile("rules.toml", "[[rule]]\nmatch.host = '*'\nttl = '1h'\n")
		if output, status := m.master.Fleet("reload", "--dry-run"); status != 1 || !strings.Contains(output, "1 node cannot read match.host") {
			t.Errorf("the dry run ends with %d:\n%s", status, output)
		}
		m.master.Fleet("reload")
		m.await("the node to fail to read them", func() bool { return strings.Contains(fmt.Sprint(m.status().Degraded), "rule.match.host") })
		if output := m.query(peerHost); !strings.Contains(output, "denied") {
			t.Errorf("the former rule is gone: %s", output)
		}
		if output, _ := m.master.Fleet("status"); !strings.Contains(output, "keeps its former rules, as its release cannot read match.host") {
			t.Errorf("fleet status does not say why:\n%s", output)
		}
	})
}
