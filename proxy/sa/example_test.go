package sa_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/saproxy/saproxy/proxy/port/sim"
	"github.com/saproxy/saproxy/proxy/sa"
)

func ExampleLookup_Paths() {
	fabric := sim.New(sim.Config{})
	defer fabric.Close()
	port := fabric.Port(0) // on a host: umad.Open("mlx5_0:1")

	client, err := sa.New(port, sa.DefaultConfig())
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	info, err := port.Info()
	if err != nil {
		log.Fatal(err)
	}
	lookup := sa.Lookup{SA: client, GID: info.GID, LID: info.LID, Timeout: 5 * time.Second, Retries: 1}

	paths, err := lookup.Paths(context.Background(), sa.ByName("node3"), sa.PathOptions{})
	if err != nil {
		log.Fatal(err)
	}
	for _, p := range paths {
		fmt.Printf("LID %d, SL %d, MTU %v, %v\n", p.DLID, p.SL, p.MTU, p.Rate)
	}
	// Output: LID 5, SL 0, MTU 4096, 100 Gb/s
}

func ExampleLookup_Nodes() {
	fabric := sim.New(sim.Config{})
	defer fabric.Close()
	client, err := sa.New(fabric.Port(0), sa.DefaultConfig())
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	lookup := sa.Lookup{SA: client}

	for _, target := range []sa.Target{sa.ByGID(fabric.GID(3)), sa.ByLID(999)} {
		switch nodes, err := lookup.Nodes(context.Background(), target); {
		case errors.Is(err, sa.ErrNotFound):
			fmt.Println("nobody has", target)
		case err != nil:
			log.Fatal(err)
		default:
			fmt.Printf("%q\n", nodes[0].Description)
		}
	}
	// Output:
	// "node3 HCA-1"
	// nobody has LID 999
}
