package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/autostart"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

func (a *app) autostartCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "autostart",
		Short: "Start the VMs that are set to start at login",
		Args:  takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			in := api.ListArgs{Autostart: true, Paging: api.Everything()}
			listed, err := invoke(cmd, a, api.VMList, in)
			if err != nil {
				return err
			}
			var names []string
			for _, v := range listed.VMs {
				names = append(names, v.Name)
			}
			return a.each(cmd, names, func(name string) error {
				return invokeAndPrint(cmd, a, api.VMStart, api.StartArgs{Name: name}, a.printChanged)
			})
		},
	}
	cmd.AddCommand(
		a.loginItemCommand("install", "Have systemd or launchd run mirage autostart at each login",
			"Wrote", autostart.Install),
		a.loginItemCommand("uninstall", "Undo mirage autostart install", "Removed", autostart.Uninstall),
	)
	return cmd
}

func (a *app) loginItemCommand(
	use, short, did string, change func(home string) (path string, err error),
) *cobra.Command {
	return &cobra.Command{
		Use:   use,
		Short: short,
		Args:  takes(0, 0),
		RunE: func(*cobra.Command, []string) error {
			home, err := store.Locate()
			if err != nil {
				return err
			}
			path, err := change(home.Dir)
			switch {
			case err != nil:
				return err
			case a.json:
				return printJSON(struct {
					Path string `json:"path"`
				}{path})
			case path == "":
				_, err = fmt.Println("Nothing was installed")
				return err
			}
			_, err = fmt.Println(did, path)
			return err
		},
	}
}
