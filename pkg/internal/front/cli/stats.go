package cli

import (
	"fmt"
	"math"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// noFigure is the cell of a figure that cannot be had.
const noFigure = "-"

func (a *app) statsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "stats [NAME…]",
		Short: "Show the CPU, memory, disk and network use of VMs",
		Long: "Show what each running VM uses, or each that is named. A CPU figure of 100% is one busy CPU.\n" +
			"It wakes no VM, and keeps none from going idle. For a live view, use `watch mirage stats`.",
		ValidArgsFunction: a.completeVMs(-1),
		RunE: func(cmd *cobra.Command, names []string) error {
			return invokeAndPrint(cmd, a, api.VMStats, api.StatsArgs{Names: names}, a.printStats)
		},
	}
	ignoreFlag(cmd, "no-stream", "")
	return cmd
}

func (a *app) printStats(r api.StatsResult) {
	t := newTable("NAME", "STATE", "CPU", "MEMORY USED / SIZE", "ON HOST", "DISK USED",
		"DISK READ / WRITTEN", "NET IN / OUT")
	for _, v := range r.VMs {
		cpu := noFigure
		if v.CPUPercent != nil {
			cpu = fmt.Sprintf("%.1f%%", *v.CPUPercent)
		}
		t.row(v.Name, string(v.State), cpu,
			bytesCell(v.MemoryUsedBytes)+" / "+bytesCell(&v.MemoryBytes),
			bytesCell(v.HostMemoryBytes),
			bytesCell(v.DiskUsedBytes),
			bytesCell(v.DiskReadBytes)+" / "+bytesCell(v.DiskWrittenBytes),
			bytesCell(v.NetReceivedBytes)+" / "+bytesCell(v.NetSentBytes))
	}
	t.flush()
	a.notify(r.Notices...)
}

func bytesCell(bytes *uint64) string {
	if bytes == nil {
		return noFigure
	}
	return vm.FormatBytes(int64(min(*bytes, math.MaxInt64)))
}
