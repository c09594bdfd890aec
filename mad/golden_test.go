package mad_test

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/saproxy/saproxy/mad"
)

const recordings = "../testdata/mads"

// recording is a file of testdata/mads.
type recording struct {
	messages []mad.Message
	printed  []string // by the program that asked, each as "field value"
}

func load(t testing.TB, name string) (r recording) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(recordings, name+".hex"))
	if err != nil {
		t.Fatal(err)
	}
	for block := range strings.SplitSeq(string(text), "\n\n") {
		var m mad.Message
		for line := range strings.SplitSeq(block, "\n") {
			if printed, ok := strings.CutPrefix(line, "# > "); ok {
				field, value, _ := strings.Cut(printed, "..")
				r.printed = append(r.printed, field+" "+strings.TrimLeft(value, "."))
			} else if !strings.HasPrefix(line, "#") {
				if m, err = hex.AppendDecode(m, []byte(line)); err != nil {
					t.Fatalf("%s: %v", name, err)
				}
			}
		}
		if len(m) > 0 {
			r.messages = append(r.messages, m)
		}
	}
	return r
}

func loadAll(t testing.TB) map[string]recording {
	t.Helper()
	files, _ := filepath.Glob(filepath.Join(recordings, "*.hex"))
	if len(files) == 0 {
		t.Fatalf("no recordings in %s", recordings)
	}
	all := map[string]recording{}
	for _, file := range files {
		name := strings.TrimSuffix(filepath.Base(file), ".hex")
		all[name] = load(t, name)
	}
	return all
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// asSaquery prints records' fields with saquery's names and formats.
func asSaquery(attr mad.Attr, b []byte) string {
	switch attr {
	case mad.AttrPathRecord:
		p := must(mad.ParsePathRecord(b))
		return fmt.Sprintf("service_id %v|dgid %v|sgid %v|dlid %d|slid %d|tclass 0x%X|pkey 0x%X|qos_class 0x%X|sl 0x%X|mtu 0x%X|rate 0x%X|pkt_life 0x%X|preference 0x%X",
			p.ServiceID, p.DGID, p.SGID, p.DLID, p.SLID, p.TClass, uint16(p.PKey), p.QoSClass, p.SL,
			uint8(p.MTUSelector)<<6|uint8(p.MTU), uint8(p.RateSelector)<<6|uint8(p.Rate), uint8(p.LifeSelector)<<6|p.Life, p.Preference)
	case mad.AttrNodeRecord:
		n := must(mad.ParseNodeRecord(b))
		return fmt.Sprintf("lid %d|base_version 0x%X|class_version 0x%X|num_ports %d|sys_guid %v|node_guid %v|port_guid %v|partition_cap 0x%X|device_id 0x%X|revision 0x%X|port_num %d|vendor_id 0x%X|NodeDescription %s",
			n.LID, n.BaseVersion, n.ClassVersion, n.Ports, n.SystemGUID, n.NodeGUID, n.PortGUID, n.PartitionCap, n.DeviceID, n.Revision, n.Port, n.VendorID, n.Description)
	case mad.AttrServiceRecord:
		s := must(mad.ParseServiceRecord(b))
		return fmt.Sprintf("ServiceID %v|ServiceGID %v|ServiceP_Key 0x%X|ServiceLease 0x%X|ServiceName %s|ServiceData8.16 0x%X|ServiceData64.1 0x%X",
			s.ID, s.GID, uint16(s.PKey), s.Lease, s.Name, s.Data[15], s.Data[48:56])
	case mad.AttrInformInfoRecord:
		r := must(mad.ParseInformInfoRecord(b))
		i := r.Info
		return fmt.Sprintf("SubscriberGID %v|SubscriberEnum 0x%X|gid %v|lid_range_begin %d|lid_range_end %d|trap_type 0x%X|trap_num %d|resp_time_val 0x%X|node_type 0x%X",
			r.Subscriber, r.Enum, i.GID, i.LIDBegin, i.LIDEnd, i.Type, i.Trap, i.RespTime, i.Producer)
	}
	c := must(mad.ParseClassPortInfo(b))
	return fmt.Sprintf("Base version %d|Class version %d|Capability mask 0x%04X|Capability mask 2 0x%08X|Response time value 0x%02X",
		c.BaseVersion, c.ClassVersion, c.CapabilityMask, c.CapabilityMask2, c.RespTime)
}

func TestRecordsReadAsSaqueryPrintsThem(t *testing.T) {
	for name, want := range map[string]int{"class-port-info": 1, "node": 1, "service": 1, "inform-record": 1, "path-table": 2, "path-qos": 1, "path-empty": 0} {
		r := load(t, name)
		records := slices.Collect(r.messages[1].Records())
		if len(records) != want {
			t.Errorf("%s: %d records, want %d", name, len(records), want)
		}
		rest := r.printed
		for _, b := range records {
			for field := range strings.SplitSeq(asSaquery(r.messages[1].Attr(), b), "|") {
				i := slices.Index(rest, field)
				if i < 0 {
					t.Fatalf("%s: %q does not come next in saquery's output:\n%s", name, field, strings.Join(rest, "\n"))
				}
				rest = rest[i+1:]
			}
		}
	}
}

func TestRecordedRequests(t *testing.T) {
	const ends = mad.PathSGID | mad.PathDGID
	for name, want := range map[string]struct {
		method mad.Method
		attr   mad.Attr
		mask   mad.Mask
	}{
		"class-port-info": {mad.Get, mad.AttrClassPortInfo, 0},
		"node":            {mad.GetTable, mad.AttrNodeRecord, mad.NodeLID},
		"path-get":        {mad.Get, mad.AttrPathRecord, ends},
		"path-table":      {mad.GetTable, mad.AttrPathRecord, ends | mad.PathPKey | mad.PathNumbPath},
		"path-qos":        {mad.GetTable, mad.AttrPathRecord, ends | mad.PathServiceID | mad.PathNumbPath},
	} {
		recorded := load(t, name).messages[0]
		built := mad.NewRequest(want.method, want.attr, want.mask, recorded.Data())
		if built.SetTID(recorded.TID()); !bytes.Equal(built, recorded) {
			t.Errorf("%s:\nbuilt    %x\nrecorded %x", name, built, recorded)
		}
	}
	if p := must(mad.ParsePathRecord(load(t, "path-qos").messages[0].Data())); p.ServiceID != 0x01064e51 || p.NumbPath != 1 {
		t.Errorf("saquery --service_id 0x01064e51 --numb_path 1 sent %+v", p)
	}
}

// Replies and errors are built byte for byte as OpenSM builds them.
func TestRepliesAreOpenSMs(t *testing.T) {
	for _, name := range []string{"node", "inform", "inform-record", "path-get", "path-table", "path-qos", "path-empty", "path-get-unknown", "osmtest-service", "osmtest-multicast"} {
		for pair := range slices.Chunk(load(t, name).messages, 2) {
			request, want := pair[0], pair[1]
			got := request.AppendReply([]byte("prefix"), want.Stride(), want.Data())[len("prefix"):]
			if want.Status() != mad.StatusOK {
				const received = 224 // by a C program under ibsim
				got, want = request.AppendError(nil, want.Status())[:received], want[:received]
			}
			if !bytes.Equal(got, want) {
				t.Errorf("%s, %v %v:\nbuilt    %x\nrecorded %x", name, want.Method(), want.Status(), got, want)
			}
		}
	}
}

func TestRecordsEncodeAsRecorded(t *testing.T) {
	seen := map[mad.Attr]bool{}
	for name, r := range loadAll(t) {
		for _, m := range r.messages {
			if err := m.Check(); err != nil {
				t.Fatalf("%s: %v", name, err)
			}
			recode := codecs[m.Attr()]
			for b := range m.Records() {
				if recode == nil {
					break
				}
				seen[m.Attr()] = true
				size := m.Attr().Size()
				if m.Attr() == mad.AttrClassPortInfo {
					size = 8 // the redirection and trap fields are not kept
				}
				if got := must(recode(b)); !bytes.Equal(got[:size], b[:size]) {
					t.Errorf("%s, %v:\nencoded  %x\nrecorded %x", name, m.Attr(), got, b)
				}
			}
		}
	}
	if len(seen) != len(codecs) {
		t.Errorf("the recordings hold only %v", seen)
	}
}

func TestCutTableYieldsWholeRecords(t *testing.T) {
	if n := len(slices.Collect(load(t, "path-cut").messages[1].Records())); n != 3 {
		t.Errorf("%d records in 200 bytes, want 3", n)
	}
}

func TestRecordedNotices(t *testing.T) {
	subscription := must(mad.ParseInformInfo(load(t, "inform").messages[1].Data()))
	var got []string
	for _, m := range load(t, "notices").messages {
		n := must(mad.ParseNotice(m.Data()))
		subject, _ := n.Subject()
		got = append(got, fmt.Sprint(uint16(n.Trap), " ", subject))
		if !subscription.Matches(n) {
			t.Errorf("OpenSM sent %+v to a subscription that does not match it", n)
		}
	}
	if want := []string{"128 ::", "65 fe80::2:c903:0:21", "128 ::", "64 fe80::2:c903:0:21"}; !slices.Equal(got, want) {
		t.Errorf("notices %q, want %q", got, want)
	}
	if !must(mad.ParseClassPortInfo(load(t, "class-port-info").messages[1].Data())).QoS() {
		t.Error("an SA with QoS on does not say so")
	}
}
