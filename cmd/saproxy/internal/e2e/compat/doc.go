// Package compat checks this tree against the last release, which it builds from git. What
// that release offered must still work: its Go API, commands, flags, config keys, JSON fields
// and metrics. And the captures and config files that it left must still open.
//
// Run it with "make compat".
package compat
