package cli

import (
	"strconv"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func (a *app) dfCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "df",
		Short: "Show the disk space that Mirage really uses",
		Args:  takes(0, 0),
		Long: "Show the disk space that Mirage really uses. What is shared counts once, in the\n" +
			"first row that uses it.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return invokeAndPrint(cmd, a, api.HostUsage, struct{}{}, func(r api.DiskUsageResult) {
				t := newTable("KIND", "COUNT", "SPACE")
				for _, u := range r.Usage {
					count := ""
					if u.Count > 0 {
						count = strconv.Itoa(u.Count)
					}
					t.row(u.Kind, count, vm.FormatBytes(u.Bytes))
				}
				t.row("total", "", vm.FormatBytes(r.TotalBytes)+", with "+vm.FormatBytes(r.FreeBytes)+" free")
				t.flush()
			})
		},
	}
}
