package config

import (
	"fmt"
	"slices"
	"strings"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/ports"
)

// Includes reports whether the port with this name is to follow the master, if there is one.
// A device's name stands for its ports.
func (m Master) Includes(port string) bool {
	return len(m.Ports) == 0 || slices.ContainsFunc(m.Ports, func(name string) bool { return port == name || strings.HasPrefix(port, name+":") })
}

func parsePortName(s string) (string, error) {
	if strings.ContainsAny(s, ",*?[") {
		return "", fmt.Errorf(`%q is not one port: write a list, such as ["mlx5_0", "mlx5_1:1"]`, s)
	}
	return s, ports.Check(s)
}
