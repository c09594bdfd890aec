package watch

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/opensm"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/qospolicy"
	"github.com/saproxy/saproxy/mad"
)

// The pause between searches for OpenSM doubles. At its start it answers a moment before
// it writes its dump.
const firstSearchPause, longestSearchPause = pollPeriod, 30 * time.Second

// fileWatch turns what is known of OpenSM's files into coverage, changes and classes.
// It belongs to the poller's goroutine.
type fileWatch struct {
	cfg       Config
	classes   *classSurvey
	witnesses *witnessSurvey

	sm         *opensm.SM // nil while the active SM is not found on this host
	nextSearch time.Time
	pause      time.Duration

	policy    opensm.Policy // as last parsed
	parsed    *qospolicy.Classes
	parseErr  error
	leftovers bool // OpenSM holds rules of an earlier policy, which its next sweep drops
}

func (w *fileWatch) found() bool { return w.sm != nil }

// forget is for when the SM is another process.
func (w *fileWatch) forget() {
	*w = fileWatch{cfg: w.cfg, classes: w.classes, witnesses: w.witnesses}
	w.classes.withdraw("OpenSM's files are out of reach")
}

// processEnded reports whether the OpenSM that was found has ended.
func (w *fileWatch) processEnded() bool {
	return w.sm != nil && !w.cfg.Host.Running(w.sm.PID)
}

// find looks for the process of the SM with this GUID, unless it is known or was just looked for.
func (w *fileWatch) find(guid mad.GUID, now time.Time, qos bool) {
	if w.sm != nil || now.Before(w.nextSearch) {
		return
	}
	sm, err := opensm.Find(w.cfg.Host, w.cfg.OpenSMConfig, guid, now)
	if err != nil {
		w.pause = min(max(2*w.pause, firstSearchPause), longestSearchPause)
		w.nextSearch = now.Add(w.pause)
		w.cfg.Ledger.SetLimit(topicFiles, err.Error())
		w.cfg.Ledger.SetLimit(topicEngine, "it is not known without OpenSM's files")
		return
	}
	w.sm = sm
	limit := ""
	if perPair, known := sm.SLPerPair(); perPair {
		limit = fmt.Sprintf("%s gives each pair of ports an SL, which any sweep may change", sm.Engines)
	} else if !known {
		limit = fmt.Sprintf("it is not known whether %q gives each pair of ports an SL", sm.Engines)
	}
	w.publish(qos)
	w.cfg.Ledger.SetLimit(topicEngine, limit)
}

// poll reports whether OpenSM has dumped the subnet, as it does after a heavy sweep.
func (w *fileWatch) poll(now time.Time, qos bool) bool {
	if w.sm == nil {
		return false
	}
	dumped := w.sm.Poll(now)
	if limit := w.sm.Limit(qos); limit != "" { // only a sweep lifts it, after its change is posted
		w.publish(qos)
	}
	return dumped
}

// swept returns why a sweep may have changed any path, or "" if the files give no reason.
func (w *fileWatch) swept(sweep opensm.Sweep, dumped, qos bool) string {
	if w.sm == nil {
		return ""
	}
	edited := w.sm.Swept(sweep, qos)
	perPair, _ := w.sm.SLPerPair()
	switch {
	case len(edited) > 0:
		return "OpenSM swept after an edit of " + strings.Join(edited, " and ")
	case w.leftovers && qos:
		if sweep.Whole {
			w.sm.ForgetEarlier()
		}
		return "OpenSM dropped the rules that a faulty QoS policy left behind"
	case perPair && dumped:
		return "OpenSM swept under a routing engine that gives each pair an SL"
	}
	return ""
}

// publish brings coverage and classes up to date with the files.
func (w *fileWatch) publish(qos bool) {
	if !qos {
		w.classes.withdraw("QoS is off")
	}
	if w.sm == nil {
		if qos {
			w.classes.withdraw("OpenSM's files are out of reach")
		}
		return
	}
	w.cfg.Ledger.SetLimit(topicFiles, w.sm.Limit(qos))
	if !qos {
		return
	}
	policy, err := w.sm.Policy()
	if err != nil {
		w.classes.withdraw(err.Error())
		return
	}
	w.parse(policy)
	w.leftovers = w.parseErr == nil && policy.Loaded && w.parsed.Leftovers
	switch {
	case w.parseErr != nil:
		w.classes.withdraw(fmt.Sprintf("%s: %v", policy.Path, w.parseErr))
	case !policy.Loaded:
		w.classes.withdraw(opensm.NotLoaded(policy.Path))
	default:
		w.classes.offer(w.parsed)
		if !w.leftovers {
			w.sm.ForgetEarlier()
			w.policy.Earlier = nil
		}
	}
}

func (w *fileWatch) parse(policy opensm.Policy) {
	policy.Earlier = slices.DeleteFunc(slices.Clone(policy.Earlier), func(text []byte) bool { return bytes.Equal(text, policy.Text) })
	if w.parsed != nil && bytes.Equal(policy.Text, w.policy.Text) && len(policy.Earlier) == len(w.policy.Earlier) {
		return
	}
	parsed, err := qospolicy.Parse(policy.Text, policy.Earlier...)
	w.policy, w.parsed, w.parseErr = policy, &parsed, err
	// A reroute on OpenSM's console loads the policy, and shows in nothing but the paths.
	w.witnesses.cover(parsed)
}
