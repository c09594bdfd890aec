package voucher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

const (
	// An attempt has leastTries, a retryPeriod apart. They fit within Patience, unless the node
	// itself is kept from running, for which the master is not to blame.
	leastTries  = 4
	retryPeriod = 65 * time.Millisecond
	// longReportPeriod is how often a report is sent that makes a check-in longer than one MAD.
	longReportPeriod = 10 * time.Second
)

// attempt gets one voucher, with its documents if they come in time. It goes on for as
// long as no query has to wait over Patience, so a short stall of the master goes unnoticed.
func (c *Client) attempt(ctx context.Context) (*Voucher, error) {
	deadline := time.Now().Add(max(Patience, time.Until(c.lastAsked.Add(Life))))
	a, err := c.exchange(ctx, deadline)
	if err != nil {
		c.locator.forget()
		return nil, err
	}
	c.locator.choose(a.to)
	c.signer = c.line.keys[0]
	c.fetchDocuments(ctx, a.voucher, a.to, deadline)
	c.passRulesOn()

	v := a.voucher
	c.last, c.lastAsked, c.form = v, a.asked, a.form
	if a.hasReport {
		c.reported = a.asked
	} else if v.Now.Incarnation != v.Since.Incarnation {
		c.reported = time.Time{}
	}
	if v.Since == (mad.Position{}) {
		v.FirstReading = mad.Digest{} // the changes since then were not given
	}
	return &Voucher{
		Asked: a.asked, Changed: v.Now != v.Since, LIDs: v.LIDs, GUIDs: v.GUIDs, Recheck: v.Recheck, Everything: v.Everything,
		Restarted: v.Now.Incarnation != v.Since.Incarnation, Reading: v.Reading, FirstReading: v.FirstReading,
		SM: v.SM, FullCoverage: v.FullCoverage, Ports: int(v.Ports), QoSKnown: v.QoSKnown, QoS: v.QoS, Classes: c.documents.parsed,
		Edition: v.Edition, PortList: v.PortList, Offers: v.Offers, Outdated: v.Outdated,
	}, nil
}

// exchange sends requests until one is answered. The first try goes to the master that
// answered last, and the others to every address.
func (c *Client) exchange(ctx context.Context, deadline time.Time) (answer, error) {
	defer c.line.abandon()
	retry := time.NewTimer(retryPeriod)
	defer retry.Stop()
	var problem error
	for sent, tries := false, 1; tries <= leastTries || time.Now().Before(deadline); {
		if drain(c.moved) {
			c.relocate()
		}
		c.mu.Lock()
		info := c.info
		c.mu.Unlock()
		targets, err := c.locator.targets(info, sent)
		if err != nil {
			return answer{}, err
		}
		for _, to := range targets {
			if err := c.ask(info, to, sent); err != nil {
				problem = fmt.Errorf("send to the master at LID %d: %w", to.LID, err)
			}
		}
		sent = sent || len(targets) > 0
		for waiting := true; waiting; {
			select {
			case <-ctx.Done():
				return answer{}, context.Cause(ctx)
			case <-retry.C:
				tries, waiting = tries+1, false
				retry.Reset(timeForTry(tries, deadline))
			case found := <-c.locator.found:
				c.locator.take(found)
				waiting = false
			case m := <-c.line.replies:
				if m.Attr() == mad.AttrDocument {
					c.takeDocument(m)
					continue
				}
				a, err := c.line.verify(m)
				var refusal refusalError
				switch {
				case err == nil:
					return a, nil
				case errors.As(err, &refusal) && len(c.locator.addresses) < 2:
					return answer{}, err
				case !errors.Is(err, errLate):
					problem = err
				}
			}
		}
	}
	return answer{}, c.explainSilence(problem)
}

// timeForTry returns how long the try with this number waits for its answer.
func timeForTry(try int, deadline time.Time) time.Duration {
	if try < leastTries {
		return retryPeriod
	}
	return min(retryPeriod, time.Until(deadline))
}

func (c *Client) explainSilence(problem error) error {
	switch {
	case problem != nil:
		return problem
	case c.locator.problem != nil:
		return c.locator.problem
	case c.locator.last == 0:
		return errors.New("the SA has not yet told the way to the master")
	}
	return fmt.Errorf("the master at LID %d did not answer", c.locator.last)
}

// ask sends a request in the form that was answered last. A master may have been replaced by one
// of another release, so a repeated request goes in both forms, of which a master answers one.
func (c *Client) ask(info port.Info, to port.Addr, repeated bool) error {
	checkIn := mad.CheckIn{Since: c.last.Now}
	var report mad.NodeReport
	if c.cfg.Report != nil {
		report = c.cfg.Report()
		report.Rules = c.documents.rules.held
		checkIn.GUID, checkIn.Report = info.GID.GUID(), &report
	}
	if c.cfg.Wanted != nil {
		checkIn.Wanted = c.cfg.Wanted()
	}
	var errs []error
	if repeated || c.form != mad.AttrVoucher {
		if (repeated || time.Since(c.reported) < longReportPeriod) && checkIn.Message().IsRMPP() {
			checkIn.Report = nil
		}
		checkIn.Nonce = c.line.open(request{form: mad.AttrCheckIn, since: checkIn.Since, to: to, hasReport: checkIn.Report != nil})
		errs = append(errs, c.line.send(checkIn.Message(), to, Life))
	}
	if repeated || c.form != mad.AttrCheckIn {
		errs = append(errs, c.line.send(mad.VoucherRequest{
			Nonce: c.line.open(request{form: mad.AttrVoucher, since: checkIn.Since, to: to}), Since: checkIn.Since, Fallback: true,
			GUID: checkIn.GUID, Hits: report.Hits, Policy: report.Policy, Rules: report.Rules,
			Name: report.Host, Version: report.Version, Degraded: strings.Join(report.Problems, "; "),
		}.Message(), to, Life))
	}
	return cmp.Or(errs...)
}

// fetchDocuments asks for the documents that v names and the node lacks, and waits for
// them briefly. One that comes later is delivered with a voucher of its own.
func (c *Client) fetchDocuments(ctx context.Context, v mad.Voucher, from port.Addr, deadline time.Time) {
	due := c.documents.want(v, time.Now())
	if len(due) == 0 {
		return
	}
	for _, digest := range due {
		// A request that cannot be sent is made again, like one that is lost.
		_ = c.line.send(mad.Document{Digest: digest}.Message(mad.Get), from, documentTimeout)
	}
	ctx, cancel := context.WithTimeout(ctx, min(retryPeriod, time.Until(deadline)))
	defer cancel()
	for !c.documents.complete() {
		select {
		case <-ctx.Done():
			return
		case m := <-c.line.replies:
			c.takeLate(m)
		}
	}
}
