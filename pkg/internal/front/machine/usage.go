package machine

import (
	"context"
	"encoding/json"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/sleep"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Measurement is what a live VM uses. A figure that nobody could give is nil.
type Measurement struct {
	vm.Usage
	// CPUs is how many processors it has kept busy, on average.
	CPUs *float64
	// Guest is what its agent says.
	Guest *wire.Info
}

// Measure watches a live VM for an interval. That does not count as use. The figures come from
// the host where it has them, and otherwise from the guest.
func Measure(ctx context.Context, v *store.VM, interval time.Duration) (Measurement, error) {
	supervisor, err := attachAndPing(ctx, v)
	if err != nil {
		return Measurement{}, explain(v, err)
	}
	defer supervisor.Close()
	meter := meter{vm: v, supervisor: supervisor}
	meter.asksGuest = v.Status.State == api.StateRunning && v.Config.Agent

	first, err := meter.read(ctx)
	if err != nil {
		return Measurement{}, explain(v, err)
	}
	began := time.Now()
	if err := sleep.For(ctx, interval); err != nil {
		return Measurement{}, err
	}
	second, err := meter.read(ctx)
	if err != nil {
		return Measurement{}, explain(v, err)
	}

	measured := Measurement{Usage: second}
	// The guest's count starts again when it reboots.
	if first.CPUTime != nil && second.CPUTime != nil && *second.CPUTime >= *first.CPUTime {
		measured.CPUs = new((*second.CPUTime - *first.CPUTime).Seconds() / time.Since(began).Seconds())
	}
	measured.Guest = meter.describeGuest(ctx)
	return measured, nil
}

// meter reads the counters of one VM.
type meter struct {
	vm         *store.VM
	supervisor *control.Client
	// asksGuest is cleared once the guest has been silent, so that it is waited for only once.
	asksGuest bool
}

func (m *meter) read(ctx context.Context) (vm.Usage, error) {
	usage, err := m.readHost(ctx)
	isComplete := usage.CPUTime != nil && usage.Disk != nil
	if err != nil || isComplete || !m.asksGuest {
		return usage, err
	}
	ctx, cancel := withObserveTimeout(ctx, m.vm)
	defer cancel()
	counted, err := observerClient(m.supervisor).Usage(ctx)
	if err != nil {
		m.asksGuest = ctx.Err() == nil
		return usage, nil //nolint:nilerr // The host's figures are still worth having.
	}
	if usage.CPUTime == nil {
		usage.CPUTime = new(max(counted.CPUTime, 0))
	}
	if usage.Disk == nil {
		usage.Disk = &vm.Transfer{In: counted.DiskRead, Out: counted.DiskWritten}
	}
	return usage, nil
}

func (m *meter) readHost(ctx context.Context) (usage vm.Usage, err error) {
	stream, _, err := m.supervisor.Open(ctx, control.Usage)
	if errdefs.Is(err, api.CodeUnsupported) {
		return usage, nil // An older Mirage has started the VM.
	}
	if err != nil {
		return usage, err
	}
	defer stream.Close()
	err = json.NewDecoder(stream).Decode(&usage)
	return usage, err
}

func (m *meter) describeGuest(ctx context.Context) *wire.Info {
	if !m.asksGuest {
		return nil
	}
	ctx, cancel := withObserveTimeout(ctx, m.vm)
	defer cancel()
	info, err := observerClient(m.supervisor).Info(ctx)
	if err != nil {
		return nil
	}
	return &info
}
