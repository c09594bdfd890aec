package proxy

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/time/rate"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/fabric"
	"github.com/saproxy/saproxy/proxy/internal/loop"
	"github.com/saproxy/saproxy/proxy/internal/store"
	"github.com/saproxy/saproxy/proxy/sa"
)

// maxUnanswered is how many queries in a row Verify lets fail before it gives up.
const maxUnanswered = 3

// Verified is what the SA says now about one held answer.
type Verified struct {
	Entry       Entry           `json:"entry"`
	Status      mad.Status      `json:"status"`         // the SA's
	Path        *mad.PathRecord `json:"path,omitempty"` // the SA's first
	Differences []Difference    `json:"differences,omitempty"`
	Fixed       bool            `json:"fixed,omitempty"` // what was held about its port is dropped
	Error       string          `json:"error,omitempty"` // why it could not be compared
	Done        int             `json:"done"`            // answers, this one included
	Total       int             `json:"total"`
}

// Difference is a field, named as in JSON, in which a held answer differs from the SA's.
type Difference struct {
	Field string `json:"field"`
	Held  string `json:"held"`
	SA    string `json:"sa"`
}

func differencesOf(fields []store.Field) (differences []Difference) {
	for _, f := range fields {
		differences = append(differences, Difference{f.Name, f.Held, f.SA})
	}
	return differences
}

// Verify asks the SA again for each answer that Rows would list and that has not expired,
// with that answer's own query, and tells report of each. It takes at most a fiftieth of
// the SA's time. It changes nothing, except that with fix it drops the answers that differ.
func (e *Engine) Verify(ctx context.Context, selection Selection, fix bool, report func(Verified)) error {
	if _, err := e.awaitPort(ctx); err != nil {
		return err
	}
	if err := e.awaitVoucher(ctx); err != nil {
		return err
	}
	var held []heldAnswer
	for _, h := range e.selected(selection) {
		if e.loop.Now()-h.fetched < h.lifetime {
			held = append(held, h)
		}
	}
	pace, unanswered := rate.NewLimiter(rate.Every(fabric.LonePace), int(10*time.Millisecond/fabric.LonePace)), 0
	for i, h := range held {
		if err := pace.Wait(ctx); err != nil {
			return err
		}
		v, err := e.verify(ctx, h, fix)
		unanswered++
		if !errors.Is(err, sa.ErrTimeout) {
			unanswered = 0
		}
		if ctx.Err() != nil || errors.Is(err, sa.ErrNoSA) || unanswered == maxUnanswered {
			return fmt.Errorf("verify %s, after %d of %d answers: %w", e.name, i, len(held), errors.Join(err, context.Cause(ctx)))
		}
		if err != nil {
			v.Error = err.Error()
		}
		v.Done, v.Total = i+1, len(held)
		report(v)
	}
	return nil
}

// verify takes the lock itself.
func (e *Engine) verify(ctx context.Context, h heldAnswer, fix bool) (Verified, error) {
	v := Verified{Entry: h.describe(e.loop.Now())}
	resp, err := e.sa.DoWith(ctx, h.question.Request(), sa.Options{Alone: true, Lane: loop.LaneRefresh})
	if err != nil {
		return v, err
	}
	v.Status = resp.Status()
	answer, ok := h.question.Read(resp)
	if !ok {
		return v, fmt.Errorf("the SA's response, with status %v, says nothing about the fabric", v.Status)
	}
	if !answer.Negative() {
		v.Path = new(answer.Path(0))
	}
	e.loop.Do(func() {
		mismatch := e.store.Compare(h.question, &h.answer, &answer)
		if mismatch == nil {
			return
		}
		if e.store.Holds(&h.question.Key) { // else a change was announced meanwhile
			e.fabric.CountDifference()
		}
		v.Differences = differencesOf(mismatch.Fields())
		if fix {
			e.invalidate(changeFor(mismatch))
			v.Fixed = true
		}
	})
	return v, nil
}

// changeFor returns the change that drops a wrong answer, and all others about its port.
func changeFor(m *store.Mismatch) store.Change {
	if m.Held.Negative() {
		return store.Change{Kind: store.LIDs, Cause: store.CauseManual}
	}
	return store.Change{Kind: store.PortArrived, Cause: store.CauseManual, GUID: m.Held.Path(0).DGID.GUID()}
}
