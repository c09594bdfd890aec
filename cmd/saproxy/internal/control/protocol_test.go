package control

import (
	"bufio"
	"bytes"
	"encoding/json"
	"reflect"
	"testing"
)

func FuzzRequest(f *testing.F) {
	for _, seed := range []string{
		`{"version":1,"call":"status"}`,
		`{"version":1,"call":"flush","args":{"port":"sim","gids":["fe80::1"],"lids":[7]}}`,
		`{"version":1,"call":"preload","args":{"only":["ipoib","nodes"]}}`,
		`{"version":1,"call":"ask","args":{"request":"AQMCAQ=="}}`,
		`{"version":1,"call":"flush","args":null}`,
		`{"version":1e99,"args":[[[[`,
	} {
		f.Add([]byte(seed + "\n"))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		req, err := readRequest(bytes.NewReader(data))
		if err != nil {
			return
		}
		if req.Version != protocolVersion || len(req.Args) > maxRequest {
			t.Fatalf("accepted version %d with %d bytes of arguments", req.Version, len(req.Args))
		}
		roundTrip[Selection](t, req.Args)
		roundTrip[Ask](t, req.Args)
		roundTrip[Ports](t, req.Args)
		decodeArgs[Preload](req.Args)
	})
}

// roundTrip checks that arguments which the server accepts mean the same when a client sends them.
func roundTrip[Req any](t *testing.T, args json.RawMessage) {
	first, err := decodeArgs[Req](args)
	if err != nil {
		return
	}
	sent, err := json.Marshal(first)
	if err != nil {
		t.Fatal(err)
	}
	if second, err := decodeArgs[Req](sent); err != nil || !reflect.DeepEqual(first, second) {
		t.Fatalf("%s became %+v, then %+v, %v", args, first, second, err)
	}
}

func FuzzFrames(f *testing.F) {
	f.Add([]byte(`{"ready":true}` + "\n" + `{"item":{"ports":[{"name":"sim"}]}}` + "\n" + `{"done":true}` + "\n"))
	f.Add([]byte(`{"error":{"code":"denied","message":"no"}}` + "\n"))
	f.Add([]byte("HTTP/1.1 400 Bad Request\r\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		s := Stream[Status]{ctx: t.Context(), lines: bufio.NewReader(bytes.NewReader(data))}
		for range bytes.Count(data, []byte("\n")) + 1 {
			if _, err := s.Next(); err != nil {
				return
			}
		}
		t.Fatal("more items than lines")
	})
}
