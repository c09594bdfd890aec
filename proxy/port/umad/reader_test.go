package umad

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

func TestHowSoonAChangeIsRead(t *testing.T) {
	const dir = ports + "mlx4_0/ports/2/"
	// The table is 0x7fff, 0, 0x8001, so the spot checks come round in four readings.
	for name, c := range map[string]struct {
		files    map[string]string
		readings int
		after    time.Duration
		seen     func(port.Info) bool
	}{
		"a membership":                     {map[string]string{"pkeys/0": "0xffff"}, 4, 0, has(0xffff)},
		"a gap filled":                     {map[string]string{"pkeys/1": "0x8002"}, 4, 0, has(0x8002)},
		"a key added":                      {map[string]string{"pkeys/3": "0x8002"}, 4, 0, has(0x8002)},
		"a key gone":                       {map[string]string{"pkeys/2": "0x0000"}, 4, 0, func(i port.Info) bool { return len(i.PKeys) == 1 }},
		"a distant key, with the SM's LID": {map[string]string{"pkeys/20": "0x8002", "sm_lid": "0x9"}, 1, 0, has(0x8002)},
		"a distant key":                    {map[string]string{"pkeys/20": "0x8002"}, 1, tablePeriod, has(0x8002)},
		"the SM's SL":                      {map[string]string{"sm_sl": "7"}, 1, tablePeriod, func(i port.Info) bool { return i.SMSL == 7 }},
	} {
		t.Run(name, func(t *testing.T) {
			h, now := newHost(t), time.Now()
			for i := 5; i <= 20; i++ {
				h.put(t, dir+"pkeys/"+strconv.Itoa(i), "0x0000")
			}
			r := reader{location: location{h, "mlx4_0", 2}}
			seenIn := func(readings int, at time.Time) (seen bool) {
				for range readings {
					info, err := r.read(at)
					if err != nil {
						t.Fatal(err)
					}
					seen = c.seen(info)
				}
				return seen
			}
			seenIn(1, now)
			for file, text := range c.files {
				h.put(t, dir+file, text)
			}
			if c.after > 0 && seenIn(10, now.Add(c.after-1)) {
				t.Error("everything was read, though nothing showed a change")
			}
			if !seenIn(c.readings, now.Add(c.after)) {
				t.Errorf("not seen in %d readings after %v", c.readings, c.after)
			}
		})
	}
}

// A sweep may undo a Set before the next reading, and change P_Keys too. The state then shows nothing.
func TestTheReadingAfterASetIsWhole(t *testing.T) {
	h := newHost(t)
	l := location{h, "mlx4_0", 2}
	p := &hcaPort{location: l, reader: reader{location: l}}
	if _, err := p.reader.read(time.Now()); err != nil {
		t.Fatal(err)
	}
	p.PortInfo(t.Context(), 0, new([64]byte)) // fails for want of a device, but a failed Set may have landed too
	h.put(t, ports+"mlx4_0/ports/2/pkeys/0", "0xffff")
	if info, err := p.reader.read(time.Now()); err != nil || !has(0xffff)(info) {
		t.Errorf("got the P_Keys %v, %v", info.PKeys, err)
	}
}

func has(pkey mad.PKey) func(port.Info) bool {
	return func(i port.Info) bool { return slices.Contains(i.PKeys, pkey) }
}
