package cli

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

const (
	defaultWaitTimeout = time.Minute
	// exitTimedOut is the status of timeout(1), and of a command that reaches its --timeout.
	exitTimedOut = 124
)

func (a *app) waitCommand() *cobra.Command {
	in := api.InfoArgs{TimeoutS: new(defaultWaitTimeout.Seconds())}
	cmd := &cobra.Command{
		Use:   "wait NAME",
		Short: "Wait until a port, URL or command in a VM is ready",
		Long: "Wait until a port, URL or command in a VM is ready. The port and the URL are the guest's own,\n" +
			"and need no network or forward. With no condition, wait for the image's HEALTHCHECK, or if it\n" +
			"has none, until the VM can run commands.\n" +
			"The exit status is 0 when it is ready, 124 after the time-out, and 1 if the VM stops.",
		Example: `  mirage wait db --port 5432
  mirage wait web --http localhost:8080/health --timeout 5m
  mirage wait db --exec 'pg_isready -q'`,
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeVMs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := checkWaitFlags(cmd); err != nil {
				return err
			}
			in.Name = args[0]
			in.Healthy = in.Port == 0 && in.HTTP == "" && in.Exec == ""
			err := invokeAndPrint(cmd, a, api.VMInfo, in, func(r api.InfoResult) {
				a.remarkOnCheckpoint(r.Name, r.Undoable)
				a.remark(r.Name + " is ready")
			})
			if errdefs.Is(err, api.CodeTimeout) {
				a.printError(err)
				return exitStatus(exitTimedOut)
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.IntVar(&in.Port, "port", 0, "until this TCP `port` on the guest's localhost takes a connection")
	flags.StringVar(&in.HTTP, "http", "", "until this `URL` on the guest's localhost answers with a status below 400")
	flags.StringVar(&in.Exec, "exec", "", "until this shell `command` succeeds in the guest")
	flags.Var(durationFlag(func(d time.Duration) { *in.TimeoutS = d.Seconds() }),
		"timeout", "give up after this long, or 0 for never (default 1m)")
	return cmd
}

// checkWaitFlags refuses an empty condition, which may come from a script's unset variable. It
// would otherwise count as none, and the wait would end too early.
func checkWaitFlags(cmd *cobra.Command) error {
	for _, name := range []string{"port", "http", "exec"} {
		flag := cmd.Flags().Lookup(name)
		if flag.Changed && flag.Value.String() == flag.DefValue {
			return errdefs.New(api.CodeInvalidArgument, "--%s %q names nothing to wait for", name, flag.Value).
				WithHint("Give it a value, or leave it out.")
		}
	}
	return nil
}
