package store

import (
	"fmt"
	"reflect"
	"strings"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/internal/cache"
)

// Mismatch is a held answer that the SA no longer gives, though no change explains it.
// Whatever caused it, such as a partition or QoS edit, may have changed any other.
type Mismatch struct {
	Question Question
	Held, SA cache.Answer
}

// OnlySL reports whether the paths differ in nothing but their SL.
func (m *Mismatch) OnlySL() bool { return m.Held.Same(&m.SA, true) }

// Field is a field in which two answers differ, named as in JSON.
type Field struct{ Name, Held, SA string }

// Fields returns how the answers differ: in their status, their number of records, or the
// fields of the first record that differs.
func (m *Mismatch) Fields() []Field {
	held, sa := &m.Held, &m.SA
	switch {
	case held.Status != sa.Status:
		return []Field{{"status", held.Status.String(), sa.Status.String()}}
	case held.Len() != sa.Len():
		return []Field{{"records", fmt.Sprint(held.Len()), fmt.Sprint(sa.Len())}}
	case m.Question.Key.IsNode():
		was, _ := mad.ParseNodeRecord(held.Data)
		is, _ := mad.ParseNodeRecord(sa.Data)
		return differingFields(was, is)
	}
	for i := range held.Len() {
		if fields := differingFields(held.Path(i), sa.Path(i)); fields != nil {
			return fields
		}
	}
	return []Field{{"reserved bits", "", ""}}
}

func differingFields[T mad.PathRecord | mad.NodeRecord](held, sa T) (fields []Field) {
	is := reflect.ValueOf(sa)
	for field, was := range reflect.ValueOf(held).Fields() {
		if now := is.FieldByIndex(field.Index); !was.Equal(now) {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			fields = append(fields, Field{name, fmt.Sprint(was), fmt.Sprint(now)})
		}
	}
	return fields
}

// String lists the fields, as in "sl 3 to 5".
func (m *Mismatch) String() string {
	var parts []string
	for _, f := range m.Fields() {
		parts = append(parts, fmt.Sprintf("%s %s to %s", f.Name, f.Held, f.SA))
	}
	return strings.Join(parts, ", ")
}

// Comparisons returns how often Compare was called.
func (s *Store) Comparisons() uint64 { return s.comparisons }

// Compare is Differ for an answer that no change has put in doubt, so that it counts as evidence.
func (s *Store) Compare(q Question, held, sa *cache.Answer) *Mismatch {
	s.comparisons++
	return s.Differ(q, held, sa)
}

// Differ returns the mismatch between a held answer and the SA's, or nil.
func (s *Store) Differ(q Question, held, sa *cache.Answer) *Mismatch {
	if held.Same(sa, s.view.RandomSL) {
		return nil
	}
	return &Mismatch{q, *held, *sa}
}
