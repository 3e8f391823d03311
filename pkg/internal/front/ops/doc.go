// Package ops defines Mirage's operations. Each has one file, named after it, with three parts:
//
//   - its facts, from which its tool, its permissions, its quota and its route derive;
//   - resolve, which turns the arguments into a plan of ids and settings, and changes nothing;
//   - run, which carries out that plan once the gate has allowed it.
//
// vm_pause.go is a short model. The other files hold what several operations share.
package ops
