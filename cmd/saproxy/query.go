package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/target"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/sa"
)

const queryHelp = targetHelp + ` The flags say which, where that is unclear.

Exit status: 0 found, 1 not found, no answer or a cut table, 2 bad usage.`

func newQueryCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "query", Short: "Look up paths, nodes and services"}
	cmd.AddCommand(newQueryPathCommand(), newQueryNodeCommand(), newQueryServiceCommand(), newQueryStorageCommand())
	return cmd
}

func newQueryPathCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "path [TARGET]",
		Short: "Show the path to a port, or to each port of a node",
		Long:  "Show the path from this port to each of the target's ports, or to every port." + queryHelp,
		Example: `  saproxy query path node3
  saproxy query path 10.0.0.5 --as rdma_cm --tcp-port 988
  saproxy query path --lid 5 --all --direct`,
	}
	var fields pathFlags
	var o sa.PathOptions
	fields.add(cmd)
	cmd.Flags().BoolVar(&o.All, "all", false, "show every path that LMC gives")
	cmd.Flags().BoolVar(&o.Reversible, "reversible", false, "ask for a reversible path, as rdma_cm does")
	route := routeFlags(cmd)
	cmd.Flags().TextVar(&route.client, "as", policy.API, "send the query of this `CLIENT`: ipoib, rdma_cm or srp; or mad, for its rules alone")
	completeWith(cmd, "as", "ipoib", "rdma_cm", "srp", "mad")
	cmd.MarkFlagsMutuallyExclusive("as", "from")
	setQuery(cmd, route, func(ctx context.Context, l sa.Lookup, t sa.Target) ([]mad.PathRecord, error) {
		o.PKey = ifSet(fields, mad.PathPKey, fields.record.PKey)
		o.ServiceID = ifSet(fields, mad.PathServiceID, fields.record.ServiceID)
		o.QoSClass = ifSet(fields, mad.PathQoSClass, fields.record.QoSClass)
		o.TClass = ifSet(fields, mad.PathTClass, fields.record.TClass)
		return pathsAs(ctx, l, route.client, t, o)
	}, "DGID\tDLID\tSLID\tP_KEY\tSL\tMTU\tRATE", func(p mad.PathRecord) string {
		return fmt.Sprintf("%v\t%d\t%d\t%v\t%d\t%v\t%v", p.DGID, p.DLID, p.SLID, p.PKey, p.SL, p.MTU, p.Rate)
	})
	return cmd
}

func ifSet[T any](f pathFlags, bit mad.Mask, v T) *T {
	if !f.mask.Has(bit) {
		return nil
	}
	return &v
}

var nodeTypeNames = map[mad.NodeType]string{mad.NodeCA: "ca", mad.NodeSwitch: "switch", mad.NodeRouter: "router"}

func newQueryNodeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "node [TARGET]",
		Short:   "Show a node's ports, with their LIDs and GUIDs",
		Long:    "Show the NodeRecord of each of the target's ports, or of every port." + queryHelp,
		Example: "  saproxy query node --lid 5",
	}
	setQuery(cmd, routeFlags(cmd), func(ctx context.Context, l sa.Lookup, t sa.Target) ([]mad.NodeRecord, error) {
		return l.Nodes(ctx, t)
	}, "LID\tTYPE\tNODE GUID\tPORT\tPORT GUID\tDESCRIPTION", func(n mad.NodeRecord) string {
		kind, ok := nodeTypeNames[n.Type]
		if !ok {
			kind = strconv.Itoa(int(n.Type))
		}
		return fmt.Sprintf("%d\t%s\t%v\t%d\t%v\t%q", n.LID, kind, n.NodeGUID, n.Port, n.PortGUID, n.Description)
	})
	return cmd
}

func newQueryServiceCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "service [TARGET]",
		Short:   "Show registered services",
		Long:    "Show the services that the target's ports have registered, or those of every port." + queryHelp,
		Example: "  saproxy query service --service-name storage",
	}
	var o sa.ServiceOptions
	numberFlag(cmd, "service-id", "only the service with this `ID`", math.MaxUint64, func(v mad.ServiceID) { o.ID = &v })
	numberFlag(cmd, "pkey", "only services with this `P_KEY`", math.MaxUint16, func(v mad.PKey) { o.PKey = &v })
	cmd.Flags().StringVar(&o.Name, "service-name", "", "only services with this `NAME`")
	setQuery(cmd, routeFlags(cmd), func(ctx context.Context, l sa.Lookup, t sa.Target) ([]mad.ServiceRecord, error) {
		return l.Services(ctx, t, o)
	}, "SERVICE ID\tGID\tP_KEY\tLEASE\tNAME", func(s mad.ServiceRecord) string {
		lease := "forever"
		if s.Lease != mad.LeaseForever {
			lease = fmt.Sprintf("%ds", s.Lease)
		}
		return fmt.Sprintf("%v\t%v\t%v\t%s\t%q", s.ID, s.GID, s.PKey, lease, s.Name)
	})
	return cmd
}

// setQuery makes cmd a query: it adds the flags that all share, asks, and prints the records.
func setQuery[T comparable](cmd *cobra.Command, route *route, ask func(context.Context, sa.Lookup, sa.Target) ([]T, error), header string, row func(T) string) {
	pickTargets, asJSON := targetFlags(cmd), jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		targets, err := pickTargets(args)
		if err != nil {
			return usageError(err)
		}
		ctx, stop := interruptible(cmd)
		defer stop()
		lookup, closeRoute, err := route.open(ctx)
		if err != nil {
			return err
		}
		defer closeRoute()

		records, err := target.Gather(targets, func(t sa.Target) ([]T, error) { return ask(ctx, lookup, t) })
		cut := errors.Is(err, sa.ErrCut)
		if cut {
			err = fmt.Errorf("the answer is incomplete: %w", err)
		}
		switch {
		case *asJSON && (err == nil || cut || errors.Is(err, sa.ErrNotFound)):
			return errors.Join(err, printJSON(cmd.OutOrStdout(), queryResult[T]{!cut, append([]T{}, records...)}))
		case len(records) > 0:
			return errors.Join(err, view.PrintRecords(cmd.OutOrStdout(), header, records, row))
		}
		return err
	}
}

type queryResult[T any] struct {
	Complete bool `json:"complete"` // false for a table that was cut
	Records  []T  `json:"records"`
}
