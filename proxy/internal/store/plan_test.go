package store

import (
	"testing"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
)

func TestARulesRateCapsEveryCodeThatIsNotKnownToBeSlower(t *testing.T) {
	const gbps25, gbps100 mad.Rate = 15, 16
	for rate, want := range map[mad.Rate]mad.Rate{gbps25: gbps25, 20: 20, 17: gbps100, 25: gbps100, 26: gbps100, 63: gbps100, 0: gbps100} {
		resp := request(entryMask, 2).AppendReply(nil, mad.PathRecordSize, mad.PathRecord{Rate: rate}.Append(nil))
		applyQoS(resp, &policy.QoS{Rate: gbps100})
		if path, _ := mad.ParsePathRecord(resp.Data()); path.Rate != want {
			t.Errorf("a path of %v got %v, want %v", rate, path.Rate, want)
		}
	}
}
