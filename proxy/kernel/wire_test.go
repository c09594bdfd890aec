package kernel

import (
	"slices"
	"strings"
	"testing"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
)

var (
	source      = mad.NewGID(mad.DefaultPrefix, 0x11)
	destination = mad.NewGID(mad.DefaultPrefix, 0x21)

	serviceID = attribute(attrMandatory|attrServiceID, native.AppendUint64(nil, 0x0106_1f90))
	dgid      = attribute(attrMandatory|attrDGID, destination[:])
	sgid      = attribute(attrMandatory|attrSGID, source[:])
	tclass    = attribute(attrMandatory|attrTClass, []byte{7})
	pkey      = attribute(attrMandatory|attrPKey, native.AppendUint16(nil, 0x8001))
	qosClass  = attribute(attrMandatory|attrQoSClass, native.AppendUint16(nil, 0x20))
)

func attribute(kind uint16, value []byte) []byte {
	b := native.AppendUint16(nil, uint16(4+len(value)))
	b = append(native.AppendUint16(b, kind), value...)
	return append(b, make([]byte, align(len(b))-len(b))...)
}

func body(device string, use byte, attributes ...[]byte) []byte {
	b := make([]byte, resolveHeaderSize)
	copy(b, device)
	b[deviceNameSize], b[deviceNameSize+1] = 1, use
	return append(b, slices.Concat(attributes...)...)
}

func TestLookupsBecomeTheKernelsOwnQueries(t *testing.T) {
	for _, c := range []struct {
		name   string
		body   []byte
		client policy.Client
		mask   mad.Mask
		path   mad.PathRecord
	}{
		{"IPoIB", body("mlx5_0", useUnidirectional, dgid, sgid, tclass, pkey), policy.IPoIB, 0x340c,
			mad.PathRecord{TClass: 7}},
		{"SRP", body("mlx5_0", useUnidirectional, serviceID, dgid, sgid, pkey), policy.SRP, 0x300f,
			mad.PathRecord{ServiceID: 0x0106_1f90}},
		{"rdma_cm", body("mlx5_0", useAll, serviceID, dgid, sgid, pkey, qosClass), policy.RDMACM, 0x780f,
			mad.PathRecord{ServiceID: 0x0106_1f90, Reversible: true, QoSClass: 0x20}},
		{"rdma_cm with IPv6, older kernel", body("mlx5_0", useGMP, serviceID, dgid, sgid, tclass, pkey), policy.RDMACM, 0x3c0f,
			mad.PathRecord{ServiceID: 0x0106_1f90, Reversible: true, TClass: 7}},
		{"optional attribute", body("mlx5_0", useUnidirectional, dgid, attribute(99, []byte{1}), sgid, pkey), policy.IPoIB, 0x300c,
			mad.PathRecord{}},
	} {
		t.Run(c.name, func(t *testing.T) {
			l, err := parseLookup(c.body)
			if err != nil {
				t.Fatal(err)
			}
			want := c.path
			want.DGID, want.SGID, want.PKey, want.NumbPath = destination, source, 0x8001, 1
			r := l.request()
			got, _ := mad.ParsePathRecord(r.Data())
			if l.port != "mlx5_0:1" || l.client() != c.client || r.Mask() != c.mask || got != want {
				t.Errorf("got %s %v %v %+v\nwant mlx5_0:1 %v %v %+v", l.port, l.client(), r.Mask(), got, c.client, c.mask, want)
			}
		})
	}
}

func TestMalformedLookups(t *testing.T) {
	for want, b := range map[string][]byte{
		"shorter than its header": make([]byte, resolveHeaderSize-1),
		"unknown path use 3":      body("a", 3, dgid),
		"no destination":          body("a", useAll, sgid),
		"header is cut short":     body("a", useAll, dgid, []byte{8, 0}),
		"claims 20 of 12":         body("a", useAll, dgid[:12]),
		"claims 0 of":             body("a", useAll, make([]byte, 4)),
		"attribute 99":            body("a", useAll, dgid, attribute(attrMandatory|99, nil)),
		"attribute 7 of 1 bytes":  body("a", useAll, dgid, attribute(attrMandatory|attrPKey, []byte{1})),
	} {
		if _, err := parseLookup(b); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q in it", err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	ipoib := message{op: opResolve, seq: 1, body: body("mlx5_0", useUnidirectional, dgid, sgid, tclass, pkey)}.bytes()
	rdmacm := message{op: opResolve, seq: 2, body: body("mlx5_0", useAll, serviceID, dgid, sgid, pkey, qosClass)}.bytes()
	f.Add(ipoib)
	f.Add(slices.Concat(rdmacm, ipoib, rdmacm[:40]))
	f.Fuzz(func(t *testing.T, datagram []byte) {
		total := 0
		for m := range messages(datagram) {
			if total += len(m.bytes()); total > len(datagram) {
				t.Fatalf("%d bytes hold messages of %d", len(datagram), total)
			}
			l, err := parseLookup(m.body)
			if err != nil {
				continue
			}
			r := l.request()
			if path, _ := mad.ParsePathRecord(r.Data()); r.Check() != nil || path != l.path || !r.Mask().Has(mad.PathDGID) {
				t.Fatalf("lookup %+v became the request %x", l, r)
			}
		}
	})
}
