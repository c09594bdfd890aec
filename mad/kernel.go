package mad

// The component masks of the path queries that Linux sends.
const (
	MaskIPoIB   = maskKernel | PathTClass
	MaskSRP     = maskKernel | PathServiceID
	MaskRDMACM  = maskKernel | PathServiceID | PathReversible | PathQoSClass // for an IPv4 address
	MaskRDMACM6 = maskKernel | PathServiceID | PathReversible | PathTClass   // for an IPv6 address

	maskKernel = PathDGID | PathSGID | PathNumbPath | PathPKey
)

// TCPService returns the ServiceID with which rdma_cm connects to a port number in its
// TCP port space, RDMA_PS_TCP.
func TCPService(port uint16) ServiceID { return 0x0106<<16 | ServiceID(port) }
