package mad

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

// TID is a transaction ID. The sender's MAD layer owns its top 32 bits.
type TID uint64

// QPN is a queue pair's number, 24 bits.
type QPN uint32

// SL is a service level, 4 bits.
type SL uint8

// Mask is a component mask: a bit for each field of the record that a query sets.
type Mask uint64

// Has reports whether all of bits are set.
func (m Mask) Has(bits Mask) bool { return m&bits == bits }

func (m Mask) String() string { return fmt.Sprintf("%#x", uint64(m)) }

// MarshalText implements encoding.TextMarshaler.
func (m Mask) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (m *Mask) UnmarshalText(b []byte) error {
	return unmarshal(m, b, func(s string) (Mask, error) { return parseNumber[Mask](s, 64, "component mask") })
}

// LID is a port's local identifier, assigned by the SM.
type LID uint16

// IsUnicast reports whether l can belong to a port.
func (l LID) IsUnicast() bool { return l != 0 && l < 0xc000 }

// ParseLID reads a LID in decimal, or in hex after 0x.
func ParseLID(s string) (LID, error) { return parseNumber[LID](s, 16, "LID") }

// PKey is a partition key. Its top bit marks full membership.
type PKey uint16

// DefaultPKey is full membership of the default partition.
const DefaultPKey PKey = 0xffff

// Partition returns p without its membership bit.
func (p PKey) Partition() PKey { return p & 0x7fff }

func (p PKey) String() string { return fmt.Sprintf("%#04x", uint16(p)) }

// ParsePKey reads a P_Key in decimal, or in hex after 0x.
func ParsePKey(s string) (PKey, error) { return parseNumber[PKey](s, 16, "P_Key") }

// MarshalText implements encoding.TextMarshaler.
func (p PKey) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *PKey) UnmarshalText(b []byte) error { return unmarshal(p, b, ParsePKey) }

// ServiceID names a service. rdma_cm puts the port space and port number in it.
type ServiceID uint64

func (s ServiceID) String() string { return fmt.Sprintf("%#016x", uint64(s)) }

// ParseServiceID reads a ServiceID in decimal, or in hex after 0x.
func ParseServiceID(s string) (ServiceID, error) { return parseNumber[ServiceID](s, 64, "ServiceID") }

// MarshalText implements encoding.TextMarshaler.
func (s ServiceID) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *ServiceID) UnmarshalText(b []byte) error { return unmarshal(s, b, ParseServiceID) }

// GUID is the permanent identifier of a node or a port.
type GUID uint64

func (g GUID) String() string { return fmt.Sprintf("%#016x", uint64(g)) }

// ParseGUID reads a GUID in hex after 0x, as 16 hex digits with or without colons,
// or else in decimal.
func ParseGUID(s string) (GUID, error) {
	digits := strings.ReplaceAll(strings.TrimSpace(s), ":", "")
	if len(digits) == 16 && !hasHexPrefix(digits) {
		digits = "0x" + digits
	} else if strings.Contains(s, ":") {
		digits = ""
	}
	n, err := parseUint(digits, 64)
	if err != nil {
		return 0, fmt.Errorf("%q is not a GUID: write it as 0x0002c90300a1b2c3 or 0002:c903:00a1:b2c3", s)
	}
	return GUID(n), nil
}

// MarshalText implements encoding.TextMarshaler.
func (g GUID) MarshalText() ([]byte, error) { return []byte(g.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (g *GUID) UnmarshalText(b []byte) error { return unmarshal(g, b, ParseGUID) }

// GID is a port's global identifier, a subnet prefix and a GUID, or a multicast group's.
type GID [16]byte

// DefaultPrefix is the link-local subnet prefix, which most subnets keep.
const DefaultPrefix uint64 = 0xfe80 << 48

// NewGID joins a subnet prefix and a port GUID.
func NewGID(prefix uint64, guid GUID) (g GID) {
	be.PutUint64(g[:], prefix)
	be.PutUint64(g[8:], uint64(guid))
	return g
}

// Prefix returns the subnet prefix.
func (g GID) Prefix() uint64 { return be.Uint64(g[:]) }

// GUID returns the port GUID.
func (g GID) GUID() GUID { return GUID(be.Uint64(g[8:])) }

// IsMulticast reports whether g names a multicast group.
func (g GID) IsMulticast() bool { return g[0] == 0xff }

func (g GID) String() string { return netip.AddrFrom16(g).String() }

// ParseGID reads a GID written like an IPv6 address, or as 32 hex digits.
func ParseGID(s string) (GID, error) {
	text := strings.TrimSpace(s)
	if a, err := netip.ParseAddr(text); err == nil && a.Is6() && a.Zone() == "" {
		return a.As16(), nil
	}
	if hasHexPrefix(text) {
		text = text[2:]
	}
	if text = strings.ReplaceAll(text, ":", ""); len(text) == 32 {
		prefix, err1 := strconv.ParseUint(text[:16], 16, 64)
		guid, err2 := strconv.ParseUint(text[16:], 16, 64)
		if err1 == nil && err2 == nil {
			return NewGID(prefix, GUID(guid)), nil
		}
	}
	return GID{}, fmt.Errorf("%q is not a GID: write it as fe80::2:c903:a1:b2c3", s)
}

// MarshalText implements encoding.TextMarshaler.
func (g GID) MarshalText() ([]byte, error) { return []byte(g.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (g *GID) UnmarshalText(b []byte) error { return unmarshal(g, b, ParseGID) }

func hasHexPrefix(s string) bool { return strings.HasPrefix(s, "0x") || strings.HasPrefix(s, "0X") }

// parseUint differs from strconv's base 0 in that a leading zero does not mean octal.
func parseUint(s string, bits int) (uint64, error) {
	if s = strings.TrimSpace(s); hasHexPrefix(s) {
		return strconv.ParseUint(s[2:], 16, bits)
	}
	return strconv.ParseUint(s, 10, bits)
}

func parseNumber[T ~uint16 | ~uint64](s string, bits int, what string) (T, error) {
	n, err := parseUint(s, bits)
	if err != nil {
		return 0, fmt.Errorf("%q is not a %s: give a %d-bit number in decimal, or in hex after 0x", s, what, bits)
	}
	return T(n), nil
}

func unmarshal[T any](dst *T, text []byte, parse func(string) (T, error)) error {
	v, err := parse(string(text))
	if err == nil {
		*dst = v
	}
	return err
}
