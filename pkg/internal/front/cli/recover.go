package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
)

func (a *app) recoverCommand() *cobra.Command {
	var in api.RecoverArgs
	cmd := &cobra.Command{
		Use:               "recover NAME|ID",
		Short:             "Bring a VM, a snapshot, a volume or replaced host files back from the trash",
		Args:              takes(1, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			in.Name = args[0]
			return invokeAndPrint(cmd, a, api.VMRecover, in, a.printRecovered)
		},
	}
	cmd.Flags().StringVar(&in.NewName, "name", "", "give it another name")
	return cmd
}

func (a *app) printRecovered(r api.RecoverResult) {
	if r.Volume != "" {
		fmt.Println("Recovered the volume", r.Volume)
		return
	}
	if r.Snapshot == "" && len(r.Files) == 0 {
		a.printChanged(r.VMResult)
		return
	}
	a.notify(r.Notices...)
	if r.Snapshot != "" {
		fmt.Printf("Recovered %s@%s\n", r.Name, r.Snapshot)
	}
	for _, path := range r.Files {
		fmt.Printf("Recovered %q\n", path)
	}
}
