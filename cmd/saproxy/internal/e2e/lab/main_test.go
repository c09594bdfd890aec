package lab_test

import (
	"context"
	"flag"
	"runtime"
	"strconv"
	"testing"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/lab"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/sa"
)

func TestMain(m *testing.M) {
	defer lab.RemoveBinary()
	// These tests mostly wait, so more can run at once than a small machine has cores. -parallel still overrides it.
	flag.Set("test.parallel", strconv.Itoa(max(4, runtime.GOMAXPROCS(0))))
	m.Run()
}

// The hosts' usual parts.
const (
	smHost lab.Host = iota
	local           // where the proxy and its clients run
	peer
	spare
)

// shimLimit is how much of a MAD a C program receives under ibsim. In place of the rest, it
// finds whatever was in its buffer.
const shimLimit = 224

var saMethods = []mad.Method{mad.Get, mad.Set, mad.GetTable, mad.GetTraceTable, mad.GetMulti, mad.Delete}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func must[T any](v T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		check(t, err)
		return v
	}
}

// patient returns a context that ends when a test has waited long enough.
func patient(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), lab.Patience)
	t.Cleanup(cancel)
	return ctx
}

// newClient returns a client of the SA that p names.
func newClient(t testing.TB, p port.Port) *sa.Client {
	t.Helper()
	c := must(sa.New(p, sa.DefaultConfig()))(t)
	t.Cleanup(func() { c.Close() })
	return c
}

// pathQuery asks for the path from the local host to another.
func pathQuery(method mad.Method, to lab.Host, mask mad.Mask, p mad.PathRecord) mad.Message {
	p.SGID, p.DGID = local.GID(), to.GID()
	return mad.NewRequest(method, mad.AttrPathRecord, mask|mad.PathSGID|mad.PathDGID, p.Append(nil))
}

func getPath(to lab.Host) mad.Message { return pathQuery(mad.Get, to, 0, mad.PathRecord{}) }

// onlyPath returns the one path in a response.
func onlyPath(t testing.TB, m mad.Message) mad.PathRecord {
	t.Helper()
	for record := range m.Records() {
		return must(mad.ParsePathRecord(record))(t)
	}
	t.Fatalf("no path, and status %v", m.Status())
	return mad.PathRecord{}
}

// setSMLID points a port's MasterSMLID at lid.
func setSMLID(t testing.TB, p port.Port, lid mad.LID) {
	t.Helper()
	sma := p.(port.SMA)
	info := must(sma.PortInfo(patient(t), 0, nil))(t)
	info[18], info[19] = byte(lid>>8), byte(lid)
	info[32] &= 0xf0                      // no change of PortState
	info[29], info[35] = 0, info[35]&0xf0 // nor of the enabled widths and speeds
	must(sma.PortInfo(patient(t), 0, &info))(t)
}
