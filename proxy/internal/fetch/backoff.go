package fetch

import (
	"fmt"
	"slices"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/fabric"
	"github.com/saproxy/saproxy/proxy/internal/loop"
	"github.com/saproxy/saproxy/proxy/internal/store"
)

// After a table fails, no other of its attribute is asked for during a time that doubles.
const (
	firstBackoff  = time.Minute
	lastBackoff   = 30 * time.Minute
	outageBackoff = 10 * time.Second
)

// backoffs says when tables may be asked for again.
type backoffs map[mad.Attr]backoff

type backoff struct {
	err    error // nil if the table itself is not to blame
	period time.Duration
	until  loop.Time
}

func (b backoffs) until(id store.TableID) loop.Time { return b[id.Attr].until }

// failed notes a failure. err is nil for one that is not the table's fault. It reports
// whether this is the first of a run that is.
func (b backoffs) failed(id store.TableID, err error, now loop.Time) (first bool) {
	last, period := b[id.Attr], outageBackoff
	if first = err != nil && last.err == nil; first {
		period = firstBackoff
	} else if err != nil {
		period = min(2*last.period, lastBackoff)
	}
	b[id.Attr] = backoff{err, period, now + fabric.Between(0.75, 1.25, period)}
	return first
}

func (b backoffs) succeeded(id store.TableID) { delete(b, id.Attr) }

func (b backoffs) degraded() (lines []string) {
	for attr, last := range b {
		if last.err != nil {
			lines = append(lines, fmt.Sprintf("no %v tables, so single queries do their work: %v", attr, last.err))
		}
	}
	slices.Sort(lines)
	return lines
}
