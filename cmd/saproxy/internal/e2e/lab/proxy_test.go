package lab_test

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"testing"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/lab"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/sa"
)

// bench is an engine on the local host, and two clients there: one asks it, one the SA.
type bench struct {
	*proxy.Engine
	port            port.Port // the clients'
	proxied, direct *sa.Client
}

func newBench(t testing.TB, l *lab.Lab, cfg proxy.Config, filter func([]byte, bool) bool) *bench {
	t.Helper()
	if _, ok := t.(*testing.T); ok {
		cfg.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
	}
	b := &bench{Engine: must(proxy.New(l.FilteredPort(local, filter), cfg))(t), port: l.Port(local)}
	t.Cleanup(func() { b.Close() })
	b.proxied, b.direct = newClient(t, b.port), newClient(t, b.port)
	b.aim(t)
	return b
}

// aim points the clients at where the proxy and the SA are now.
func (b *bench) aim(t testing.TB) {
	t.Helper()
	info := must(b.port.Info())(t)
	b.direct.SetSA(info.SA())
	b.proxied.SetSA(port.Addr{LID: info.LID, QP: port.GSIQP})
}

// answer is all that a client can see of a response.
type answer struct {
	method mad.Method
	attr   mad.Attr
	status mad.Status
	mask   mad.Mask
	stride int
	cut    bool
	data   string
}

func answerOf(m mad.Message, err error) (answer, error) {
	cut := errors.Is(err, sa.ErrCut)
	if err != nil && !cut {
		return answer{}, err
	}
	if m.Status() != mad.StatusOK {
		m = m[:min(len(m), shimLimit)] // OpenSM echoes more of the request than it received
	}
	return answer{m.Method(), m.Attr(), m.Status(), m.Mask(), m.Stride(), cut, string(m.Data())}, nil
}

func (a answer) hasPath() bool {
	return a.attr == mad.AttrPathRecord && a.status == mad.StatusOK && len(a.data) >= mad.PathRecordSize
}

func (a answer) String() string {
	s := fmt.Sprintf("%v(%v) %v, mask %v, stride %d, cut %v, %d bytes", a.method, a.attr, a.status, a.mask, a.stride, a.cut, len(a.data))
	for row := range slices.Chunk(bytes.TrimRight([]byte(a.data), "\x00"), mad.PathRecordSize) {
		s += fmt.Sprintf("\n\t%x", row)
	}
	return s
}

func ask(t testing.TB, c *sa.Client, request mad.Message) answer {
	t.Helper()
	a, err := answerOf(c.Do(t.Context(), request))
	if err != nil {
		t.Fatalf("%x: %v", bytes.TrimRight(request, "\x00"), err)
	}
	return a
}

// What the kernel's clients put in the component mask, besides the two GIDs.
const (
	ipoibMask  = mad.PathNumbPath | mad.PathPKey
	rdmaCMMask = mad.PathServiceID | mad.PathReversible | mad.PathNumbPath | mad.PathPKey | mad.PathQoSClass
)

// rdmaCM returns rdma_cm's query for a TCP port of a host.
func rdmaCM(to lab.Host, tcpPort uint16) mad.Message {
	return pathQuery(mad.Get, to, rdmaCMMask,
		mad.PathRecord{ServiceID: mad.TCPService(tcpPort), Reversible: true, NumbPath: 1, PKey: mad.DefaultPKey})
}

// ipoib returns IPoIB's query for a host in a partition, less the TClass: with it, the
// proxy would take the query for IPoIB's own, and never answer it from the cache.
func ipoib(to lab.Host, pkey mad.PKey) mad.Message {
	return pathQuery(mad.Get, to, ipoibMask, mad.PathRecord{NumbPath: 1, PKey: pkey})
}
