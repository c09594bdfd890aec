// Package rigtest holds the tests that run inside the real-kernel rig. They carry the
// build tag "rig", and testdata/rig/run builds and runs them.
//
// The harness_*_test.go files control the subnet and start real programs on it. Tests
// share one kernel, so they must not run in parallel.
package rigtest
