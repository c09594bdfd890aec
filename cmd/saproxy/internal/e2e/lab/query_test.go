package lab_test

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/e2e/lab"
	"github.com/saproxy/saproxy/mad"
)

// saqueryValues returns the values of the named fields in the order that saquery prints
// them, with numbers in decimal.
func saqueryValues(t *testing.T, l *lab.Lab, names string, args ...string) (values []string) {
	t.Helper()
	out, status := l.Run(spare, "saquery", args...)
	for _, m := range regexp.MustCompile(`(?m)^\s*(?:`+names+`)\.+(.*)$`).FindAllStringSubmatch(out, -1) {
		if n, err := strconv.ParseUint(m[1], 0, 64); err == nil {
			m[1] = fmt.Sprint(n)
		}
		values = append(values, m[1])
	}
	if status != 0 || len(values) == 0 {
		t.Fatalf("saquery %q: status %d: %s", args, status, out)
	}
	return values
}

// queryValues runs saproxy query, and returns the same of its records.
func queryValues[T any](t *testing.T, run func(...string) (string, int), fields func(T) string, args ...string) (values []string) {
	t.Helper()
	out, status := run(append(append([]string{"query"}, args...), "--json")...)
	var result struct{ Records []T }
	if err := json.Unmarshal([]byte(out), &result); err != nil || status != 0 {
		t.Fatalf("query %q: status %d: %s", args, status, out)
	}
	for _, r := range result.Records {
		values = append(values, strings.Fields(fields(r))...)
	}
	return values
}

func TestQueryAgreesWithSaquery(t *testing.T) {
	t.Parallel()
	l := lab.New(t, 8)
	l.StartSM(lab.SMConfig{CutTables: true, QoSPolicy: "qos-ulps\ndefault : 0\nany, service-id 0x1234 : 5\nend-qos-ulps\n"})
	daemon := l.StartDaemon(local, "")
	direct := func(args ...string) (string, int) {
		return l.Saproxy(append(args, "--direct", "--port", "ibsim:"+local.String())...)
	}
	lid := fmt.Sprint(l.Info(peer).LID)
	service := mad.ServiceRecord{ID: 0x77, GID: peer.GID(), PKey: mad.DefaultPKey, Lease: mad.LeaseForever, Name: "storage"}
	const serviceMask = mad.ServiceServiceID | mad.ServiceGID | mad.ServicePKey | mad.ServiceLease | mad.ServiceName
	must(newClient(t, l.Port(peer)).Do(patient(t), mad.NewRequest(mad.Set, mad.AttrServiceRecord, serviceMask, service.Append(nil))))(t)

	const pathNames = "dgid|sgid|dlid|slid|pkey|sl|mtu|rate|pkt_life"
	ends := []string{"PR", "--sgid", local.GID().String(), "--dgid", peer.GID().String()}
	plain, qos := saqueryValues(t, l, pathNames, ends...), saqueryValues(t, l, pathNames, append(ends, "--service_id", "0x1234")...)
	if cmp.Equal(plain, qos) {
		t.Fatalf("the ServiceID does not change the path %q", plain)
	}
	path := func(p mad.PathRecord) string {
		return fmt.Sprintf("%v %v %d %d %d %d %d %d %d", p.DGID, p.SGID, p.DLID, p.SLID, p.PKey, p.SL,
			uint8(p.MTUSelector)<<6|uint8(p.MTU), uint8(p.RateSelector)<<6|uint8(p.Rate), uint8(p.LifeSelector)<<6|p.Life)
	}
	nodes := saqueryValues(t, l, "lid|node_guid|port_guid|port_num|NodeDescription", "NR", lid)
	node := func(n mad.NodeRecord) string {
		return fmt.Sprintf("%d %d %d %d %s", n.LID, n.NodeGUID, n.PortGUID, n.Port, n.Description)
	}
	services := saqueryValues(t, l, "ServiceID|ServiceGID|ServiceP_Key|ServiceName", "SR")
	serviceFields := func(s mad.ServiceRecord) string { return fmt.Sprintf("%d %v %d %s", s.ID, s.GID, s.PKey, s.Name) }

	for way, run := range map[string]func(...string) (string, int){"daemon": daemon.Command, "direct": direct} {
		same := func(what string, want, got []string) {
			if !cmp.Equal(want, got) {
				t.Errorf("%s, %s: got %q, and saquery %q", way, what, got, want)
			}
		}
		for _, target := range []string{peer.GID().String(), lid, (peer.GUID() - 1).String(), peer.GUID().String(), peer.String()} {
			same("path to "+target, plain, queryValues(t, run, path, "path", target))
			same("node "+target, nodes, queryValues(t, run, node, "node", target))
			same("services of "+target, services, queryValues(t, run, serviceFields, "service", target))
		}
		same("path of a service", qos, queryValues(t, run, path, "path", lid, "--service-id", "0x1234", "--all"))
		same("service by name", services, queryValues(t, run, serviceFields, "service", "--service-name", "storage"))

		for _, args := range [][]string{{"query", "path"}, {"query", "node"}, {"query", "node", "absent"}} {
			if out, status := run(args...); status != 1 || !strings.Contains(out, "incomplete") {
				t.Errorf("%s: %q hides that OpenSM cut the table: status %d: %s", way, args, status, out)
			}
		}
	}
}
