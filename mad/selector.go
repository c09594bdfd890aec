package mad

import (
	"fmt"
	"strconv"
)

// Selector says how a query's MTU, rate or packet lifetime bounds the answer.
type Selector uint8

// The selectors. An answer always says Exactly.
const (
	GreaterThan Selector = iota
	LessThan
	Exactly
	Best
)

func (s Selector) with(value uint8) uint8 { return uint8(s)<<6 | value&0x3f }

// MTU is the code of a maximum transfer unit: 1 for 256 bytes, up to 5 for 4096.
type MTU uint8

// Bytes returns the MTU's size, or 0 for a code that has none.
func (m MTU) Bytes() int {
	if m < 1 || m > 5 {
		return 0
	}
	return 128 << m
}

func (m MTU) String() string {
	if m.Bytes() == 0 {
		return fmt.Sprintf("code %d", uint8(m))
	}
	return strconv.Itoa(m.Bytes())
}

// Rate is the code of a link rate. Codes are not in the order of their speeds.
type Rate uint8

var rateMbps = [...]int{
	2: 2500, 3: 10_000, 4: 30_000, 5: 5000, 6: 20_000, 7: 40_000, 8: 60_000, 9: 80_000, 10: 120_000,
	11: 14_000, 12: 56_000, 13: 112_000, 14: 168_000, 15: 25_000, 16: 100_000, 17: 200_000, 18: 300_000,
	19: 28_000, 20: 50_000, 21: 400_000, 22: 600_000, 23: 800_000, 24: 1_200_000, 25: 1_600_000,
}

// Mbps returns the rate in megabits a second, or 0 for a code that has none.
func (r Rate) Mbps() int {
	if int(r) >= len(rateMbps) {
		return 0
	}
	return rateMbps[r]
}

func (r Rate) String() string {
	if r.Mbps() == 0 {
		return fmt.Sprintf("code %d", uint8(r))
	}
	return fmt.Sprintf("%g Gb/s", float64(r.Mbps())/1000)
}
