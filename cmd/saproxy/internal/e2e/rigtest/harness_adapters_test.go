//go:build rig

package rigtest

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"testing"
)

// makeVirtual turns the node into a virtual function, until the next powerOn. Then it
// neither sends nor receives a packet without a GRH, except for SMPs.
func (n node) makeVirtual(t *testing.T) { writeFile(t, softib+n.device()+"/vf", "1") }

// firmwareCommands returns how many commands the readings of the node's port since powerOn
// would have cost on mlx5.
func (n node) firmwareCommands(t *testing.T) int {
	t.Helper()
	return must(strconv.Atoi(readFile(t, softib+n.device()+"/firmware_commands")))(t)
}

// splitQP0 makes the node look like a ConnectX-8 until the test ends: its device has no QP0,
// and a further one, smi0, has that QP0 and no QP1. It reloads the stack, so call it first.
func (n node) splitQP0(t *testing.T) {
	t.Helper()
	unloadStack(t)
	t.Cleanup(func() {
		unloadStack(t)
		loadStack(t)
	})
	loadStack(t, fmt.Sprint("smi_node=", int(n)))
}

// unloadStack removes every RDMA module, as "openibd stop" does. It fails while a program has
// a device open. The subnet goes too, so no SM may run. The test's end loads what is missing.
func unloadStack(t *testing.T) {
	t.Helper()
	t.Cleanup(func() {
		if _, err := os.Stat(softib); err != nil {
			loadStack(t)
		}
	})
	// The file lists a module before those that it depends on.
	loaded := regexp.MustCompile(`(?m)^(ib_|iw_|rdma_|softib)\w*`).FindAllString(readFile(t, "/proc/modules"), -1)
	for _, module := range loaded {
		run(t, "rmmod", module)
	}
}

// loadStack undoes unloadStack, with these options for softib. The subnet is then as after powerOn.
func loadStack(t *testing.T, options ...string) {
	t.Helper()
	run(t, "modprobe", "-a", "ib_umad", "ib_uverbs", "rdma_ucm")
	run(t, append([]string{"modprobe", "softib"}, options...)...)
	run(t, "modprobe", "ib_ipoib")
}
