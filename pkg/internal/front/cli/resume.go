package cli

import (
	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
)

func (a *app) resumeCommand() *cobra.Command {
	var in api.ResumeArgs
	return powerCommand(a, "resume", "Let a paused or suspended VM carry on",
		api.VMResume, &in, &in.Name)
}
