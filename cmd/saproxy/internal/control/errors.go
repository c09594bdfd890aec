package control

import (
	"errors"
	"fmt"

	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/sa"
)

var (
	// ErrNoDaemon means that nothing listens on the socket.
	ErrNoDaemon = errors.New("no daemon is running")
	// ErrGone means that the daemon ended or died during a call.
	ErrGone = errors.New("the daemon went away")
)

// Code says what kind of failure an Error is.
type Code string

// The codes that belong to the protocol itself.
const (
	Failed  Code = "failed"
	Invalid Code = "invalid" // the request, or the configuration that it refers to, is wrong
	Denied  Code = "denied"
	Busy    Code = "busy" // the caller has too many connections
)

// sentinels are the errors that errors.Is still finds on the client's side.
var sentinels = map[Code]error{
	"gone":     ErrGone,
	"timeout":  sa.ErrTimeout,
	"overload": sa.ErrOverload,
	"no-sa":    sa.ErrNoSA,
	"cut":      sa.ErrCut,
	"override": proxy.ErrOverride,
	"not-held": proxy.ErrNotHeld,
}

// Error is a failure that the daemon reports.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
}

// Errorf returns an Error.
func Errorf(code Code, format string, args ...any) error {
	return &Error{code, fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return e.Message }

// Unwrap returns the well-known error that the code stands for, if any.
func (e *Error) Unwrap() error { return sentinels[e.Code] }

// CodeOf returns the code of an error, which is Failed unless it has another.
func CodeOf(err error) Code {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Code
	}
	for code, sentinel := range sentinels {
		if errors.Is(err, sentinel) {
			return code
		}
	}
	return Failed
}
