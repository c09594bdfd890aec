// Package shadow holds the counts of shadow mode to what a real engine does with the same history.
package shadow
