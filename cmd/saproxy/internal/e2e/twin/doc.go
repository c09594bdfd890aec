// Package twin holds a property test: the same clients live through the same history on
// two embedded fabrics, one with saproxy and one without, and must not be worse off with it.
package twin
