package inspect

import (
	"github.com/saproxy/saproxy/cmd/saproxy/internal/capture"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/pcap"
	"github.com/saproxy/saproxy/proxy"
)

// maxPredicted is how many ports' caches a proxy.Predictor holds.
const maxPredicted = 64

// Prediction is a hit rate.
type Prediction struct {
	Queries uint64  `json:"queries"`
	Hits    uint64  `json:"hits"`
	HitRate float64 `json:"hit_rate"`
	// Sampled means that there were more requesting ports than maxPredicted, and only the first count.
	Sampled bool `json:"sampled,omitempty"`
}

// predictor gives each requesting port a cache of its own, as if saproxy ran on all.
type predictor struct {
	*proxy.Predictor
	names   map[requester]string
	sampled bool
}

func (p *predictor) add(r *pcap.Record) {
	m := r.Message
	request := !m.Method().IsResponse() && m.Method() != mad.Report
	// Of a proxy's own traffic, only the news matters: notices, and whether QoS is on.
	news := m.Method() == mad.Report || !request && m.Attr() == mad.AttrClassPortInfo
	if r.Upstream && !news || r.Repeat || r.Cut() {
		return
	}
	who := requester{port: r.Port, lid: r.Dst.LID}
	if request {
		who.lid = r.Src.LID
	}
	if r.Request != nil {
		who.port = r.Request.Port
	}
	name, known := p.names[who]
	if !known && m.Method() == mad.Report {
		// A tap records a Report on another interface than its subscriber's queries.
		for other, otherName := range p.names {
			if other.lid == who.lid {
				name, known = otherName, true
			}
		}
	}
	if !known && len(p.names) == maxPredicted {
		p.sampled = p.sampled || request
		return
	}
	if !known {
		// Rules match on the port's name, so its first requester goes by that.
		name = who.port
		for _, taken := range p.names {
			if taken == who.port {
				name = who.String()
			}
		}
		p.names[who] = name
	}
	p.Observe(r.Time, name, capture.ClientOf(r), m)
}

func (p *predictor) prediction() Prediction {
	queries, hits := p.Result()
	return Prediction{queries, hits, share(hits, queries), p.sampled}
}
