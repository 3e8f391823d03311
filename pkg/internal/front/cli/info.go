package cli

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func (a *app) infoCommand() *cobra.Command {
	var in api.InfoArgs
	var wait time.Duration
	cmd := &cobra.Command{
		Use:               "info NAME",
		Short:             "Describe a VM",
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeVMs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			in.Name = args[0]
			deadline := time.Now().Add(wait)
			for time.Now().Before(deadline) {
				r, err := invoke(cmd, a, api.VMInfo, api.InfoArgs{Name: in.Name, WaitS: 1})
				if err != nil || r.State == api.StateRunning {
					break
				}
			}
			return invokeAndPrint(cmd, a, api.VMInfo, in, printInfo)
		},
	}
	cmd.Flags().Var(durationFlag(func(d time.Duration) { wait = d }),
		"wait", "first wait this long for it to be running")
	return cmd
}

func describeMount(m api.MountSummary) string {
	parts := []string{m.Host + " → " + m.Guest}
	if m.ReadOnly {
		parts = append(parts, "read-only")
	}
	if len(m.Hide) > 0 {
		parts = append(parts, "hiding "+strings.Join(m.Hide, " "))
	}
	if m.HidesCredentials {
		parts = append(parts, "hiding credential files")
	}
	if len(m.Writable) > 0 {
		parts = append(parts, "with "+strings.Join(m.Writable, " ")+" writable")
	}
	return strings.Join(parts, ", ")
}

func printInfo(r api.InfoResult) {
	t := newTable()
	defer t.flush()
	t.field("Name", r.Name)
	t.field("ID", r.ID)
	state := string(r.State)
	if r.Reason != "" {
		state += ": " + r.Reason
	}
	t.field("State", state)
	t.field("Host", r.Host)
	t.field("Source", r.Source)
	t.field("Created", relative(r.Created))
	who, folder := describeMaker(r.MadeBy)
	t.field("Made by", who)
	t.field("Made in", folder)
	t.field("Hardware", fmt.Sprintf("%s/%s, %s, %s",
		r.OS, r.Arch, plural(r.CPUs, "CPU"), megabytes(r.MemoryMB)))
	t.field("Disk", fmt.Sprintf("%s, and %s of its own on the host",
		megabytes(r.DiskMB), vm.FormatBytes(r.DiskUsedBytes)))
	t.field("Display", r.Display)
	t.field("Next boot", strings.Join(r.Pending, ", "))
	addDefaultsFields(t, r)
	t.field("Network", string(r.Net))
	t.field("Allow", strings.Join(r.Allow, ", "))
	t.field("Secrets", strings.Join(r.Secrets, ", "))
	for _, f := range r.Forwards {
		t.field("Forward", fmt.Sprintf("%s:%d → %d", f.Bind, f.HostPort, f.GuestPort))
	}
	if w := r.Workspace; w != nil {
		t.field("Workspace", w.Guest+", a copy of "+w.Host)
		t.field("Excluded", strings.Join(w.Exclude, " "))
	}
	for _, m := range r.Mounts {
		t.field("Mount", describeMount(m))
	}
	for _, dir := range r.LocalDirs {
		t.field("Local folder", dir)
	}
	for _, volume := range r.Volumes {
		t.field("Volume", describeVolume(volume))
	}
	for _, s := range r.Snapshots {
		description := s.Snapshot + ", " + relative(s.Created)
		if s.Memory {
			description += ", with memory"
		}
		if s.Label != "" {
			description += ", before " + shorten(s.Label, labelWidth)
		}
		t.field("Snapshot", description)
	}
	if r.Checkpoints > 0 {
		t.field("Checkpoints", fmt.Sprintf("keeps the last %d", r.Checkpoints))
	}
	t.field("Expires", relative(r.Expires))
	if r.IdleS > 0 {
		t.field("Idle limit", (time.Duration(r.IdleS) * time.Second).String())
	}
	t.field("Autostart", yesOrBlank(r.Autostart))
	addSupervisorFields(t, r)
	addGuestFields(t, r)
	t.field("Log", r.LogPath)
	for _, notice := range r.Notices {
		t.field("Notice", notice)
	}
}

func addSupervisorFields(t table, r api.InfoResult) {
	if r.SupervisorPID == 0 {
		return
	}
	started := relative(r.Started)
	if r.Restored {
		started += ", from a saved memory"
	}
	t.field("Started", started)
	t.field("Hypervisor", fmt.Sprintf("%s with %s, held by process %d",
		r.Driver, r.Accelerator, r.SupervisorPID))
	t.field("Transport", r.Transport)
}

func addGuestFields(t table, r api.InfoResult) {
	guest := r.Guest
	if guest == nil {
		return
	}
	used := func(total, available uint64) string {
		return vm.FormatBytes(int64(total-available)) + " of " + vm.FormatBytes(int64(total)) + " in use"
	}
	load := strings.Trim(fmt.Sprintf("%.2f", guest.Load), "[]")
	t.field("Guest", fmt.Sprintf("%s, kernel %s, named %s", guest.OS, guest.Kernel, guest.Hostname))
	t.field("Addresses", strings.Join(guest.Addresses, ", "))
	t.field("Uptime", fmt.Sprintf("%s, load %s", time.Duration(guest.UptimeS)*time.Second, load))
	t.field("Guest memory", used(guest.MemoryTotalBytes, guest.MemoryAvailableBytes))
	t.field("Guest disk", used(guest.DiskTotalBytes, guest.DiskAvailableBytes))
}
