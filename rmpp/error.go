package rmpp

import (
	"fmt"

	"github.com/saproxy/saproxy/mad"
)

// The status of a STOP, and those of an ABORT.
const (
	statusNoResources    mad.RMPPStatus = 1
	statusTooSlow        mad.RMPPStatus = 118
	statusBadLength      mad.RMPPStatus = 119
	statusBadFirst       mad.RMPPStatus = 120
	statusBadType        mad.RMPPStatus = 121
	statusWindowTooSmall mad.RMPPStatus = 122
	statusSegmentTooBig  mad.RMPPStatus = 123
	statusBadStatus      mad.RMPPStatus = 124
	statusBadVersion     mad.RMPPStatus = 125
	statusTooManyRetries mad.RMPPStatus = 126
	statusUnspecified    mad.RMPPStatus = 127
)

var statusText = map[mad.RMPPStatus]string{
	statusNoResources:    "resources exhausted",
	statusTooSlow:        "total time too long",
	statusBadLength:      "inconsistent Last and PayloadLength",
	statusBadFirst:       "inconsistent First and SegmentNumber",
	statusBadType:        "bad RMPPType",
	statusWindowTooSmall: "NewWindowLast too small",
	statusSegmentTooBig:  "SegmentNumber too big",
	statusBadStatus:      "illegal status",
	statusBadVersion:     "unsupported version",
	statusTooManyRetries: "too many retries",
	statusUnspecified:    "unspecified",
}

// Error says why a transfer ended without its message.
type Error struct {
	Status mad.RMPPStatus // of the STOP or ABORT
	ByPeer bool           // the other end sent it

	detail string
}

func failure(status mad.RMPPStatus, detail string) *Error {
	return &Error{Status: status, detail: detail}
}

func tooLong(size uint64) *Error {
	return failure(statusUnspecified, fmt.Sprintf("a message of %d bytes is over the limit of %d MiB", size, MaxMessage>>20))
}

func (e *Error) Error() string {
	who, why := "aborted", e.detail
	if e.ByPeer {
		who = "ended by the peer"
	}
	if why == "" {
		why = statusText[e.Status]
	}
	if why == "" {
		why = "unknown reason"
	}
	return fmt.Sprintf("RMPP transfer %s: %s (status %d)", who, why, e.Status)
}

// orNil keeps a nil *Error from becoming a non-nil error.
func (e *Error) orNil() error {
	if e == nil {
		return nil
	}
	return e
}

// ending returns the error with which a packet of this header ends any transfer, or nil
// for DATA and ACK.
func ending(h mad.RMPPHeader) *Error {
	switch {
	case h.Type == mad.RMPPStop, h.Type == mad.RMPPAbort:
		return &Error{Status: h.Status, ByPeer: true}
	case h.Version != mad.RMPPVersion:
		return failure(statusBadVersion, "")
	case h.Type != mad.RMPPData && h.Type != mad.RMPPAck:
		return failure(statusBadType, "")
	case h.Status != 0:
		return failure(statusBadStatus, "")
	}
	return nil
}
