package supervisor

import (
	"context"
	"os"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor/qemu"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor/vz"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// newDriver returns the driver for this host.
func newDriver() hypervisor.Driver {
	transport := config.Transport(os.Getenv(control.TransportVariable))
	if vz.Preferred {
		return macDriver(transport)
	}
	return qemu.New(os.Getenv("MIRAGE_ACCEL"), transport)
}

func macDriver(transport config.Transport) hypervisor.Driver {
	if transport != config.TransportSerial {
		return vz.New()
	}
	refusal := errdefs.New(api.CodeUnsupported,
		"the setting transport is serial, and a Mac reaches its guests only over vsock").
		WithHint("Run `mirage config set transport auto` (config_set). " +
			"A Mac's vsock leads only to the VM's own supervisor, " +
			"so a guest cannot reach other services of the host through it.")
	return refusingDriver{err: refusal}
}

// refusingDriver answers every call with one error. That is how the error reaches the
// front, which only ever probes or starts a VM.
type refusingDriver struct{ err error }

func (d refusingDriver) Probe(context.Context, vm.Hardware) (vm.Hypervisor, error) {
	return vm.Hypervisor{}, d.err
}

func (d refusingDriver) Start(context.Context, hypervisor.Spec) (hypervisor.Machine, error) {
	return nil, d.err
}
