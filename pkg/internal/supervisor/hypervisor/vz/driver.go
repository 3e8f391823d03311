//go:build (darwin && cgo) || vzstub

package vz

import (
	"bytes"
	"context"
	"errors"
	"runtime"
	"time"

	"github.com/Code-Hex/vz/v3"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/sleep"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor/vz/native"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor/vz/plan"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Preferred says that this is the driver for the host that the program was built for.
const Preferred = true

// A machine that has just stopped can keep its files locked for a few seconds.
const (
	busyRetries = 15
	busyPause   = 500 * time.Millisecond
)

// callTimeout bounds each call of the framework. It leaves room to save a large guest.
const callTimeout = 10 * time.Minute

// New returns the driver.
func New() hypervisor.Driver { return driver{} }

type driver struct{}

var _ hypervisor.Identifier = driver{}

func thisHost() plan.Mac {
	host := plan.Mac{
		Arch:        api.Arch(native.Processor()),
		MaxCPUs:     int(vz.VirtualMachineConfigurationMaximumAllowedCPUCount()),
		MaxMemoryMB: int(vz.VirtualMachineConfigurationMaximumAllowedMemorySize() >> 20),
		Nested:      vz.IsNestedVirtualizationSupported(),
		Rosetta:     rosettaState(),
		Translated:  native.Translated(),
	}
	if host.Arch == "x86_64" {
		host.Arch = api.AMD64
		host.Intel = true
	}
	host.Release, host.Build = native.Release()
	return host
}

func (driver) Probe(_ context.Context, hardware vm.Hardware) (vm.Hypervisor, error) {
	return thisHost().Probe(hardware)
}

// NewMachineID copies the bytes, which vz leaves in Objective-C's memory.
func (driver) NewMachineID(os api.OS) ([]byte, error) {
	if os == api.MacOS {
		return newMacMachineID()
	}
	id, err := vz.NewGenericMachineIdentifier()
	if err != nil {
		return nil, explain(err)
	}
	return bytes.Clone(id.DataRepresentation()), nil
}

func (driver) Start(ctx context.Context, spec hypervisor.Spec) (hypervisor.Machine, error) {
	host := thisHost()
	planned, err := host.Make(spec)
	if err != nil {
		return nil, err
	}
	started, err := startOnceFree(ctx, host, planned)
	// A saved memory does not record whether its guest had USB input beside the Mac's own.
	// If it does not fit a machine with both, try one without USB.
	doesNotFit := errors.Is(err, hypervisor.ErrRestore) && !errors.Is(err, hypervisor.ErrRestoreLater)
	if doesNotFit && len(planned.Inputs) > 1 {
		planned.Inputs = []plan.Input{plan.MacInput}
		return startOnceFree(ctx, host, planned)
	}
	return started, err
}

// startOnceFree waits for a machine that has just stopped to let go of its files.
func startOnceFree(ctx context.Context, host plan.Mac, planned plan.Plan) (hypervisor.Machine, error) {
	for attempt := 0; ; attempt++ {
		started, err := start(ctx, host, planned)
		if err == nil {
			return started, nil
		}
		failure, ok := asFailure(err)
		if !ok || !failure.Busy() || attempt == busyRetries {
			return nil, explainStart(err, host, planned.Hardware)
		}
		// The lock may be our own: vz releases a failed machine only in a finalizer.
		runtime.GC()
		if err := sleep.For(ctx, busyPause); err != nil {
			return nil, err
		}
	}
}

func start(ctx context.Context, host plan.Mac, planned plan.Plan) (*machine, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	m, err := newMachine(host, planned)
	if err != nil {
		return nil, err
	}
	if err := m.powerOn(ctx); err != nil {
		return nil, err
	}
	return m, nil
}

// await bounds a call of the framework, which takes no context and has been
// seen to hang. The call itself carries on.
func await(ctx context.Context, call func() error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	noAnswer := errdefs.New(api.CodeTimeout, "Virtualization.framework does not answer")
	ctx, cancel := context.WithTimeoutCause(ctx, callTimeout, noAnswer)
	defer cancel()
	answer := make(chan error, 1)
	go func() { answer <- call() }()
	select {
	case err := <-answer:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
