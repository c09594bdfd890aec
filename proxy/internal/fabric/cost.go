package fabric

import "time"

// Load is work for the SA.
type Load struct {
	Queries int64
	Records int64 // in the responses
}

// Add adds more to l.
func (l *Load) Add(more Load) {
	l.Queries += more.Queries
	l.Records += more.Records
}

// Time returns how long the work takes OpenSM, whose records cost more with QoS on.
func (l Load) Time(qos bool) time.Duration {
	b := Budget{dearRecords: qos}
	return time.Duration(l.Queries)*getCost + time.Duration(l.Records)*getCost/time.Duration(b.recordsPerGet())
}
