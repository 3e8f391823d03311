package store

import "github.com/mirage/mirage/pkg/internal/hostfs"

// ClaimPath returns the path of the lock that Claim takes.
func (v *VM) ClaimPath() string { return v.Path(claimFile) }

// Claimed reports whether any process holds the VM.
func (v *VM) Claimed() bool { return hostfs.Held(v.ClaimPath()) }
