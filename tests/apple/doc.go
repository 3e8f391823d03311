// Package apple checks the Mac's code as far as Linux allows: against the API of
// the real vz, and running on a stand-in for the framework.
package apple
