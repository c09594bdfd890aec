package steer

import (
	"testing"

	"github.com/saproxy/saproxy/mad"
)

func TestAReportIsHeldBackOnlyIfTheSASendsIt(t *testing.T) {
	const qp, otherQP mad.QPN = 77, 78
	filter := mad.InformInfo{
		LIDBegin: mad.AnyLID, Generic: true, Subscribe: true, Type: mad.AnyType, Trap: mad.TrapPortUp, Producer: mad.AnyProducer,
	}
	// list gives the SA's list: a subscription from each QP, which 0 hides.
	list := func(l *subscriberList, qps ...mad.QPN) {
		var listed []mad.InformInfo
		for _, qp := range qps {
			info := filter
			info.QPN = qp
			listed = append(listed, info)
		}
		l.compare(listed)
	}
	for name, c := range map[string]struct {
		then func(*subscriberList)
		want bool
	}{
		"one appears":                     {func(l *subscriberList) { list(l); list(l, 0) }, true},
		"beside a dead program's":         {func(l *subscriberList) { list(l, 0); list(l, 0, 0) }, true},
		"the SA shows its QP":             {func(l *subscriberList) { list(l, qp) }, true},
		"the client repeats its Set":      {func(l *subscriberList) { list(l); list(l, 0); l.noteClient(qp, filter) }, true},
		"none appears":                    {func(l *subscriberList) { list(l); list(l) }, false},
		"one was there before":            {func(l *subscriberList) { list(l, 0); list(l, 0) }, false},
		"the SA shows another QP":         {func(l *subscriberList) { list(l); list(l, otherQP) }, false},
		"it may be another client's":      {func(l *subscriberList) { l.noteClient(otherQP, filter); list(l); list(l, 0) }, false},
		"it may be the proxy's":           {func(l *subscriberList) { list(l); l.noteOwn(filter); list(l, 0) }, false},
		"a new SM has not got it":         {func(l *subscriberList) { list(l); list(l, 0); list(l) }, false},
		"the SA no longer gives its list": {func(l *subscriberList) { list(l); list(l, 0); l.doubt() }, false},
	} {
		l := newSubscriberList()
		l.noteClient(qp, filter)
		c.then(l)
		if got := l.hearsFromSA(qp, mad.Notice{Generic: true, Trap: mad.TrapPortUp}); got != c.want {
			t.Errorf("%s: held back is %v", name, got)
		}
		if l.hearsFromSA(qp, mad.Notice{Generic: true, Trap: mad.TrapPortDown}) {
			t.Errorf("%s: another trap is held back", name)
		}
	}
}
