package ops

import (
	"context"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// GuestFacts is what a running guest says of itself.
type GuestFacts struct {
	OS                   string    `json:"os" desc:"Name and version of its system."`
	Kernel               string    `json:"kernel" desc:"Release of its kernel."`
	Hostname             string    `json:"hostname" desc:"Its host name."`
	Addresses            []string  `json:"addresses" desc:"Its IP addresses, without loopback and link-local ones."`
	UptimeS              int64     `json:"uptime_s" desc:"Seconds that it has run since it booted."`
	Load                 []float64 `json:"load" desc:"Load averages over 1, 5 and 15 minutes."`
	MemoryTotalBytes     uint64    `json:"memory_total_bytes" desc:"Memory that its programs can have."`
	MemoryAvailableBytes uint64    `json:"memory_available_bytes" desc:"How much of that is still to be had."`
	DiskTotalBytes       uint64    `json:"disk_total_bytes" desc:"Size of its root file system."`
	DiskAvailableBytes   uint64    `json:"disk_available_bytes" desc:"Free space there."`
	OlderAgent           bool      `json:"older_agent,omitempty" desc:"Whether it has an older agent until vm_restart."`
}

// addGuestFacts asks a running guest, and makes a notice of its silence.
func (r *InfoResult) addGuestFacts(ctx context.Context, v *store.VM) {
	if v.Status.State != api.StateRunning || !v.Config.Agent {
		return
	}
	info, err := machine.Observe(ctx, v)
	if err != nil {
		r.Notices = append(r.Notices, "The guest did not describe itself: "+withHint(err))
		return
	}
	r.Guest = &GuestFacts{
		OS: info.OS, Kernel: info.Kernel, Hostname: info.Hostname, UptimeS: int64(info.Uptime / time.Second),
		Load:             []float64{float64(info.Load1) / 100, float64(info.Load5) / 100, float64(info.Load15) / 100},
		MemoryTotalBytes: info.MemoryTotal, MemoryAvailableBytes: min(info.MemoryAvailable, info.MemoryTotal),
		DiskTotalBytes: info.DiskTotal, DiskAvailableBytes: min(info.DiskAvailable, info.DiskTotal),
		OlderAgent: info.OlderAgent,
	}
	if info.OlderAgent {
		r.Notices = append(r.Notices, "The guest has an older agent, which may lack newer abilities. "+
			"`mirage restart "+v.Name+"` (vm_restart) brings the current one.")
	}
	for _, address := range info.Addresses {
		r.Guest.Addresses = append(r.Guest.Addresses, address.String())
	}
}

// withHint returns an error and its next step as sentences.
func withHint(err error) string {
	classified := errdefs.From(err)
	return classified.Message + ". " + classified.Hint
}
