package config

import (
	"time"

	"github.com/mirage/mirage/pkg/api"
)

// The built-in profiles.
const (
	ReadOnlyProfile = "readonly"
	SandboxProfile  = "sandbox"
	DefaultProfile  = "default"
	FullProfile     = "full"
)

// SandboxRule matches the operations that declare themselves fit for the profile sandbox.
const SandboxRule = "@sandbox"

// StartFolder stands, in a profile's lists of folders, for the folder in which
// the server was started.
const StartFolder = "."

// GivenFolder stands, in Profile.Workspaces, for the folder that a person gave the server
// with --dir. Without that flag it stands for none.
const GivenFolder = "@dir"

// Profile says what a caller may do. The zero value allows nothing.
type Profile struct {
	// Allow, Ask and Deny hold rules of the form OPERATION or OPERATION:NAME. Both
	// parts are globs, and an OPERATION may be an effect, such as @read.
	Allow, Ask, Deny []string
	// WithoutApproval names the risks that need no person's approval.
	WithoutApproval []string
	// ApproveAtHost leaves approvals to `mirage approve`, for a client that is not
	// trusted to ask a person.
	ApproveAtHost bool
	// OwnOnly confines the caller to what it made itself.
	OwnOnly bool
	// Read and Write are host folders. What may be written may be read.
	Read, Write []string
	// Workspaces are host folders that may be read only as a workspace, and written only
	// by an apply, which has the risk RiskApply.
	Workspaces []string
	// Network is the widest mode.
	Network api.NetworkMode
	// Hosts are globs of what an allowlist may name beyond what Network reaches.
	Hosts []string
	// Secrets are globs of the secrets that a VM may be given.
	Secrets []string
	// Expose allows ports that other machines can reach, and the host's microphone
	// and clipboard.
	Expose bool
	Quota  Quota
	// TTL is the default and the longest life of the VMs that the caller makes.
	TTL time.Duration
	// Command is a program that may narrow each decision.
	Command []string
}

// Quota limits the sum of a caller's VMs. Zero means no limit.
type Quota struct {
	VMs, CPUs, MemoryMB, DiskMB int
}

func builtinProfiles() map[string]*Profile {
	all := []string{"*"}
	return map[string]*Profile{
		ReadOnlyProfile: {
			Allow:           []string{"@read", api.VMView.Name()},
			Network:         api.NetNone,
			WithoutApproval: grantedByKey(),
		},
		SandboxProfile: {
			Allow:           []string{SandboxRule},
			WithoutApproval: grantedByKey(),
			OwnOnly:         true,
			Workspaces:      []string{GivenFolder},
			Network:         api.NetPublic,
			Quota:           Quota{VMs: 8, CPUs: 16, MemoryMB: 16 * gib, DiskMB: 256 * gib},
			TTL:             time.Hour,
		},
		DefaultProfile: {Allow: all, Write: []string{StartFolder}, Network: api.NetBridged, Secrets: all, Expose: true},
		FullProfile: {
			Allow:           all,
			Write:           []string{"/"},
			Network:         api.NetBridged,
			Secrets:         all,
			Expose:          true,
			WithoutApproval: all,
		},
	}
}
