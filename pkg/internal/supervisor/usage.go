package supervisor

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"time"

	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// meterTimeout keeps a hypervisor that is busy with a save from holding up a report.
const meterTimeout = 2 * time.Second

// openUsage returns a stream with the JSON of all that can be measured from outside the guest.
func (s *Supervisor) openUsage(ctx context.Context) (io.ReadWriteCloser, error) {
	var usage vm.Usage
	if isClosed(s.started) {
		usage = s.measure(ctx)
	}
	encoded, err := json.Marshal(usage)
	return readOnlyConn{ReadCloser: io.NopCloser(bytes.NewReader(encoded)), Writer: io.Discard}, err
}

func (s *Supervisor) measure(ctx context.Context) vm.Usage {
	var usage vm.Usage
	if meter, ok := s.machine.(hypervisor.Meter); ok {
		ctx, cancel := context.WithTimeout(ctx, meterTimeout)
		defer cancel()
		usage = meter.Usage(ctx)
	}
	// The frames of a bridged guest do not pass through here.
	if s.uplink.bridge == "" {
		received, sent := s.uplink.network.Traffic()
		usage.Network = &vm.Transfer{In: received, Out: sent}
	}
	return usage
}
