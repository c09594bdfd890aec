package mad

import (
	"fmt"
	"strconv"
	"strings"
)

// Method is a MAD's operation. Its top bit marks a response.
type Method uint8

// The methods of the SA class.
const (
	Get           Method = 0x01
	Set           Method = 0x02
	Report        Method = 0x06
	GetTable      Method = 0x12
	GetTraceTable Method = 0x13
	GetMulti      Method = 0x14
	Delete        Method = 0x15

	GetResp      Method = 0x81
	ReportResp   Method = 0x86
	GetTableResp Method = 0x92
	GetMultiResp Method = 0x94
	DeleteResp   Method = 0x95

	responseBit Method = 0x80
)

var methodNames = map[Method]string{
	Get: "Get", Set: "Set", Report: "Report", GetTable: "GetTable", GetTraceTable: "GetTraceTable",
	GetMulti: "GetMulti", Delete: "Delete", GetResp: "GetResp", ReportResp: "ReportResp",
	GetTableResp: "GetTableResp", GetMultiResp: "GetMultiResp", DeleteResp: "DeleteResp",
}

// IsResponse reports whether m answers a request.
func (m Method) IsResponse() bool { return m&responseBit != 0 }

// IsTable reports whether m is a response that holds any number of records.
func (m Method) IsTable() bool { return m == GetTableResp || m == GetMultiResp }

// Response returns the method that answers m.
func (m Method) Response() Method {
	switch m {
	case Set:
		return GetResp
	case GetTraceTable:
		return GetTableResp
	}
	return m | responseBit
}

func (m Method) String() string { return nameOr(methodNames, m, "%#02x") }

// ParseMethod reads a method's name, in either case, or its number.
func ParseMethod(s string) (Method, error) { return parseName(methodNames, s, 8, "method", "GetTable") }

// MarshalText implements encoding.TextMarshaler.
func (m Method) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (m *Method) UnmarshalText(b []byte) error { return unmarshal(m, b, ParseMethod) }

type code interface{ ~uint8 | ~uint16 }

func nameOr[T code](names map[T]string, v T, format string) string {
	if name, ok := names[v]; ok {
		return name
	}
	return fmt.Sprintf(format, uint16(v))
}

func parseName[T code](names map[T]string, s string, bits int, what, example string) (T, error) {
	s = strings.TrimSpace(s)
	for v, name := range names {
		if strings.EqualFold(name, s) {
			return v, nil
		}
	}
	n, err := parseUint(s, bits)
	if err != nil {
		return 0, fmt.Errorf("unknown %s %s: give a name such as %s, or a number", what, strconv.Quote(s), example)
	}
	return T(n), nil
}
