package service

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// Socket is where a master listens for commands unless it is told otherwise. The unit
// saproxy-master@PORT has PORT.sock beside it.
const Socket = "/run/saproxy-master/control.sock"

// FindSocket returns the socket of the unit saproxy-master@port. With no port, it is that
// of the host's only master.
func FindSocket(port string) (string, error) { return findSocket(Socket, port) }

func findSocket(plain, port string) (string, error) {
	const suffix = ".sock"
	sockets, _ := filepath.Glob(filepath.Join(filepath.Dir(plain), "*"+suffix))
	var choices []string
	for _, socket := range sockets {
		name := strings.TrimSuffix(filepath.Base(socket), suffix)
		if name == port || port == "" && len(sockets) == 1 {
			return socket, nil
		}
		if socket != plain {
			choices = append(choices, "--port "+name)
		}
	}
	switch {
	case port == "" && (len(sockets) == 0 || slices.Contains(sockets, plain)):
		return plain, nil
	case port == "":
		return "", fmt.Errorf("this host has %d masters: choose one with %s", len(choices), strings.Join(choices, " or "))
	case len(choices) == 0:
		return "", fmt.Errorf("saproxy-master@%s is not running: start it, or leave out --port", port)
	}
	return "", fmt.Errorf("saproxy-master@%s is not running: start it, or use %s", port, strings.Join(choices, " or "))
}
