package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/config"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy"
)

type explanation struct {
	Steps     []explainedStep `json:"steps"`
	Rule      string          `json:"rule"` // empty if none matches
	Action    policy.Action   `json:"action"`
	Held      bool            `json:"held"` // whether an answer to such a query is ever held
	Remark    string          `json:"remark,omitempty"`
	TTL       float64         `json:"ttl_seconds,omitempty"`
	Spread    bool            `json:"spread,omitempty"`
	ServiceID *mad.ServiceID  `json:"as_service_id,omitempty"`
	QoSClass  *mad.QoSClass   `json:"as_qos_class,omitempty"`
	SL        *mad.SL         `json:"sl,omitempty"`
	MTU       int             `json:"mtu_bytes,omitempty"`
	Rate      int             `json:"rate_mbps,omitempty"`
	Class     *control.Class  `json:"class,omitempty"`
}

type explainedStep struct {
	policy.Step
	Line int `json:"line"`
}

func newPolicyExplainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain [FILE]",
		Short: "Show which rule takes a query, and why",
		Long: `Try the file's rules on the query that the flags describe. The query has only the
fields that you give, and a field that it lacks meets no condition.
Without --class, it needs no daemon and no port.`,
		Example: "  saproxy policy explain --client rdma_cm --service-id 0x10603dc --pkey 0xffff",
	}
	q := policy.Query{Client: policy.MAD}
	method, attr := mad.Get, mad.AttrPathRecord
	cmd.Flags().TextVar(&q.Client, "client", q.Client, "the `CLIENT` that asks: ipoib, rdma_cm, srp, mad or api")
	cmd.Flags().StringVar(&q.Port, "port", "", "the `PORT` that it asks on, as in mlx5_0:1")
	host := cmd.Flags().String("host", "", "the `NAME` of the host that it asks on (default this one)")
	cmd.Flags().TextVar(&method, "method", method, "the `METHOD`, by name or number")
	cmd.Flags().TextVar(&attr, "attribute", attr, "the `ATTRIBUTE`, by name or number")
	var fields pathFlags
	fields.add(cmd)
	fields.addGID(cmd, "dgid", "destination", mad.PathDGID, &fields.record.DGID)
	fields.addGID(cmd, "sgid", "source", mad.PathSGID, &fields.record.SGID)
	daemon := controlFlag(cmd)
	withClass := cmd.Flags().Bool("class", false, "also ask the daemon for the QoS class that the master puts the query in")
	pickFile, asJSON := policyFile(cmd), jsonFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		file, err := pickFile(args)
		if err != nil {
			return err
		}
		cfg, err := config.Load(file)
		if err != nil {
			return usageError(err)
		}
		if q.Request, err = describedRequest(method, attr, fields); err != nil {
			return usageError(err)
		}
		thisHost, _ := os.Hostname()
		rules := cfg.Rules.OnHost(cmp.Or(*host, thisHost))
		treatment := proxy.Explain(rules, q)
		d := treatment.Decision
		e := explanation{Steps: []explainedStep{}, Rule: d.Rule, Action: d.Action, TTL: d.TTL.Seconds(), Held: treatment.Held, Remark: treatment.Remark, Spread: d.Spread}
		for _, s := range rules.Explain(q) {
			e.Steps = append(e.Steps, explainedStep{s, cfg.RuleLines[s.Index]})
		}
		if qos := d.QoS; qos != nil {
			e.ServiceID, e.QoSClass, e.SL, e.MTU, e.Rate = qos.ServiceID, qos.QoSClass, qos.SL, qos.MTU.Bytes(), qos.Rate.Mbps()
		}
		if *withClass {
			ctx, cancel := control.Promptly(cmd.Context())
			defer cancel()
			class, err := control.ClassCall.Do(ctx, *daemon, control.Class{
				Ports: control.Ports{Port: q.Port}, ServiceID: *cmp.Or(e.ServiceID, &fields.record.ServiceID), QoSClass: *cmp.Or(e.QoSClass, &fields.record.QoSClass),
			})
			if err != nil {
				return err
			}
			e.Class = &class
		}
		if *asJSON {
			return printJSON(cmd.OutOrStdout(), e)
		}
		err = printExplanation(cmd.OutOrStdout(), e.Steps, treatment)
		if c := e.Class; c != nil && err == nil {
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "class: it shares its entry with ServiceID %#x and QoSClass %d\n", uint64(c.ServiceID), c.QoSClass)
		}
		return err
	}
	return cmd
}

func describedRequest(method mad.Method, attr mad.Attr, f pathFlags) (mad.Message, error) {
	switch {
	case attr == mad.AttrPathRecord:
		return mad.NewRequest(method, attr, f.mask, f.record.Append(nil)), nil
	case f.mask == 0:
		return mad.NewRequest(method, attr, 0, nil), nil
	case attr != mad.AttrServiceRecord || f.mask&^(mad.PathServiceID|mad.PathPKey) != 0:
		return nil, errors.New("rules see those fields only in a PathRecord, and --service-id and --pkey in a ServiceRecord too")
	}
	var mask mad.Mask
	if f.mask.Has(mad.PathServiceID) {
		mask |= mad.ServiceServiceID
	}
	if f.mask.Has(mad.PathPKey) {
		mask |= mad.ServicePKey
	}
	return mad.NewRequest(method, attr, mask, mad.ServiceRecord{ID: f.record.ServiceID, PKey: f.record.PKey}.Append(nil)), nil
}

var actionEffects = map[policy.Action]string{
	policy.Cache:   "answer from what is held, else ask the SA and keep its answer",
	policy.Forward: "ask the SA, and keep nothing",
	policy.Refresh: "ask the SA, and keep its answer for others",
	policy.Deny:    "refuse, without asking the SA",
}

func printExplanation(out io.Writer, steps []explainedStep, t proxy.Treatment) error {
	d := t.Decision
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, s := range steps {
		verdict := "no"
		if s.Matched {
			verdict = "MATCH"
		}
		fmt.Fprintf(w, "line %d\t%s\t%s\t%s\n", s.Line, s.Rule, verdict, s.Reason)
	}
	if d.Rule == "" {
		fmt.Fprintln(w, "no rule matches, so the default applies")
	}
	if !t.Held && d.Action != policy.Deny {
		fmt.Fprintf(w, "%v: but such a query is never stored, so it is relayed (%s)\n", d.Action, t.Remark)
		return w.Flush()
	}
	fmt.Fprintf(w, "%v: %s\n", d.Action, actionEffects[d.Action])
	if t.Remark != "" && d.Action != policy.Deny {
		fmt.Fprintf(w, "  %s\n", t.Remark)
	}
	if d.TTL != 0 {
		fmt.Fprintf(w, "  keep it for %v while subscribed to notices\n", d.TTL)
	}
	if d.Spread {
		fmt.Fprintln(w, "  spread Gets over the paths that LMC gives")
	}
	if d.QoS != nil {
		fmt.Fprintf(w, "  while the SA has QoS on: %s\n", describeQoS(d.QoS))
	}
	return w.Flush()
}

func describeQoS(q *policy.QoS) string {
	var effects []string
	if q.ServiceID != nil {
		effects = append(effects, fmt.Sprintf("ask as ServiceID %#x", uint64(*q.ServiceID)))
	}
	if q.QoSClass != nil {
		effects = append(effects, fmt.Sprintf("ask as QoSClass %d", *q.QoSClass))
	}
	if q.SL != nil {
		effects = append(effects, fmt.Sprintf("set SL %d", *q.SL))
	}
	if q.MTU != 0 {
		effects = append(effects, fmt.Sprintf("cap the MTU at %v", q.MTU))
	}
	if q.Rate != 0 {
		effects = append(effects, fmt.Sprintf("cap the rate at %v", q.Rate))
	}
	return strings.Join(effects, ", ")
}
