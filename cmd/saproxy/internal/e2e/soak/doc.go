// Package soak holds the soak test: engines on the embedded fabric under mixed load,
// while nodes, SMs, policies and captures come and go. It runs for a moment with the
// other tests, and for as long as its -soak flag says with "make soak".
package soak
