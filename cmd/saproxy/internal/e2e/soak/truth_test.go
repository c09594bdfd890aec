package soak

import (
	"fmt"
	"slices"
	"sync"
	"time"
	"unsafe"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/bench"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port/sim"
)

// A question is a query that one node asks again and again.
type question struct {
	node    int
	shape   bench.Shape
	request mad.Message
	current mad.Message
	former  []formerAnswer
}

// A formerAnswer was the SA's until a change, and may be given for a while after it.
type formerAnswer struct {
	answer  mad.Message
	change  string
	changed time.Time
	bound   time.Duration
}

// truth follows the SA's answer to each question, and judges the proxies' by it.
type truth struct {
	fabric    *sim.Fabric
	questions []*question
	worst     time.Duration // the bound when all else fails

	mu        sync.Mutex
	unsettled time.Time // until then a notice may go missing
	// oldClasses is until when nodes may have the classes of a former QoS policy, and so give
	// one ServiceID the SL of another.
	oldClasses time.Time
}

// record notes which answers a change has ended.
func (t *truth) record(change string, bound time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	if now.Before(t.unsettled) {
		bound = t.worst
	}
	for _, q := range t.questions {
		// The SA does not answer a node that is down.
		if answer := t.fabric.Answer(q.node, q.request); answer != nil && !bench.Same(answer, q.current) {
			q.former = slices.DeleteFunc(q.former, func(f formerAnswer) bool { return now.Sub(f.changed) > f.bound+time.Minute })
			q.former, q.current = append(q.former, formerAnswer{q.current, change, now, bound}), answer
		}
	}
}

// size returns the bytes that the former answers take. It grows for as long as they are kept.
func (t *truth) size() (bytes int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, q := range t.questions {
		bytes += int64(cap(q.former)) * int64(unsafe.Sizeof(formerAnswer{}))
		for _, f := range q.former {
			bytes += int64(cap(f.answer))
		}
	}
	return bytes
}

// disturb runs something that can make the proxies miss a notice. The bounds that are
// running become the worst, and so do those that start before the proxies have recovered.
func (t *truth) disturb(disturbance func()) {
	t.mu.Lock()
	if time.Now().Before(t.oldClasses) {
		t.oldClasses = time.Now().Add(t.worst)
	}
	for _, q := range t.questions {
		for i, f := range q.former {
			if time.Since(f.changed) <= f.bound {
				q.former[i].bound = t.worst
			}
		}
	}
	t.mu.Unlock()
	disturbance()
	t.unsettle(recovery)
}

// unsettle gives the worst bound to the changes within d from now.
func (t *truth) unsettle(d time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unsettled = time.Now().Add(d)
}

// editClasses notes an edit of the QoS policy under a master.
func (t *truth) editClasses(bound time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if time.Now().Before(t.unsettled) {
		bound = t.worst
	}
	if until := time.Now().Add(bound); until.After(t.oldClasses) {
		t.oldClasses = until
	}
}

func withoutSL(m mad.Message) mad.Message {
	if m == nil || m.Attr() != mad.AttrPathRecord || m.Status() != mad.StatusOK {
		return m
	}
	m = slices.Clone(m)
	for record := range m.Records() {
		record[53] &^= 0xf
	}
	return m
}

// settle ends the bounds of all changes after a time.
func (t *truth) settle(after time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, q := range t.questions {
		for i, f := range q.former {
			if f.changed.After(after) {
				q.former[i].bound = min(f.bound, time.Since(f.changed))
			}
		}
	}
}

// judge reports an answer that the SA would not have given at any time within the bounds
// before it was asked for, or since.
func (t *truth) judge(q *question, asked time.Time, got mad.Message) (stale bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	same := bench.Same
	if asked.Before(t.oldClasses) {
		same = func(a, b mad.Message) bool { return bench.Same(withoutSL(a), withoutSL(b)) }
	}
	if same(got, q.current) || same(got, t.fabric.Answer(q.node, q.request)) {
		return false, nil
	}
	why := "the SA has not said that lately"
	for _, f := range q.former {
		if !same(got, f.answer) {
			continue
		}
		age := asked.Sub(f.changed)
		if age <= f.bound {
			return true, nil
		}
		why = fmt.Sprintf("that ended %v before with %q, whose bound is %v", age, f.change, f.bound)
	}
	return false, fmt.Errorf("node %d, %s query: got %s, but %s; want %s", q.node, q.shape.Name, bench.Describe(got), why, bench.Describe(q.current))
}
