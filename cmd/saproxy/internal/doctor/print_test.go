package doctor

import (
	"fmt"
	"strings"
	"testing"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

func TestPortsThatAreAlikeShareALine(t *testing.T) {
	var r Report
	for i := range 8 {
		info := port.Info{State: port.Active, LID: mad.LID(i + 1)}
		if i == 5 {
			info.State = port.Down
		}
		r.Findings = append(r.Findings, checkState(check{"state", fmt.Sprintf("mlx5_%d:1", i)}, info, nil))
	}
	var out strings.Builder
	r.Print(&out, view.Terminal{Width: 60})
	const want = `ok    mlx5_[0-4,6-7]:1 state  active
fail  mlx5_5:1 state          the link is down
                              fix: check the cable and the
                                   switch's port

7 ok, 0 warned, 1 failed
`
	if out.String() != want {
		t.Errorf("got\n%s\nwant\n%s", &out, want)
	}
}
