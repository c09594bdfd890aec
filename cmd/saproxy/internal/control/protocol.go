// Package control is the daemon's Unix socket: its protocol, its server and its client.
//
// A connection carries one call. The client sends a request, as one line of JSON, and
// the server answers with frames, a line each: "ready" once the call has taken effect,
// any number of items, then "done" or an error. Hanging up cancels the call.
package control

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// protocolVersion changes when a client and a server could misread each other. A new
// call, or a new field in an item, does not change it.
const protocolVersion = 1

const (
	maxRequest = 32 << 10  // bytes in a request's line
	maxFrame   = 100 << 20 // bytes in a frame's line: port.MaxMessage in base64, and some
)

// Call names an operation that takes a Req and yields Items. Only the privileged may
// make it, unless it is Public.
type Call[Req, Item any] struct {
	Name   string
	Public bool
}

// None is the request, or the item, of a call that has none.
type None struct{}

type request struct {
	Version int             `json:"version"`
	Call    string          `json:"call"`
	Args    json.RawMessage `json:"args,omitempty"`
}

type frame[Item any] struct {
	Ready bool   `json:"ready,omitempty"`
	Item  *Item  `json:"item,omitempty"`
	Done  bool   `json:"done,omitempty"`
	Error *Error `json:"error,omitempty"`
}

var errTooLong = errors.New("line too long")

func readLine(r *bufio.Reader, limit int) ([]byte, error) {
	var line []byte
	for {
		part, err := r.ReadSlice('\n')
		if len(line)+len(part) > limit {
			return nil, fmt.Errorf("%w: the limit is %d bytes", errTooLong, limit)
		}
		line = append(line, part...)
		if err != bufio.ErrBufferFull {
			return line, err
		}
	}
}

func readRequest(r io.Reader) (request, error) {
	var req request
	line, err := readLine(bufio.NewReaderSize(r, 512), maxRequest)
	if err == nil {
		err = json.Unmarshal(line, &req)
	}
	if err != nil {
		return req, Errorf(Invalid, "bad request: %v", err)
	}
	if req.Version != protocolVersion {
		return req, Errorf(Failed, "the daemon speaks version %d of the control protocol, and this client version %d: restart the daemon after an upgrade",
			protocolVersion, req.Version)
	}
	return req, nil
}

// decodeArgs is strict, because an argument that is ignored could turn the flush of one
// port into the flush of all.
func decodeArgs[Req any](args json.RawMessage) (req Req, err error) {
	if len(args) == 0 {
		return req, nil
	}
	dec := json.NewDecoder(bytes.NewReader(args))
	dec.DisallowUnknownFields()
	if err := dec.Decode(&req); err != nil {
		return req, Errorf(Invalid, "bad arguments: %v", err)
	}
	return req, nil
}

func writeLine(w io.Writer, v any) error { return json.NewEncoder(w).Encode(v) }
