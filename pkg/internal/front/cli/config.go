package cli

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/state/config"
)

func (a *app) configCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "config", Short: "Read and change the settings"}
	cmd.AddCommand(&cobra.Command{
		Use:               "get [KEY]",
		Aliases:           []string{"ls"},
		Short:             "Print a setting, a table of them, or all",
		Args:              takes(0, 1),
		ValidArgsFunction: completeSettings,
		RunE: func(cmd *cobra.Command, args []string) error {
			key := argument(args, 0)
			in := api.ConfigGetArgs{Key: key}
			return invokeAndPrint(cmd, a, api.ConfigGet, in, func(r api.ConfigResult) {
				if r.Settings[0].Key == key {
					fmt.Println(r.Settings[0].Value)
					return
				}
				printSettings(r)
			})
		},
	}, &cobra.Command{
		Use:               "set KEY VALUE",
		Short:             "Change a setting",
		Args:              takes(2, 2),
		ValidArgsFunction: completeSettings,
		Example: `  mirage config set sizes.linux.memory 8G
  mirage config set profiles.default.ask '@destroy,image_push'`,
		RunE: func(cmd *cobra.Command, args []string) error {
			in := api.ConfigSetArgs{Key: args[0], Value: args[1]}
			return invokeAndPrint(cmd, a, api.ConfigSet, in, printSettings)
		},
	}, &cobra.Command{
		Use:               "unset KEY",
		Short:             "Remove a setting, a profile or a token",
		Args:              takes(1, 1),
		ValidArgsFunction: completeSettings,
		RunE: func(cmd *cobra.Command, args []string) error {
			in := api.ConfigUnsetArgs{Key: args[0]}
			return invokeAndPrint(cmd, a, api.ConfigUnset, in, func(r api.ConfigUnsetArgs) {
				fmt.Println("Removed", r.Key)
			})
		},
	})
	return cmd
}

func printSettings(r api.ConfigResult) {
	t := newTable()
	for _, setting := range r.Settings {
		t.row(setting.Key, cmp.Or(setting.Value, `""`))
	}
	t.flush()
}

func completeSettings(
	_ *cobra.Command, args []string, _ string,
) (keys []cobra.Completion, _ cobra.ShellCompDirective) {
	if len(args) == 0 {
		defaults := config.Defaults()
		entries, _ := defaults.Get("") // all of them cannot fail
		for _, entry := range entries {
			keys = append(keys, cobra.CompletionWithDesc(entry.Key, entry.Doc))
		}
	}
	return keys, cobra.ShellCompDirectiveNoFileComp
}
