package cli

import (
	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
)

// each acts on every name, even when some fail. It prints all errors but the
// last, which it returns.
func (a *app) each(cmd *cobra.Command, names []string, act func(name string) error) (last error) {
	for i, name := range names {
		a.swept = i > 0
		if err := act(name); cmd.Context().Err() != nil {
			return err
		} else if err != nil {
			if last != nil {
				a.printError(last)
			}
			last = err
		}
	}
	return last
}

// powerCommand returns a command that changes the state of each VM named.
func powerCommand[In any](a *app, verb, short string, operation api.Operation[In, api.VMResult], in *In, name *string) *cobra.Command {
	return &cobra.Command{
		Use: verb + " NAME…", Short: short, Args: takes(1, -1), ValidArgsFunction: a.completeVMs(-1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.each(cmd, args, func(next string) error {
				*name = next
				return show(cmd, a, operation, *in, a.printChanged)
			})
		},
	}
}

func (a *app) startCommand() *cobra.Command {
	var in api.StartArgs
	cmd := powerCommand(a, "start", "Start a VM, and wait until it can run commands", api.VMStart, &in, &in.Name)
	cmd.Flags().BoolVar(&in.Restore, "restore", false, "start from the latest snapshot with memory; its present state goes to the trash")
	purgeFlag(cmd, &in.PurgeArg, "the state that --restore replaces")
	cmd.Flags().BoolVar(&in.GUI, "gui", false, "show its screen")
	slotFlag(cmd, &in.SlotArg)
	return cmd
}

func (a *app) stopCommand() *cobra.Command {
	var in api.StopArgs
	cmd := powerCommand(a, "stop", "Shut a VM down, and keep its disk", api.VMStop, &in, &in.Name)
	cmd.Flags().BoolVarP(&in.Force, "force", "f", false, "cut the power at once")
	all := cmd.Flags().Bool("all", false, "stop every VM that is running or paused")
	checkNames, stop := cmd.Args, cmd.RunE
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if *all {
			return takes(0, 0)(cmd, args)
		}
		return checkNames(cmd, args)
	}
	cmd.RunE = func(cmd *cobra.Command, names []string) (err error) {
		if *all {
			if names, err = a.liveVMs(cmd); err != nil {
				return err
			}
		}
		return stop(cmd, names)
	}
	return cmd
}

func (a *app) liveVMs(cmd *cobra.Command) (names []string, _ error) {
	listed, err := invoke(cmd, a, api.VMList, api.ListArgs{Paging: api.Everything()})
	for _, v := range listed.VMs {
		if v.State.Live() {
			names = append(names, v.Name)
		}
	}
	return names, err
}

func (a *app) restartCommand() *cobra.Command {
	var in api.RestartArgs
	cmd := powerCommand(a, "restart", "Shut a VM down and boot it again", api.VMRestart, &in, &in.Name)
	cmd.Flags().BoolVarP(&in.Force, "force", "f", false, "cut the power rather than shut down")
	return cmd
}

func (a *app) pauseCommand() *cobra.Command {
	var in api.PauseArgs
	return powerCommand(a, "pause", "Halt a VM's processors, and keep it in memory", api.VMPause, &in, &in.Name)
}

func (a *app) resumeCommand() *cobra.Command {
	var in api.ResumeArgs
	return powerCommand(a, "resume", "Let a paused or suspended VM carry on", api.VMResume, &in, &in.Name)
}

func (a *app) suspendCommand() *cobra.Command {
	var in api.SuspendArgs
	return powerCommand(a, "suspend", "Save a VM's memory to disk, and free it", api.VMSuspend, &in, &in.Name)
}
