package policy_test

import (
	"context"
	"fmt"
	"log"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port/sim"
	"github.com/saproxy/saproxy/proxy/sa"
)

// noFullTables refuses to list the whole fabric, and caches the rest.
type noFullTables struct{}

func (noFullTables) Decide(q policy.Query) policy.Decision {
	if q.Request.Method() == mad.GetTable && q.Request.Mask() == 0 {
		return policy.Decision{Action: policy.Deny, Rule: "no-full-tables"}
	}
	return policy.Decision{}
}

func ExamplePolicy() {
	fabric := sim.New(sim.Config{})
	defer fabric.Close()
	port := fabric.Port(0)

	cfg := proxy.DefaultConfig()
	cfg.Policy = noFullTables{}
	engine, err := proxy.New(port, cfg)
	if err != nil {
		log.Fatal(err)
	}
	defer engine.Close()
	lookup := sa.Lookup{SA: sa.DoerFunc(func(ctx context.Context, req mad.Message) (mad.Message, error) {
		return engine.Ask(ctx, policy.API, req)
	})}

	nodes, err := lookup.Nodes(context.Background(), sa.ByLID(fabric.LID(3)))
	fmt.Println(len(nodes), err)
	_, err = lookup.Nodes(context.Background(), sa.Target{})
	fmt.Println(err)
	// Output:
	// 1 <nil>
	// looking up all ports: refused with status denied
}
