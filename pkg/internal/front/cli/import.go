package cli

import (
	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
)

func (a *app) importCommand() *cobra.Command {
	var in api.ImportArgs
	cmd := &cobra.Command{
		Use:     "import FILE [NAME]",
		Short:   "Make a VM of an exported file, or of the folder of a Tart or Lume VM",
		Args:    takes(1, 2),
		Example: "  mirage import web.mirage web2 --net none\n  mirage import ~/.tart/vms/sequoia",
		RunE: func(cmd *cobra.Command, args []string) error {
			in.Path, in.Name = args[0], argument(args, 1)
			return invokeAndPrint(cmd, a, api.VMImport, in, a.printChanged)
		},
	}
	cmd.Flags().StringVar(&in.Digest, "digest", "",
		"refuse the file unless it has the digest that export printed")
	machineFlags(cmd, &in.MachineArgs)
	lifetimeFlags(cmd, &in.LifetimeArgs)
	return cmd
}
