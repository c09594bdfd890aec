package host

import (
	"net"

	"github.com/saproxy/saproxy/mad"
)

// An IPoIB link-layer address is a byte of flags, a QPN and the port's GID.
const ipoibAddressSize, ipoibGIDOffset = 20, 4

// IPoIBPorts returns the ports with an IPoIB interface that is up and has an address. The
// link-local one that every interface gives itself does not count.
func IPoIBPorts() ([]mad.GUID, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	var ports []mad.GUID
	for _, i := range interfaces {
		if len(i.HardwareAddr) != ipoibAddressSize || i.Flags&net.FlagUp == 0 {
			continue
		}
		addrs, err := i.Addrs()
		if err != nil {
			return nil, err
		}
		for _, a := range addrs {
			if ip, ok := a.(*net.IPNet); ok && (ip.IP.To4() != nil || !ip.IP.IsLinkLocalUnicast()) {
				ports = append(ports, mad.GID(i.HardwareAddr[ipoibGIDOffset:]).GUID())
			}
		}
	}
	return ports, nil
}
