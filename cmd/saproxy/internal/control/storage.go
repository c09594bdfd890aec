package control

import "github.com/saproxy/saproxy/proxy"

// StorageCall lists the I/O units of one port: by default the first active one.
var StorageCall = Call[Ports, proxy.Storage]{Name: "storage"}
