//go:build !((darwin && cgo) || vzstub)

package vz

import (
	"context"
	"runtime"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Preferred says that this is the driver for the host that the program was built for.
const Preferred = runtime.GOOS == "darwin"

// New returns a driver that refuses everything, and says why.
func New() hypervisor.Driver { return absent{} }

// Main runs program and returns its status.
func Main(program func() int) int { return program() }

type absent struct{}

func (absent) Probe(context.Context, vm.Hardware) (vm.Hypervisor, error) {
	return vm.Hypervisor{}, errAbsent()
}

func (absent) Start(context.Context, hypervisor.Spec) (hypervisor.Machine, error) {
	return nil, errAbsent()
}

func errAbsent() error {
	if runtime.GOOS == "darwin" {
		return errdefs.New(api.CodeUnsupported,
			"mirage-supervisor was built without cgo, so it cannot reach Virtualization.framework").
			WithHint("Install Apple's tools with `xcode-select --install`, then run `make build`.")
	}
	return errdefs.New(api.CodeUnsupported, "only a Mac has Virtualization.framework")
}
