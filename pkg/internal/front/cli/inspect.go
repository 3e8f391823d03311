package cli

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func (a *app) listCommand() *cobra.Command {
	in := api.ListArgs{Paging: api.Everything()}
	cmd := &cobra.Command{
		Use: "ls", Aliases: []string{"list", "ps"}, Short: "List VMs", Args: takes(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		Long: "List VMs. With --quiet, print only their names.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return show(cmd, a, api.VMList, in, func(r api.ListResult) { a.printList(r, in.Deleted) })
		},
	}
	cmd.Flags().BoolVar(&in.Deleted, "deleted", false, "list the trash: VMs, snapshots and replaced host files")
	return cmd
}

func (a *app) printList(list api.ListResult, deleted bool) {
	vms := list.VMs
	switch {
	case a.quiet:
		for _, v := range vms {
			fmt.Println(v.Name)
		}
	case deleted:
		t := newTable("NAME", "ID", "KIND", "SOURCE", "DELETED", "PURGED")
		for _, v := range vms {
			t.row(v.Name, v.ID, "vm", v.Source, relative(v.Deleted), relative(v.Expires))
		}
		for _, item := range list.Items {
			t.row(item.Name, item.ID, item.Kind, "", relative(item.Deleted), relative(item.Expires))
		}
		t.flush()
	default:
		t := newTable("NAME", "STATE", "SOURCE", "CPUS", "MEMORY", "NET", "CREATED", "EXPIRES", pick(len(vms) > 0 && vms[0].Host != "", "HOST", ""))
		for _, v := range vms {
			t.row(v.Name, string(v.State), v.Source, strconv.Itoa(v.CPUs), megabytes(v.MemoryMB), string(v.Net), relative(v.Created), relative(v.Expires), v.Host)
		}
		t.flush()
	}
}

func (a *app) infoCommand() *cobra.Command {
	var in api.InfoArgs
	var wait time.Duration
	cmd := &cobra.Command{
		Use: "info NAME", Short: "Describe a VM", Args: takes(1, 1), ValidArgsFunction: a.completeVMs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			in.Name = args[0]
			for deadline := time.Now().Add(wait); time.Now().Before(deadline); {
				r, err := invoke(cmd, a, api.VMInfo, api.InfoArgs{Name: in.Name, WaitS: 1})
				if err != nil || r.State == api.StateRunning {
					break
				}
			}
			return show(cmd, a, api.VMInfo, in, printInfo)
		},
	}
	cmd.Flags().Var(durationFlag(func(d time.Duration) { wait = d }), "wait", "first wait this long for it to be running")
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
	t.field("State", string(r.State)+pick(r.Reason != "", ": "+r.Reason, ""))
	t.field("Host", r.Host)
	t.field("Source", r.Source)
	t.field("Created", relative(r.Created))
	t.field("Hardware", fmt.Sprintf("%s/%s, %s, %s", r.OS, r.Arch, plural(r.CPUs, "CPU"), megabytes(r.MemoryMB)))
	t.field("Disk", fmt.Sprintf("%s, and %s of its own on the host", megabytes(r.DiskMB), vm.FormatBytes(r.DiskUsedBytes)))
	t.field("Display", r.Display)
	t.field("Next boot", strings.Join(r.Pending, ", "))
	t.field("Network", string(r.Net))
	t.field("Allow", strings.Join(r.Allow, ", "))
	t.field("Secrets", strings.Join(r.Secrets, ", "))
	for _, f := range r.Forwards {
		t.field("Forward", fmt.Sprintf("%s:%d → %d", f.Bind, f.HostPort, f.GuestPort))
	}
	for _, m := range r.Mounts {
		t.field("Mount", describeMount(m))
	}
	for _, s := range r.Snapshots {
		t.field("Snapshot", s.Snapshot+", "+relative(s.Created)+pick(s.Memory, ", with memory", ""))
	}
	t.field("Expires", relative(r.Expires))
	t.field("Idle limit", pick(r.IdleS > 0, (time.Duration(r.IdleS)*time.Second).String(), ""))
	t.field("Autostart", pick(r.Autostart, "yes", ""))
	if r.SupervisorPID != 0 {
		t.field("Started", relative(r.Started)+pick(r.Restored, ", from a saved memory", ""))
		t.field("Hypervisor", fmt.Sprintf("%s with %s, held by process %d", r.Driver, r.Accelerator, r.SupervisorPID))
		t.field("Transport", r.Transport)
	}
	if g := r.Guest; g != nil {
		used := func(total, available uint64) string {
			return vm.FormatBytes(int64(total-available)) + " of " + vm.FormatBytes(int64(total)) + " in use"
		}
		t.field("Guest", fmt.Sprintf("%s, kernel %s, named %s", g.OS, g.Kernel, g.Hostname))
		t.field("Addresses", strings.Join(g.Addresses, ", "))
		t.field("Uptime", fmt.Sprintf("%s, load %s", time.Duration(g.UptimeS)*time.Second, strings.Trim(fmt.Sprintf("%.2f", g.Load), "[]")))
		t.field("Guest memory", used(g.MemoryTotalBytes, g.MemoryAvailableBytes))
		t.field("Guest disk", used(g.DiskTotalBytes, g.DiskAvailableBytes))
	}
	t.field("Log", r.LogPath)
	for _, notice := range r.Notices {
		t.field("Notice", notice)
	}
}

func (a *app) logsCommand() *cobra.Command {
	var in api.LogsArgs
	var follow bool
	var tail int
	cmd := &cobra.Command{
		Use: "logs NAME", Short: "Print a VM's log", Args: takes(1, 1), ValidArgsFunction: a.completeVMs(1),
		Long: "Print a VM's log. It works for stopped and crashed VMs, and for an hour after a run.",
		Example: `  mirage logs dev --source console
  mirage logs dev --source network -f`,
		RunE: func(cmd *cobra.Command, args []string) error {
			in.Name, in.Limit = args[0], tail
			if tail == 0 {
				in.Cursor, in.Limit = cmp.Or(in.Cursor, "0"), 10000
			}
			return a.printLog(cmd, in, follow)
		},
	}
	cmd.Flags().StringVar((*string)(&in.Source), "source", "supervisor", "which `log`: supervisor, console or network")
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "keep printing new lines")
	cmd.Flags().IntVarP(&tail, "tail", "n", 0, "only the last `N` lines")
	cmd.Flags().StringVar(&in.Cursor, "cursor", "", "start at the next_cursor of an earlier --json")
	completeFlag(cmd, "source", "supervisor", "console", "network")
	return cmd
}

// printLog prints page after page. As JSON it prints one, unless it is to follow.
func (a *app) printLog(cmd *cobra.Command, in api.LogsArgs, follow bool) error {
	for {
		page, err := invoke(cmd, a, api.VMLogs, in)
		switch {
		case err != nil:
			return err
		case !a.json:
			_, err = fmt.Print(page.Text)
		case page.Text != "" || !follow:
			err = printJSON(page)
		}
		if err != nil || a.json && !follow || !page.More && (!follow || page.Gone) {
			return err
		}
		in.Cursor, in.WaitS = page.NextCursor, 45
	}
}
