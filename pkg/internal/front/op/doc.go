// Package op has the words that all steps of a call share: the Request and its Result, the
// Facts that an operation declares, and the Needs that the gate judges. It also turns the
// structs of pkg/api into schemas, and checks arguments against them.
//
// The operations themselves are in package ops, and package engine runs them.
package op
