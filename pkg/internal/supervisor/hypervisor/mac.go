package hypervisor

import (
	"context"
	"fmt"

	"github.com/mirage/mirage/pkg/internal/vm"
)

// RosettaTag is the virtiofs tag under which a guest finds Rosetta.
const RosettaTag = "rosetta"

// ShareTag is the virtiofs tag of Spec.Shares[index].
func ShareTag(index int) string { return fmt.Sprintf("mirage%d", index) }

// WindowShower is a Machine whose screen can be shown in a window of the host.
type WindowShower interface {
	// ShowWindow opens the window and returns a channel that closes with it.
	ShowWindow(title string) (closed <-chan struct{}, err error)
}

// Installer is a Driver that installs macOS from a restore image. The hypervisor
// may hold the disk until the process ends, so install in a process of its own.
type Installer interface {
	// LatestImage returns the address of the newest restore image for this host.
	LatestImage(ctx context.Context) (string, error)
	// Install reports its progress to ctx.
	Install(ctx context.Context, job Installation) (Installed, error)
}

// Installation asks for macOS on a new disk. Paths are absolute.
type Installation struct {
	Name     string      `json:"name"`
	Image    string      `json:"image"`
	Hardware vm.Hardware `json:"hardware"`
	// Disk and NVRAM must not exist. After a failure they still do not.
	Disk  string `json:"disk"`
	NVRAM string `json:"nvram"`
}

// Installed is what a finished installation must be started with.
type Installed struct {
	// Release is the version of macOS, such as 15.3.1.
	Release string `json:"release"`
	// Machine and Model belong in vm.Identity.
	Machine []byte `json:"machine"`
	Model   []byte `json:"model"`
	// Provisionable says that the first boot will honour Spec.Account.
	Provisionable bool `json:"provisionable"`
}
