package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/bench"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/ports"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy"
)

// benchReport is what "bench --json" prints.
type benchReport struct {
	Port      string         `json:"port"`
	Simulated bool           `json:"simulated"`
	Queries   int            `json:"queries"` // distinct ones
	InFlight  int            `json:"in_flight"`
	Rounds    int            `json:"rounds"`
	Seconds   float64        `json:"round_seconds"`
	Targets   []bench.Result `json:"targets"`
}

func newBenchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure an SA or a proxy with real clients' queries",
		Long: `Bench asks for paths as real clients do, as fast as each target answers. The targets
take turns, each answer is compared with the SA's, and medians are printed.

While the SA is the target, other nodes' queries wait behind these. To spare it,
give --target local. The exit status is 1 if an answer was wrong or missing.`,
		Example: "  saproxy bench\n  saproxy bench --port mlx5_0:1 --target local --shape rdma_cm --peers 2000\n  saproxy bench --port sim --json",
		Args:    cobra.NoArgs,
	}
	plan, flags := bench.DefaultPlan(), cmd.Flags()
	spec := flags.String("port", "", "the `PORT` to ask from (default: the first InfiniBand port)")
	flags.StringSliceVar(&plan.Targets, "target", nil, "whom to load: sa, local or a `LID` (default: sa, and local if a proxy runs)")
	shapes := flags.StringSlice("shape", nil, "ask like this `CLIENT`: "+bench.ShapeNames()+" (default: all but ipoib, which a proxy forwards)")
	numberFlag(cmd, "sa", "the `LID` of the SA that gives the right answers (default: the port's SM)", 0xffff, func(lid mad.LID) { plan.SA = lid })
	flags.IntVar(&plan.Peers, "peers", plan.Peers, "destinations to ask for")
	flags.IntVar(&plan.InFlight, "in-flight", plan.InFlight, "queries kept waiting for an answer")
	flags.IntVar(&plan.Rounds, "rounds", plan.Rounds, "turns of each target")
	flags.DurationVar(&plan.Duration, "duration", plan.Duration, "length of a turn")
	asJSON := jsonFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if flags.Changed("shape") {
			if plan.Shapes, err = bench.ParseShapes(*shapes); err != nil {
				return usageError(err)
			}
		}
		if err := plan.Check(); err != nil {
			return usageError(err)
		}
		if *spec == "" {
			found, err := ports.List()
			if len(found) == 0 {
				return errors.Join(err, errors.New("this host has no InfiniBand port: try --port sim"))
			}
			*spec = found[0]
		} else if err := ports.Check(*spec); err != nil {
			return usageError(err)
		}
		report, err := runBench(cmd, *spec, plan)
		if err != nil {
			return err
		}
		if *asJSON {
			err = printJSON(cmd.OutOrStdout(), report)
		} else {
			err = bench.Print(cmd.OutOrStdout(), report.Targets)
		}
		return errors.Join(err, bench.Check(report.Targets))
	}
	return cmd
}

func runBench(cmd *cobra.Command, spec string, plan bench.Plan) (benchReport, error) {
	ctx, stop := interruptible(cmd)
	defer stop()
	open := ports.OpenDirect
	if plan.SA != 0 {
		open = ports.Open
	}
	p, err := open(spec)
	if err != nil {
		return benchReport{}, err
	}
	defer p.Close()
	if ports.KindOf(spec) == ports.Sim { // private to this process, so no daemon can be on it
		engine, err := proxy.New(p, proxy.DefaultConfig())
		if err != nil {
			return benchReport{}, err
		}
		defer engine.Close()
	}
	note := func(text string) { fmt.Fprintln(cmd.ErrOrStderr(), text) }
	targets, err := plan.Prepare(ctx, p, note)
	if err != nil {
		return benchReport{}, err
	}
	report := benchReport{
		Port: p.Name(), Simulated: !ports.IsUmad(spec), Queries: len(targets[0].Queries),
		InFlight: plan.InFlight, Rounds: plan.Rounds, Seconds: plan.Duration.Seconds(),
	}
	note(fmt.Sprintf("%s: %d distinct queries, %d in flight, %d rounds of %v for each target",
		report.Port, report.Queries, plan.InFlight, plan.Rounds, plan.Duration))
	if report.Simulated {
		note("this fabric is simulated, so its rates are not a real fabric's")
	}
	report.Targets, err = bench.Compare(ctx, plan.Load, plan.Rounds, targets)
	return report, err
}
