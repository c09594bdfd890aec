package policy_test

import (
	"fmt"
	"log"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/policy"
)

func ExampleNewRules() {
	rules, err := policy.NewRules(
		policy.Rule{Name: "srp-fresh", Match: policy.Match{Clients: []policy.Client{policy.SRP}}, Action: policy.Forward},
		policy.Rule{Name: "no-tables", Match: policy.Match{Methods: []mad.Method{mad.GetTable}}, Action: policy.Deny},
	)
	if err != nil {
		log.Fatal(err)
	}
	q := policy.Query{Client: policy.MAD, Request: mad.NewRequest(mad.GetTable, mad.AttrNodeRecord, 0, nil)}
	for _, step := range rules.Explain(q) {
		fmt.Printf("%s: %s\n", step.Rule, step.Reason)
	}
	fmt.Println(rules.Decide(q).Action)
	// Output:
	// srp-fresh: client is mad, not srp
	// no-tables: method is GetTable
	// deny
}
