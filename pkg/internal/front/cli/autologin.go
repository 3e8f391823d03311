package cli

import (
	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
)

func (a *app) autologinCommand() *cobra.Command {
	var in api.AutologinArgs
	return powerCommand(a, "autologin", "Have a macOS VM boot to its desktop, with lock and sleep off",
		api.VMAutologin, &in, &in.Name)
}
