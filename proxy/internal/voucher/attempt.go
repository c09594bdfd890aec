package voucher

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

// retryPeriod gives an attempt four tries within Patience.
const retryPeriod = 65 * time.Millisecond

// attempt gets one voucher, with its documents if they come in time. It goes on for as
// long as no query has to wait over Patience, so a short stall of the master goes unnoticed.
func (c *Client) attempt(ctx context.Context) (*Voucher, error) {
	ctx, cancel := context.WithTimeout(ctx, max(Patience, time.Until(c.lastAsked.Add(Life))))
	defer cancel()
	a, to, err := c.exchange(ctx)
	if err != nil {
		c.locator.forget()
		return nil, err
	}
	c.locator.choose(to)
	c.fetchDocuments(ctx, a.voucher, to)

	v, last := a.voucher, c.last
	c.last, c.lastAsked = v, a.asked
	newSM := last.Now != mad.Position{} && v.SM != last.SM
	out := &Voucher{
		Asked: a.asked, Changed: v.Now != v.Since || newSM, LIDs: v.LIDs, GUIDs: v.GUIDs, Recheck: v.Recheck,
		Everything: v.Everything || newSM, Restarted: v.Now.Incarnation != v.Since.Incarnation,
		FullCoverage: v.FullCoverage, Ports: int(v.Ports), QoSKnown: v.QoSKnown, QoS: v.QoS,
	}
	c.documents.fill(out)
	return out, nil
}

// exchange sends requests until one is answered, and returns where that one went. The
// first try goes to the master that answered last, and the others to every address.
func (c *Client) exchange(ctx context.Context) (answer, port.Addr, error) {
	defer c.line.abandon()
	retry := time.NewTicker(retryPeriod)
	defer retry.Stop()
	var problem error
	for try := 0; ; try++ {
		if drain(c.moved) {
			c.locator.forget()
			c.line.abandon()
		}
		c.mu.Lock()
		info := c.info
		c.mu.Unlock()
		targets, err := c.locator.targets(info, try > 0)
		if err != nil {
			return answer{}, port.Addr{}, err
		}
		for _, to := range targets {
			if err := c.line.ask(c.request(info), to); err != nil {
				problem = fmt.Errorf("send to the master at LID %d: %w", to.LID, err)
			}
		}
		for waiting := true; waiting; {
			select {
			case <-ctx.Done():
				return answer{}, port.Addr{}, c.explainSilence(problem)
			case <-retry.C:
				waiting = false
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
					return a, a.to, nil
				case errors.As(err, &refusal) && len(c.cfg.Addresses) < 2:
					return answer{}, port.Addr{}, err
				case !errors.Is(err, errLate):
					problem = err
				}
			}
		}
	}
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

func (c *Client) request(info port.Info) mad.VoucherRequest {
	if c.cfg.Report == nil {
		return mad.VoucherRequest{Since: c.last.Now}
	}
	r := c.cfg.Report()
	return mad.VoucherRequest{
		Since: c.last.Now, GUID: info.GID.GUID(), Hits: r.Hits, Name: r.Name, Version: r.Version, Degraded: r.Degraded,
		Policy: r.Policy, Rules: c.documents.rules.held,
	}
}

// fetchDocuments asks for the documents that v names and the node lacks, and waits for
// them briefly. One that comes later is delivered with a voucher of its own.
func (c *Client) fetchDocuments(ctx context.Context, v mad.Voucher, from port.Addr) {
	due := c.documents.want(v, time.Now())
	if len(due) == 0 {
		return
	}
	for _, digest := range due {
		// A request that cannot be sent is made again, like one that is lost.
		_ = c.line.send(mad.Document{Digest: digest}.Message(mad.Get), from, documentTimeout)
	}
	ctx, cancel := context.WithTimeout(ctx, retryPeriod)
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
