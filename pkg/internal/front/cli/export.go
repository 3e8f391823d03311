package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/escape"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func (a *app) exportCommand() *cobra.Command {
	var in api.ExportArgs
	cmd := &cobra.Command{
		Use:   "export NAME[@SNAPSHOT] FILE",
		Short: "Write a VM to one file",
		Args:  takes(2, 2),
		Long: `Write a VM's disk to one file, without its free space and without Mirage's
certificate authority. The VM is not changed.`,
		Example: "  mirage export web web.mirage",
		ValidArgsFunction: func(
			cmd *cobra.Command, args []string, word string,
		) ([]string, cobra.ShellCompDirective) {
			if len(args) > 0 {
				return nil, cobra.ShellCompDirectiveDefault
			}
			return a.completeVMs(1)(cmd, args, word)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			in.Name, in.Snapshot, _ = strings.Cut(args[0], "@")
			in.Path = args[1]
			return invokeAndPrint(cmd, a, api.VMExport, in, func(r api.ExportResult) {
				fmt.Printf("Wrote %s (%s, %s)\n", r.Path, vm.FormatBytes(r.Bytes), r.Digest)
				a.printLeftOut(r.LeftOut)
			})
		},
	}
	cmd.Flags().BoolVar(&in.Replace, "replace", false, "overwrite an existing file")
	freeSpaceFlag(cmd, &in.FreeSpaceArg)
	return cmd
}

func freeSpaceFlag(cmd *cobra.Command, in *api.FreeSpaceArg) {
	cmd.Flags().BoolVar(&in.WithFreeSpace, "with-free-space", false,
		"send a partition whose free space cannot be left out, with any deleted files in it")
}

func (a *app) printLeftOut(r api.LeftOut) {
	for _, file := range r.Removed {
		place := file.Path
		if file.Volume != "" {
			place += " on " + file.Volume
		}
		fmt.Printf("Removed %s: %s\n", file.Kind, escape.Line(place))
	}
	a.notify(r.Notices...)
}
