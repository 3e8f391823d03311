package api

import "slices"

// OS is the family of a guest's operating system.
type OS string

// The guest families. OtherOS covers BSDs and whatever else boots by EFI.
const (
	Linux   OS = "linux"
	MacOS   OS = "macos"
	OtherOS OS = "other"
)

// Arch is a processor architecture, named as Go and OCI name it.
type Arch string

// The supported architectures.
const (
	AMD64 Arch = "amd64"
	ARM64 Arch = "arm64"
)

// State is where a VM is in its life.
type State string

// The states.
const (
	StateCreating  State = "creating"
	StateStopped   State = "stopped"
	StateStarting  State = "starting"
	StateRunning   State = "running"
	StatePaused    State = "paused"
	StateSuspended State = "suspended"
	StateCrashed   State = "crashed"
	StateBroken    State = "broken"
	// StateUnreachable is what a fleet's front says of a VM whose host is lost.
	StateUnreachable State = "unreachable"
)

// Live reports whether a supervisor holds the VM.
func (s State) Live() bool {
	return s == StateStarting || s == StateRunning || s == StatePaused
}

// NetworkMode says how much of the world a guest may reach.
type NetworkMode string

// The modes, from narrowest to widest.
const (
	NetNone      NetworkMode = "none"
	NetAllowlist NetworkMode = "allowlist"
	NetPublic    NetworkMode = "public"
	NetOpen      NetworkMode = "open"
	NetBridged   NetworkMode = "bridged"
)

// NetworkModes lists the modes from narrowest to widest.
func NetworkModes() []NetworkMode {
	return []NetworkMode{NetNone, NetAllowlist, NetPublic, NetOpen, NetBridged}
}

// Wider reports whether m lets a guest reach more than other does.
func (m NetworkMode) Wider(other NetworkMode) bool {
	return slices.Index(NetworkModes(), m) > slices.Index(NetworkModes(), other)
}
