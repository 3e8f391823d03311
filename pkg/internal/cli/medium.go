package cli

import (
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/internal/catalog"
	"github.com/mirage/mirage/pkg/internal/provision"
)

func mediumFlags(cmd *cobra.Command, args *catalog.MediumArgs) {
	flags := cmd.Flags()
	flags.StringVar(&args.System, "system", "", "download the system with this `id`; see mirage image catalog")
	flags.StringVar(&args.Disk, "disk", "", "copy a raw or qcow2 disk `file`, such as a cloud image")
	flags.StringVar(&args.ISO, "iso", "", "boot an installer `file`, with an empty disk")
	flags.StringVar(&args.IPSW, "ipsw", "", "install macOS from a restore image `file`, or from the latest")
	flags.BoolVar(&args.Headless, "headless", false, "prepare the new macOS too, so that it runs commands")
	flags.Var(parsedFlag{"file", func(path string) error {
		if path != "-" {
			args.CloudInit = path
			return nil
		}
		data, err := io.ReadAll(io.LimitReader(os.Stdin, provision.MaxUserData+1))
		args.UserData = string(data)
		return err
	}}, "cloud-init", "user data for cloud-init, or - for standard input")
	flags.BoolVar(&args.NoAgent, "no-agent", false, "do not install the agent through cloud-init, as for a disk that lacks it")
}

func (a *app) prepCommand() *cobra.Command {
	var in catalog.PrepArgs
	cmd := powerCommand(a, "prep", "Install the agent on a stopped VM's disk, so that it can run commands", catalog.Prep, &in, &in.Name)
	cmd.Flags().BoolVar(&in.SSH, "ssh", false, "turn a macOS guest's Remote Login on")
	return cmd
}
