package op

import (
	"github.com/mirage/mirage/pkg/api"
)

// Route says where the front of a fleet sends a call. A caller can also name a host, which
// decides for every route but ToFront.
type Route int

const (
	// ToOwner goes to the host that has the VM in the argument name.
	ToOwner Route = iota + 1
	// ToOwnerOrAny also tries each host, for a VM that may be gone.
	ToOwnerOrAny
	// ToPlacement goes to the host of the source, or to where Nomad finds room.
	ToPlacement
	// ToChosen needs the caller to name a host.
	ToChosen
	// ToFront always stays on the caller's machine.
	ToFront
	// ToFrontUnlessChosen stays there unless a host is named.
	ToFrontUnlessChosen
	// ToFrontThenAny looks on the caller's machine first, and then tries each host.
	ToFrontThenAny
	// ToFrontThenChosen looks there first for what the argument name gives. For anything
	// else the caller has to name a host.
	ToFrontThenChosen
	// ToAllForVMs asks every host, and merges their lists of VMs.
	ToAllForVMs
	// ToAllForImages does the same for lists of images.
	ToAllForImages
)

// FleetView is what a fleet's front has to know of one call, besides its Route.
type FleetView struct {
	// NewNames are the names that it gives to VMs, which no host may have yet.
	NewNames []string
	// RemovesVM says that the front's list of VMs is out of date afterwards.
	RemovesVM bool
	// NeedsHost says that it names no one VM, so that it takes the route ToChosen.
	NeedsHost bool
	// Refusal, if set, says why no host of a fleet can take the call.
	Refusal error
	// Placement is set for the route ToPlacement.
	Placement Placement
}

// Placement describes a VM that needs a host.
type Placement struct {
	// Source is the VM, snapshot or image that it is made from.
	Source string
	// FromMedium says that it is made from a system or a restore image instead.
	FromMedium bool
	// OS is a guess, which a host that has the image can correct.
	OS   api.OS
	Arch api.Arch
	// CPUs and MemoryMB are zero where the caller has left them to the settings.
	CPUs, MemoryMB int
	// Runs says that it needs room at once. A VM that stays stopped only needs a host.
	Runs bool
}
