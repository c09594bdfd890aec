package mad

// ServiceRecordSize is a ServiceRecord's length on the wire.
const ServiceRecordSize = 176

// The components of a ServiceRecord before its data.
const (
	ServiceServiceID Mask = 1 << 0
	ServiceGID       Mask = 1 << 1
	ServicePKey      Mask = 1 << 2
	ServiceLease     Mask = 1 << 4
	ServiceKey       Mask = 1 << 5
	ServiceName      Mask = 1 << 6
)

// LeaseForever is the lease of a service that never expires.
const LeaseForever uint32 = 0xffffffff

// ServiceRecord advertises a service of a port.
type ServiceRecord struct {
	ID    ServiceID `json:"service_id"`
	GID   GID       `json:"gid"`
	PKey  PKey      `json:"pkey"`
	Lease uint32    `json:"lease"` // seconds
	Key   [16]byte  `json:"-"`     // a secret
	Name  string    `json:"name"`  // any bytes that the service chose: quote before printing
	Data  [64]byte  `json:"data"`
}

// ParseServiceRecord decodes the ServiceRecord at the start of b.
func ParseServiceRecord(b []byte) (ServiceRecord, error) {
	if len(b) < ServiceRecordSize {
		return ServiceRecord{}, short("ServiceRecord", b, ServiceRecordSize)
	}
	return ServiceRecord{
		ID: ServiceID(be.Uint64(b)), GID: GID(b[8:]), PKey: PKey(be.Uint16(b[24:])), Lease: be.Uint32(b[28:]),
		Key: [16]byte(b[32:]), Name: parseText(b[48:]), Data: [64]byte(b[112:]),
	}, nil
}

// Append appends the record's wire form to b.
func (s ServiceRecord) Append(b []byte) []byte {
	b = append(be.AppendUint64(b, uint64(s.ID)), s.GID[:]...)
	b = append(be.AppendUint16(b, uint16(s.PKey)), 0, 0)
	b = append(be.AppendUint32(b, s.Lease), s.Key[:]...)
	return append(appendText(b, s.Name), s.Data[:]...)
}
