package sim_test

import (
	"encoding/binary"
	"slices"
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

func wholeTable(f *sim.Fabric, attr mad.Attr, key uint64) [][]byte {
	req := mad.NewRequest(mad.GetTable, attr, 0, nil)
	req.SetSMKey(key)
	return slices.Collect(f.Answer(f.SM(), req).Records())
}

func TestRoutesFollowTheLinksToEveryPort(t *testing.T) {
	onFabric(t, sim.Config{Nodes: 250, Switches: true}, func(t *testing.T, f *sim.Fabric) {
		be := binary.BigEndian
		f.Down(7)
		f.SetLink(sim.Link{MTU: 3, Rate: 7}, 0)
		type jack struct{ lid, port uint16 }
		links, routes := map[jack]uint16{}, map[jack]uint16{}
		for _, r := range wholeTable(f, 0x20, 0) {
			links[jack{be.Uint16(r), uint16(r[2])}] = be.Uint16(r[4:])
		}
		for _, r := range wholeTable(f, 0x15, 0) {
			for i, port := range r[8:] {
				routes[jack{be.Uint16(r), be.Uint16(r[2:])*64 + uint16(i)}] = uint16(port)
			}
		}
		nodes := wholeTable(f, mad.AttrNodeRecord, 0)
		for _, r := range nodes {
			at, to := links[jack{uint16(f.LID(0)), 1}], be.Uint16(r)
			for hop := 0; hop < 3 && at != to; hop++ {
				at = links[jack{at, routes[jack{at, to}]}]
			}
			if at != to {
				t.Errorf("the route to LID %d ends at %d", to, at)
			}
		}
		ports := wholeTable(f, 0x12, 0)
		if len(nodes) != 251+14 || len(ports) != len(links)+14 || ports[0][4+36]>>4 != 3 || ports[0][4+62] == ports[1][4+62] {
			t.Errorf("%d nodes, %d links and %d ports, the first %x", len(nodes), len(links), len(ports), ports[0])
		}
		if open, keyed := wholeTable(f, 0x33, 0), wholeTable(f, 0x33, 1); len(open) != 0 || len(keyed) != 251 || be.Uint16(keyed[0][8:]) != 0xffff {
			t.Errorf("%d P_Key tables without the key, and %d with it", len(open), len(keyed))
		}
	})
}

func TestActCountShowsSweeps(t *testing.T) {
	onFabric(t, sim.Config{Sweep: time.Second, Switches: true}, func(t *testing.T, f *sim.Fabric) {
		ended := make(chan struct{}, 8)
		f.OnSweep(func() { ended <- struct{}{} })
		for _, step := range []struct {
			do   func()
			want uint32
		}{
			{func() { time.Sleep(time.Minute) }, 12},
			{func() { f.Sweep(); <-ended }, 172},
			{func() { f.SetPKeys(1); <-ended }, 332},
			{func() { f.RestartSM(false); <-ended }, 160},
		} {
			step.do()
			if sm := wholeTable(f, 0x18, 0)[0]; binary.BigEndian.Uint32(sm[20:]) != step.want || sm[24] != 3 {
				t.Errorf("SMInfoRecord %x, want the master's with an ActCount of %d", sm, step.want)
			}
		}
	})
}
