package config

import (
	"encoding"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy"
)

type integer interface {
	~int | ~uint8 | ~uint16 | ~uint64
}

// Number reads a number of at most limit: decimal, or hex after 0x. A leading zero is
// refused, since it is more often hex that lost its 0x than decimal.
func Number[T integer](s string, limit T) (T, error) {
	digits := strings.TrimPrefix(strings.TrimSpace(s), "+")
	if len(digits) > 1 && digits[0] == '0' && !strings.ContainsAny(digits[1:2], "xXob") {
		return 0, fmt.Errorf("%q starts with a zero: put 0x before hex, and no zero before decimal", s)
	}
	n, err := strconv.ParseUint(digits, 0, 64)
	switch {
	case errors.Is(err, strconv.ErrRange), err == nil && n > uint64(limit):
		return 0, fmt.Errorf("%s is out of range: the most is %d (%#[2]x)", s, uint64(limit))
	case err != nil:
		return 0, fmt.Errorf("%q is not a whole number of 0 or more: write decimal, or hex after 0x", s)
	}
	return T(n), nil
}

func upTo[T integer](limit T) func(string) (T, error) {
	return func(s string) (T, error) { return Number(s, limit) }
}

func between(low, high int) func(string) (int, error) {
	return func(s string) (int, error) {
		n, err := Number(s, high)
		if err == nil && n < low {
			err = fmt.Errorf("%s is out of range: the least is %d", s, low)
		}
		return n, err
	}
}

// ranges reads "FIRST-LAST", "FIRST..LAST" or a single number.
func ranges[T ~uint8 | ~uint16 | ~uint64](limit T) func(string) (policy.Range[T], error) {
	return func(s string) (r policy.Range[T], err error) {
		first, last, ok := strings.Cut(strings.Replace(s, "..", "-", 1), "-")
		if !ok || first == "" || last == "" {
			first, last = s, s
		}
		if r.First, err = Number(first, limit); err != nil {
			return r, err
		}
		if r.Last, err = Number(last, limit); err == nil && r.Last < r.First {
			err = fmt.Errorf("the range %q ends before it starts", s)
		}
		return r, err
	}
}

// parseTCPPorts reads a port number of rdma_cm, or a range of them, as ServiceIDs.
func parseTCPPorts(s string) (policy.Range[mad.ServiceID], error) {
	r, err := ranges[uint16](math.MaxUint16)(s)
	return policy.Range[mad.ServiceID]{First: mad.TCPService(r.First), Last: mad.TCPService(r.Last)}, err
}

// parseDuration is time.ParseDuration with days, which come first: "1d", "1d12h".
func parseDuration(s string) (time.Duration, error) {
	s = strings.ToLower(strings.ReplaceAll(s, " ", ""))
	count, rest, hasDays := strings.Cut(s, "d")
	if !hasDays {
		return time.ParseDuration(s)
	}
	days, err := strconv.ParseFloat(count, 64)
	if err != nil {
		return 0, err
	}
	return time.ParseDuration(fmt.Sprintf("%fh%s", 24*days, rest))
}

func duration(low, high time.Duration) func(string) (time.Duration, error) {
	return func(s string) (time.Duration, error) {
		d, err := parseDuration(s)
		if err != nil {
			if _, err := Number(s, math.MaxInt); err == nil {
				return 0, fmt.Errorf(`%s has no unit: write "%[1]ss" for seconds, or use ms, m, h or d`, s)
			}
			return 0, fmt.Errorf(`%q is not a duration: write a number and a unit (ms, s, m, h or d), as in "90s"`, s)
		}
		if d < low || d > high {
			return 0, fmt.Errorf("%s is out of range: give %v to %v", s, low, high)
		}
		return d, nil
	}
}

var sizeUnits = map[string]int{
	"": 1, "b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9,
	"k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30,
}

func parseSize(s string) (int, error) {
	const least = 4096 // and "64" for "64MiB" is caught
	number, unit := strings.ToLower(s), ""
	if !strings.HasPrefix(number, "0x") {
		n := len(strings.TrimRight(number, "kmgib"))
		number, unit = number[:n], number[n:]
	}
	if scale := sizeUnits[unit]; scale > 0 {
		if n, err := Number(number, math.MaxInt/4/scale); err == nil && n*scale >= least {
			return n * scale, nil
		}
	}
	return 0, fmt.Errorf(`%q is not a size of %d bytes or more: write whole bytes, KiB, MiB or GiB, as in "64MiB"`, s, least)
}

func parseBool(s string) (bool, error) {
	word, err := oneOf("true", "false")(s)
	return word == "true", err
}

func parseText(s string) (string, error) { return s, nil }

func oneOf[T ~string](choices ...T) func(string) (T, error) {
	return func(s string) (T, error) {
		names := make([]string, len(choices))
		for i, c := range choices {
			if names[i] = string(c); strings.EqualFold(s, names[i]) {
				return c, nil
			}
		}
		return "", fmt.Errorf("%q is not one of %s", s, strings.Join(names, ", "))
	}
}

func parseLevel(s string) (slog.Level, error) {
	word, err := oneOf("debug", "info", "warn", "error")(s)
	if err != nil {
		return 0, err
	}
	return unmarshal[slog.Level](word)
}

func parseMasterAddress(s string) (proxy.MasterAddress, error) {
	if gid, err := mad.ParseGID(s); err == nil && !gid.IsMulticast() && gid.GUID() != 0 {
		return proxy.MasterAddress{GID: gid}, nil
	}
	if lid, err := Number[mad.LID](s, math.MaxUint16); err == nil && lid.IsUnicast() {
		return proxy.MasterAddress{LID: lid}, nil
	}
	return proxy.MasterAddress{}, fmt.Errorf(`%q is not a port's GID or LID: write "fe80::2:c903:a1:b2c3" or 12`, s)
}

// parseListen reads a TCP address to listen on, or nothing.
func parseListen(s string) (string, error) {
	if _, _, err := net.SplitHostPort(s); err != nil && s != "" {
		return "", fmt.Errorf(`%q is not an address with a port: write "127.0.0.1:9742", or ":9742" for every address`, s)
	}
	return s, nil
}

// parseSecret keeps the value out of its error, which may end in a log.
func parseSecret(s string) (uint64, error) {
	n, err := Number[uint64](s, math.MaxUint64)
	if err != nil {
		return 0, errors.New("must be a 64-bit number: decimal, or hex after 0x")
	}
	return n, nil
}

func unmarshal[T any, P interface {
	*T
	encoding.TextUnmarshaler
}](s string) (v T, err error) {
	err = P(&v).UnmarshalText([]byte(s))
	return v, err
}

// parsePrefix reads a GID, or a GID and a prefix length.
func parsePrefix(s string) (netip.Prefix, error) {
	text, length, ok := strings.Cut(s, "/")
	if !ok {
		length = "128"
	}
	gid, err := mad.ParseGID(text)
	if err != nil {
		return netip.Prefix{}, fmt.Errorf("%w, or a prefix as fe80::/64; for a port GUID, use dguid", err)
	}
	bits, err := Number(length, 128)
	if err != nil {
		return netip.Prefix{}, fmt.Errorf("the prefix length %w", err)
	}
	return netip.PrefixFrom(netip.AddrFrom16(gid), bits).Masked(), nil
}

func parseMTU(s string) (mad.MTU, error) {
	n, _ := Number(strings.TrimSuffix(strings.ToLower(s), "k"), math.MaxUint16)
	if strings.HasSuffix(strings.ToLower(s), "k") {
		n *= 1024
	}
	for m := mad.MTU(1); m.Bytes() > 0; m++ {
		if m.Bytes() == n {
			return m, nil
		}
	}
	return 0, fmt.Errorf("%q is not an MTU in bytes: use 256, 512, 1024, 2048 or 4096", s)
}

// linkSpeeds has the rate in Gb/s that each name stands for: that of a 4X link, or of the
// 2X link that is sold under the name.
var linkSpeeds = map[string]string{
	"sdr": "10", "ddr": "20", "qdr": "40", "fdr10": "40", "fdr": "56", "edr": "100",
	"hdr100": "100", "hdr": "200", "ndr200": "200", "ndr": "400", "xdr": "800",
}

// parseRate wants a unit, because OpenSM's files give rates as codes: 10 there is 120 Gb/s.
func parseRate(s string) (mad.Rate, error) {
	number, unit, ok := strings.Cut(strings.ToLower(s), "g")
	if speed, named := linkSpeeds[strings.ToLower(s)]; named {
		number, ok = speed, true
	}
	gbps, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if _, unitErr := oneOf("", "b", "b/s", "bps", "bit/s", "b/sec")(unit); !ok || err != nil || unitErr != nil {
		return 0, fmt.Errorf(`%q is not a rate with its unit: write it as "100 Gb/s" or "EDR"`, s)
	}
	for r := range mad.Rate(64) {
		if r.Mbps() > 0 && float64(r.Mbps()) == gbps*1000 {
			return r, nil
		}
	}
	return 0, fmt.Errorf("InfiniBand has no rate of %g Gb/s: use one such as 10, 25, 40, 56, 100, 200 or 400", gbps)
}
