package fetch

import (
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/saproxy/saproxy/proxy/internal/cache"
	"github.com/saproxy/saproxy/proxy/internal/fabric"
	"github.com/saproxy/saproxy/proxy/internal/loop"
	"github.com/saproxy/saproxy/proxy/internal/store"
)

const (
	// minGap is the least time between two fetches of one table that no user asked for.
	minGap = cache.Settle
	// After a table fails, it is not asked for during a time that doubles.
	firstBackoff = time.Minute
	lastBackoff  = 30 * time.Minute

	maxBackoffs = 256
)

// backoffs says when each table may be asked for again. It outlasts flushes.
type backoffs struct {
	tables *simplelru.LRU[store.TableID, backoff]
}

type backoff struct {
	err    error // nil if the table itself is not to blame
	period time.Duration
	until  loop.Time
}

func newBackoffs() backoffs {
	tables, _ := simplelru.NewLRU[store.TableID, backoff](maxBackoffs, nil)
	return backoffs{tables}
}

func (b backoffs) until(id store.TableID) loop.Time {
	last, _ := b.tables.Peek(id)
	return last.until
}

// started notes that a table is being asked for.
func (b backoffs) started(id store.TableID, now loop.Time) {
	last, _ := b.tables.Peek(id)
	last.until = now + minGap
	b.tables.Add(id, last)
}

// failed notes a failure. err is nil for one that is not the table's fault. It reports
// whether this is the first of a run that is.
func (b backoffs) failed(id store.TableID, err error, now loop.Time) (first bool) {
	last, _ := b.tables.Peek(id)
	first, period := err != nil && last.err == nil, minGap
	if first {
		period = firstBackoff
	} else if err != nil {
		period = min(2*last.period, lastBackoff)
	}
	b.tables.Add(id, backoff{err, period, now + fabric.Between(1, 1.25, period)})
	return first
}

func (b backoffs) succeeded(id store.TableID) { b.tables.Add(id, backoff{until: b.until(id)}) }

// degraded names the failures, but not those of tables that nobody has wanted since.
func (b backoffs) degraded(now loop.Time) (lines []string) {
	for _, id := range b.tables.Keys() {
		if last, _ := b.tables.Peek(id); last.err != nil && now < last.until+last.period {
			lines = append(lines, fmt.Sprintf("no %v tables, so single queries do their work: %v", id.Attr, last.err))
		}
	}
	slices.Sort(lines)
	return slices.Compact(lines)
}
