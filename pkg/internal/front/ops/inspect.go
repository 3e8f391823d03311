package ops

import (
	"context"
	"slices"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/state/vmlog"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// List is vm_list.
var List = &def[ListArgs, ListResult]{
	Info: op.Info{
		Name: "vm_list", Title: "List VMs", Toolset: op.VM, Effect: op.Read, Idempotent: true,
		Description: "List the VMs in order of name, each with its state, size, source and expiry. Call it to find a name for the other tools; " +
			"vm_info gives the details of one VM, and image_list what new ones can be made from. With deleted it lists the trash instead.",
	},
	Run: list,
}

// ListArgs are the arguments of vm_list.
type ListArgs struct {
	Deleted   bool `json:"deleted,omitempty" desc:"List the trash: VMs, snapshots and replaced host files."`
	Autostart bool `json:"autostart,omitempty" desc:"List only the VMs that are set to start at login."`
	Paging
}

// ListResult is the result of vm_list.
type ListResult struct {
	VMs        []Summary     `json:"vms" desc:"The VMs."`
	Items      []TrashedItem `json:"items,omitempty" desc:"With deleted, what else the trash holds. It follows the last VM."`
	NextCursor string        `json:"next_cursor,omitempty" desc:"Present when there are more: pass it as cursor."`
}

// Page returns one page of a whole list, in which the items follow the VMs.
func (r ListResult) Page(paging Paging) (page ListResult) {
	type row struct {
		key  string
		vm   *Summary
		item *TrashedItem
	}
	var rows []row
	for _, v := range r.VMs {
		rows = append(rows, row{key: v.SortKey(), vm: &v})
	}
	for _, item := range r.Items {
		// No name of a VM sorts after a tilde.
		rows = append(rows, row{key: "~" + item.Deleted.Format("20060102150405.000000000 ") + item.ID, item: &item})
	}
	rows, page.NextCursor = Page(rows, paging, func(r row) string { return r.key })
	for _, row := range rows {
		if row.vm != nil {
			page.VMs = append(page.VMs, *row.vm)
		} else {
			page.Items = append(page.Items, *row.item)
		}
	}
	return page
}

func list(_ context.Context, c *call, in ListArgs) (ListResult, error) {
	var all ListResult
	if !in.Deleted {
		for _, v := range visibleVMs(c) {
			if v.Lifetime.Autostart || !in.Autostart {
				all.VMs = append(all.VMs, summarize(v))
			}
		}
		return all.Page(in.Paging), nil
	}
	for _, t := range visibleTrash(c) {
		summary := summarize(t.VM)
		summary.Deleted, summary.Expires = t.Deleted, t.Deleted.Add(c.Host.Settings.TrashRetention)
		all.VMs = append(all.VMs, summary)
	}
	for _, item := range visibleItems(c) {
		all.Items = append(all.Items, item.describe(c)...)
	}
	return all.Page(in.Paging), nil
}

// Info is vm_info.
var Info = &def[InfoArgs, InfoResult]{
	Info: op.Info{
		Name: "vm_info", Title: "Describe a VM", Toolset: op.VM, Effect: op.Read, Idempotent: true,
		Description: "Describe one VM: its state and the reason for it, size, real disk use, network rules, port forwards, mounts and snapshots, and " +
			"for a running one the accelerator and what the guest says of itself. With wait_s it first waits for the VM to be running. " +
			"vm_list gives the names, and vm_logs tells why a VM crashed.",
	},
	Resolve: func(_ context.Context, c *call, in *InfoArgs) (op.Needs, error) { return needVM(c, &in.Name) },
	Run:     info,
}

// InfoArgs are the arguments of vm_info.
type InfoArgs struct {
	Name  string `json:"name" desc:"The VM to describe, from vm_list." pattern:"name"`
	WaitS int    `json:"wait_s,omitempty" desc:"Seconds to wait for it to be running, up to 45. Default 0." min:"0" max:"45"`
}

// InfoResult is the result of vm_info.
type InfoResult struct {
	Changed
	Agent         bool              `json:"agent" desc:"Whether the guest has an agent, and so can run commands."`
	Display       string            `json:"display,omitempty" desc:"Screen size, if it has a screen."`
	DiskUsedBytes int64             `json:"disk_used_bytes" desc:"Host space that only this VM and its snapshots take."`
	Allow         []string          `json:"allow" desc:"Its network rules."`
	Secrets       []string          `json:"secrets" desc:"Names of its secrets."`
	Forwards      []vm.Forward      `json:"forwards" desc:"Its port forwards."`
	Mounts        []MountSummary    `json:"mounts" desc:"Host folders that it sees."`
	Snapshots     []SnapshotSummary `json:"snapshots" desc:"Its latest 20 snapshots, oldest first."`
	TTLS          int               `json:"ttl_s,omitempty" desc:"Seconds from first readiness to deletion."`
	IdleS         int               `json:"idle_s,omitempty" desc:"Seconds without a call after which it is suspended."`
	Autostart     bool              `json:"autostart" desc:"Whether it is set to start at login."`
	Pending       []string          `json:"pending,omitempty" desc:"Settings that wait for the next boot."`
	Dir           string            `json:"dir" desc:"Its folder on the host."`
	LogPath       string            `json:"log_path" desc:"Its supervisor's log. The other logs lie beside it."`

	Started       time.Time `json:"started,omitzero" desc:"When it was last started."`
	Restored      bool      `json:"restored,omitempty" desc:"Whether it carried on from a saved memory."`
	SupervisorPID int       `json:"supervisor_pid,omitempty" desc:"Process that holds it."`
	Driver        string    `json:"driver,omitempty" desc:"qemu or vz."`
	Accelerator   string    `json:"accelerator,omitempty" desc:"kvm, vz, or tcg for emulation."`
	Transport     string    `json:"transport,omitempty" desc:"How the agent is reached: vsock or serial."`

	Guest *GuestFacts `json:"guest,omitempty" desc:"What a running guest says of itself. Untrusted."`
}

func info(ctx context.Context, c *call, in InfoArgs) (InfoResult, error) {
	v, err := findVM(c, in.Name)
	if err == nil {
		err = awaitRunning(ctx, v, time.Duration(in.WaitS)*time.Second)
	}
	if err != nil {
		return InfoResult{}, err
	}
	const maxSnapshots = 20
	config, status, snapshots := v.Config, v.Status, snapshotsOf(v)
	result := InfoResult{
		Changed: started(v), Agent: config.Agent, Display: config.Display.String(), DiskUsedBytes: hostfs.Exclusive(v.Dir),
		Allow: config.Network.Allow, Secrets: config.Network.Secrets, Forwards: v.Forwards, Mounts: summarizeMounts(config.Mounts),
		Snapshots: slices.Clip(snapshots[max(len(snapshots)-maxSnapshots, 0):]),
		TTLS:      v.Lifetime.TTLSeconds, IdleS: v.Lifetime.IdleSeconds, Autostart: v.Lifetime.Autostart, Pending: pending(v),
		Dir: v.Dir, LogPath: vmlog.Path(v.LogDir(), vmlog.Supervisor),
		Started: status.Started, Restored: status.Restored, SupervisorPID: status.PID,
		Driver: status.Driver, Accelerator: status.Accelerator, Transport: status.Transport,
	}
	result.addGuestFacts(ctx, v)
	return result, nil
}

func awaitRunning(ctx context.Context, v *store.VM, wait time.Duration) error {
	return poll(ctx, wait, func() (bool, error) {
		err := v.Reload()
		return v.Status.State == api.StateRunning, err
	})
}

// poll calls done until it says so or fails, or the wait is over.
func poll(ctx context.Context, wait time.Duration, done func() (bool, error)) error {
	for deadline := time.Now().Add(wait); ; {
		if finished, err := done(); finished || err != nil || !time.Now().Before(deadline) {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(50 * time.Millisecond):
		}
	}
}
