package cli

import (
	"os"

	"github.com/spf13/cobra"
)

func (a *app) shellCommand() *cobra.Command {
	var flags execFlags
	cmd := &cobra.Command{
		Use:   "shell NAME",
		Short: "Open a shell in a running VM",
		Long: `Open the user's shell in a running VM, and exit as it does. A suspended VM is
woken first. When stdin is not a terminal, the shell reads its commands from it.

To leave a guest that no longer answers, press Ctrl-] three times.`,
		Example: `  mirage shell dev
  mirage shell dev -u app -w /src
  mirage shell dev < setup.sh`,
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeVMs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			flags.interactive = true
			flags.TTY = isTerminal(os.Stdin)
			return a.execIn(cmd, args[0], &flags, nil)
		},
	}
	flags.registerSetting(cmd)
	return cmd
}
