package policy

import "github.com/saproxy/saproxy/mad"

// KernelShape is the way in which one of the kernel's clients asks for a path.
type KernelShape struct {
	Name   string
	Client Client
	Mask   mad.Mask
}

// KernelShapes returns the shapes of all path queries that Linux sends.
func KernelShapes() [4]KernelShape {
	return [...]KernelShape{
		{"ipoib", IPoIB, mad.MaskIPoIB},
		{"rdma_cm", RDMACM, mad.MaskRDMACM},
		{"rdma_cm6", RDMACM, mad.MaskRDMACM6},
		{"srp", SRP, mad.MaskSRP},
	}
}
