package cli

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
)

func (a *app) imageCommitCommand() *cobra.Command {
	var in api.ImageCommitArgs
	var env envFlags
	cmd := &cobra.Command{
		Use:               "commit VM[@SNAPSHOT] NAME[:TAG]",
		Short:             "Make an image of a VM's disk",
		Args:              takes(2, 2),
		ValidArgsFunction: a.completeVMs(1),
		Long: `Make an image of a VM's disk. It gets the VM's defaults for commands, which the
flags change. An empty value of -u, -w, --cmd or --entrypoint clears that default.

As in a Dockerfile, --cmd and --entrypoint take a JSON array of words or a line
for the shell, and a new entrypoint drops the old command.`,
		Example: `  mirage image commit build with-gcc && mirage run with-gcc -- gcc --version
  mirage image commit dev app:1 -e PORT=80 -w /srv --cmd '["./server", "-v"]'`,
		RunE: func(cmd *cobra.Command, args []string) error {
			in.Name, in.Snapshot, _ = strings.Cut(args[0], "@")
			in.Image = args[1]
			in.Env = env.variables()
			in.Unset = clearedDefaults(cmd)
			if err := checkStorable(api.DefaultsArgs{Env: in.Env}); err != nil {
				return err
			}
			return invokeAndPrint(cmd, a, api.ImageCommit, in, a.printNewImage)
		},
	}
	env.register(cmd)
	flags := cmd.Flags()
	flags.StringVarP(&in.User, "user", "u", "", "run the commands of its VMs as this `USER[:GROUP]`")
	flags.StringVarP(&in.Cwd, "workdir", "w", "", "start them in this `folder` of the guest")
	flags.StringVar(&in.Cmd, "cmd", "", "the `command` that run runs when it is given none")
	flags.StringVar(&in.Entrypoint, "entrypoint", "", "the `command` to which that is given as arguments")
	flags.BoolVar(&in.Replace, "replace", false, "replace an image with that name")
	return cmd
}

// clearedDefaults returns the arguments whose flags were given an empty value.
func clearedDefaults(cmd *cobra.Command) (arguments []string) {
	for _, pair := range []struct{ flag, argument string }{
		{"user", "user"}, {"workdir", "cwd"}, {"cmd", "cmd"}, {"entrypoint", "entrypoint"},
	} {
		if flag := cmd.Flags().Lookup(pair.flag); flag.Changed && flag.Value.String() == "" {
			arguments = append(arguments, pair.argument)
		}
	}
	return arguments
}
