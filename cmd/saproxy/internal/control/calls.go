package control

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy"
)

// The daemon's calls.
var (
	StatusCall  = Call[None, Status]{Name: "status", Public: true}
	CacheCall   = Call[Cache, Entry]{Name: "cache"}
	FlushCall   = Call[Selection, Flushed]{Name: "flush"}
	PreloadCall = Call[Preload, Preloaded]{Name: "preload"}
	ReloadCall  = Call[None, Reloaded]{Name: "reload"}
	WatchCall   = Call[Ports, Notice]{Name: "watch"}
	AskCall     = Call[Ask, Answer]{Name: "ask"}
	// AliveCall lasts as long as the daemon does. It is for an exec of the first release, which may outlast an upgrade.
	AliveCall = Call[None, None]{Name: "alive", Public: true}
	// YieldReportsCall leaves the Report method to another program while it lasts.
	YieldReportsCall = Call[Ports, None]{Name: "yield-reports"}
)

// Status is the state of the daemon.
type Status struct {
	Version      string       `json:"version"`
	PID          int          `json:"pid"`
	Started      time.Time    `json:"started"`
	Config       string       `json:"config"`        // the file, if there is one
	ConfigDigest string       `json:"config_digest"` // of the configuration in force
	LogDropped   uint64       `json:"log_dropped"`   // lines that the log's reader was too slow for
	Degraded     []string     `json:"degraded"`
	Ports        []PortStatus `json:"ports"`
}

// Unavailable is the State of a port that the daemon should serve, and cannot open.
const Unavailable = "unavailable"

// PortStatus is the state of one port.
type PortStatus struct {
	proxy.Status
	WaysIn []string `json:"ways_in"` // how clients reach it
}

// Ports selects the port with this name, or every port if it is empty.
type Ports struct {
	Port string `json:"port,omitempty"`
}

// Includes reports whether p selects the port with this name. A device's name selects its ports.
func (p Ports) Includes(name string) bool {
	return p.Port == "" || name == p.Port || strings.HasPrefix(name, p.Port+":")
}

// Entry is a cached answer, or a table of the replica.
type Entry struct {
	Port string `json:"port"`
	proxy.Entry
	Name string `json:"name,omitempty"` // of the destination; the command fills it in
}

// Destination returns the port that e is about: its GID, its LID or both. A table has neither.
func (e Entry) Destination() (gid mad.GID, lid mad.LID) {
	if e.Query != nil {
		gid, lid = e.Query.DGID, e.Query.DLID
	}
	if e.Path != nil {
		gid, lid = cmp.Or(gid, e.Path.DGID), cmp.Or(lid, e.Path.DLID)
	}
	return gid, lid
}

// Selection is what is held about the fabric's ports with these GIDs and LIDs, or with none, all that is held.
type Selection struct {
	Ports
	GIDs []mad.GID `json:"gids,omitzero"`
	LIDs []mad.LID `json:"lids,omitzero"`
}

// IsAll reports whether s names none of the fabric's ports.
func (s Selection) IsAll() bool { return len(s.GIDs)+len(s.LIDs) == 0 }

// Peers returns the fabric's ports that s names.
func (s Selection) Peers() proxy.Selection { return proxy.Selection{GIDs: s.GIDs, LIDs: s.LIDs} }

// Covers reports whether e is on a chosen port, and about a chosen peer.
func (s Selection) Covers(e Entry) bool {
	gid, lid := e.Destination()
	return s.Includes(e.Port) && (s.IsAll() || slices.Contains(s.GIDs, gid) || slices.Contains(s.LIDs, lid))
}

// Cache lists entries and tables. With Rows or for some peers, it lists the tables row by row.
type Cache struct {
	Selection
	Rows bool `json:"rows,omitempty"`
}

// Flushed is what one port dropped.
type Flushed struct {
	Port    string `json:"port"`
	Dropped int    `json:"dropped"`
}

// Preload fetches the tables with these names, or with none, all of them.
type Preload struct {
	Ports
	Only     []string `json:"only,omitempty"`
	PKey     mad.PKey `json:"pkey,omitzero"`
	IfNeeded bool     `json:"if_needed,omitempty"`
	Job      *Job     `json:"job,omitempty"`
}

// Job is the job on all of whose nodes a preload runs at the same moment.
type Job struct {
	Nodes   int           `json:"nodes"`
	MaxWait time.Duration `json:"max_wait"` // for this node's turn
}

// Check reports whether the tables and the job can exist.
func (p Preload) Check() error {
	const maxNodes = 1 << 20
	if p.Job != nil && (p.Job.Nodes < 1 || p.Job.Nodes > maxNodes) {
		return Errorf(Invalid, "a job cannot have %d nodes", p.Job.Nodes)
	}
	for _, name := range p.Only {
		if !slices.Contains(proxy.Tables(), name) {
			return Errorf(Invalid, "there is no table %q: use one of %s", name, strings.Join(proxy.Tables(), ", "))
		}
	}
	return nil
}

// Preloaded is the progress of one port.
type Preloaded struct {
	Port string `json:"port"`
	proxy.Preloaded
}

// Reloaded is the result of a reload.
type Reloaded struct {
	Config  string   `json:"config"`
	Rules   int      `json:"rules"`
	Restart []string `json:"restart"` // keys whose new values wait for a restart
}

// Notice is a notice as it reached a port.
type Notice struct {
	Time   time.Time  `json:"time"`
	Port   string     `json:"port"`
	Notice mad.Notice `json:"notice"`
	// Problem, if set, says in place of a notice why this port will send none.
	Problem string `json:"problem,omitempty"`
}

// Ask is a request to the SA, by way of the engine of a port: by default the first active one.
type Ask struct {
	Port    string         `json:"port,omitempty"`
	Source  proxy.Source   `json:"source"`
	As      *policy.Client `json:"as,omitempty"` // instead of the client api, and of a Source
	Request mad.Message    `json:"request"`
}

// Answer is the response to an Ask.
type Answer struct {
	Port     string      `json:"port"`
	Response mad.Message `json:"response"`
}

// Status returns the state of the daemon.
func (c Client) Status(ctx context.Context) (Status, error) {
	ctx, cancel := Promptly(ctx)
	defer cancel()
	return StatusCall.Do(ctx, c, None{})
}

// StatusOf returns the status with the selected ports alone. It is an error to name one that
// the daemon lacks.
func (c Client) StatusOf(ctx context.Context, selected Ports) (Status, error) {
	s, err := c.Status(ctx)
	if err != nil {
		return s, err
	}
	var names []string
	for _, p := range s.Ports {
		names = append(names, p.Name)
	}
	s.Ports = slices.DeleteFunc(s.Ports, func(p PortStatus) bool { return !selected.Includes(p.Name) })
	if len(s.Ports) == 0 && selected.Port != "" {
		return s, NoSuchPort(selected.Port, names)
	}
	return s, nil
}

// NoSuchPort is the error for a name that is not among those of the daemon's ports.
func NoSuchPort(name string, names []string) error {
	return Errorf(Invalid, "the daemon has no port %q; it has %s", name, cmp.Or(strings.Join(names, ", "), "none"))
}

// Ask is Engine.AskFrom in the daemon. Its errors match those of packages sa and proxy.
func (c Client) Ask(ctx context.Context, port string, source proxy.Source, req mad.Message) (mad.Message, error) {
	return c.ask(ctx, Ask{Port: port, Source: source, Request: req})
}

// AskAs is Engine.Ask in the daemon: the rules and the counts take it for client's query.
func (c Client) AskAs(ctx context.Context, port string, client policy.Client, req mad.Message) (mad.Message, error) {
	return c.ask(ctx, Ask{Port: port, As: &client, Request: req})
}

func (c Client) ask(ctx context.Context, req Ask) (mad.Message, error) {
	a, err := AskCall.Do(ctx, c, req)
	if err == nil {
		err = a.Response.Check()
	}
	return a.Response, err
}

// YieldReports returns once the daemon has given up the Report method of a port, or of
// every port. It takes it back when ctx or this process ends. The channel is closed as soon as
// the daemon ends or dies, or ctx ends.
func (c Client) YieldReports(ctx context.Context, port string) (gone <-chan struct{}, err error) {
	return hold(YieldReportsCall.Open(ctx, c, Ports{port}))
}

func hold(s *Stream[None], err error) (<-chan struct{}, error) {
	if err != nil {
		return nil, err
	}
	gone := make(chan struct{})
	go func() {
		s.Next()
		s.Close()
		close(gone)
	}()
	return gone, nil
}
