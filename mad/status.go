package mad

// Status is a response's outcome: the common codes in the low byte, the SA's in the high.
type Status uint16

// The statuses of the SA class.
const (
	StatusOK                    Status = 0
	StatusBusy                  Status = 0x0001
	StatusRedirect              Status = 0x0002
	StatusBadVersion            Status = 0x0004
	StatusUnsupportedMethod     Status = 0x0008
	StatusUnsupportedAttr       Status = 0x000c // the method and attribute do not go together
	StatusInvalidField          Status = 0x001c
	StatusNoResources           Status = 0x0100
	StatusInvalidRequest        Status = 0x0200
	StatusNoRecords             Status = 0x0300
	StatusTooManyRecords        Status = 0x0400
	StatusInvalidGID            Status = 0x0500
	StatusInsufficientComponent Status = 0x0600
	StatusDenied                Status = 0x0700
)

var statusNames = map[Status]string{
	StatusOK: "ok", StatusBusy: "busy", StatusRedirect: "redirect", StatusBadVersion: "bad-version",
	StatusUnsupportedMethod: "unsupported-method", StatusUnsupportedAttr: "unsupported-attribute",
	StatusInvalidField: "invalid-field", StatusNoResources: "no-resources", StatusInvalidRequest: "invalid-request",
	StatusNoRecords: "no-records", StatusTooManyRecords: "too-many-records", StatusInvalidGID: "invalid-gid",
	StatusInsufficientComponent: "insufficient-components", StatusDenied: "denied",
}

func (s Status) String() string { return nameOr(statusNames, s, "%#04x") }

// ParseStatus reads a status as String prints it, or its number.
func ParseStatus(s string) (Status, error) {
	return parseName(statusNames, s, 16, "status", "no-records")
}

// MarshalText implements encoding.TextMarshaler.
func (s Status) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Status) UnmarshalText(b []byte) error { return unmarshal(s, b, ParseStatus) }
