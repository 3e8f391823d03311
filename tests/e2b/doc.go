// Package e2b runs E2B's JavaScript SDK against a Mirage server and real VMs.
package e2b
