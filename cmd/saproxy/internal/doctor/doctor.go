// Package doctor checks whether this host is fit for saproxy, and says how to fix what is
// not. It changes nothing: it reads files, and sends a few Gets from each active port.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/host"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/ports"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/steer"
)

// Result is how a check came out.
type Result string

// The results. Warn is for what limits saproxy, and Fail for what keeps it from working.
const (
	OK   Result = "ok"
	Warn Result = "warn"
	Fail Result = "fail"
)

// Finding is the outcome of one check.
type Finding struct {
	Check  string `json:"check"`
	Port   string `json:"port,omitempty"`
	Result Result `json:"result"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"` // set unless the result is OK

	gist string // Detail without what differs between ports that are alike; empty if it has none of that
}

// Report is the outcome of all checks.
type Report struct {
	Healthy  bool      `json:"healthy"` // nothing failed
	Findings []Finding `json:"findings"`
}

type examination struct {
	root    host.Root
	records steer.Dir
	daemon  *control.Status // nil if none answers
	hung    bool            // one holds the control socket, and does not answer
	master  *followed       // nil if the node follows none
}

// Examine checks the host and the named ports, or with no names, all InfiniBand ports.
// With no configFile, the master is that of the daemon's file, or else of the default one.
func Examine(ctx context.Context, client control.Client, names []string, configFile string) Report {
	e := &examination{root: host.Local, records: steer.DefaultDir()}
	asking, cancel := context.WithTimeout(ctx, 5*time.Second)
	status, err := client.Status(asking)
	e.hung = err != nil && errors.Is(asking.Err(), context.DeadlineExceeded)
	cancel()
	if err == nil {
		e.daemon = &status
	}
	daemon := e.checkDaemon(err)

	var findings []Finding
	named := len(names) > 0
	onThisHost := !named || slices.ContainsFunc(names, ports.IsUmad)
	if onThisHost {
		findings = append(findings, e.checkModules())
	}
	if !named {
		names, err = ports.List()
		findings = append(findings, checkDevices(names, err))
	}
	var key []Finding
	e.master, key = e.checkMasterKey(configFile)
	findings = append(findings, key...)
	findings = append(findings, e.checkPorts(ctx, names, named)...)
	if onThisHost {
		findings = append(findings, e.checkNetlink(), e.checkIbacm(), e.checkSM())
	}
	findings = append(findings, daemon)
	return Report{!slices.ContainsFunc(findings, func(f Finding) bool { return f.Result == Fail }), findings}
}

// check is the name of a check, and of the port that it concerns, if any.
type check struct{ name, port string }

func (c check) ok(format string, v ...any) Finding {
	return c.found(OK, fmt.Sprintf(format, v...), "")
}
func (c check) warn(detail, fix string) Finding { return c.found(Warn, detail, fix) }
func (c check) fail(detail, fix string) Finding { return c.found(Fail, detail, fix) }

func (c check) found(result Result, detail, fix string) Finding {
	return Finding{Check: c.name, Port: c.port, Result: result, Detail: detail, Fix: fix}
}

func (f Finding) inShort(format string, v ...any) Finding {
	f.gist = fmt.Sprintf(format, v...)
	return f
}
