package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/page"
	"github.com/mirage/mirage/pkg/internal/front/viewer"
)

func (a *app) viewCommand() *cobra.Command {
	var in api.ViewArgs
	var noOpen bool
	cmd := &cobra.Command{
		Use:               "view [NAME]",
		Short:             "Watch VMs in a browser, and take over",
		Args:              takes(0, 1),
		ValidArgsFunction: a.completeVMs(1),
		Long: "Print the address of a page that shows the VMs with their screens, snapshots and logs,\n" +
			"and open it if there is a desktop. " +
			"The page is served on loopback, behind the token in\n" +
			"that address, until none has been open for 30 minutes.",
		RunE: func(cmd *cobra.Command, args []string) error {
			in.Name = argument(args, 0)
			in.Open = !noOpen && !a.json
			return invokeAndPrint(cmd, a, api.VMView, in, func(out api.ViewResult) {
				if out.URL != "" {
					fmt.Println(out.URL)
				}
			})
		},
	}
	cmd.Flags().BoolVar(&noOpen, "no-open", false, "only print the address")
	cmd.Flags().BoolVar(&in.Stop, "stop", false,
		"end every page, so that no address given out so far works")
	return cmd
}

func serveViewerCommand() *cobra.Command {
	return &cobra.Command{
		Use:    viewer.Command,
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return page.Serve(cmd.Context(), args[0])
		},
	}
}
