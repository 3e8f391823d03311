package cli

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/envfile"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

const commandHelp = `After --, several words are a program and its arguments, and arrive unchanged.
One word alone is a shell command line, as with ssh.

The exit status is the command's: 128+N for signal N, 124 for a time-out, 126
and 127 as in a shell, and 125 when Mirage itself failed.`

// execFlags are the flags that run and exec share.
type execFlags struct {
	api.CommandArgs
	interactive bool
	// fileEnv comes before Env, wherever its flag stood.
	fileEnv []string
}

// registerSetting adds the flags that say where and as whom a command runs.
func (f *execFlags) registerSetting(cmd *cobra.Command) {
	cmd.Annotations = map[string]string{passesStatus: "yes"}
	f.TimeoutS = new(0.0)
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.VarP(parsedFlag{"KEY=VALUE", f.addEnv}, "env", "e", "set a variable; KEY alone passes yours on (repeatable)")
	flags.Var(parsedFlag{"FILE", f.addEnvFile}, "env-file", "read variables from a file of KEY=VALUE lines (repeatable)")
	flags.StringVarP(&f.Cwd, "workdir", "w", "", "working `folder` in the guest")
	flags.StringVarP(&f.User, "user", "u", "", "run as this `USER[:GROUP]`")
}

func (f *execFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVarP(&f.interactive, "interactive", "i", false, "pass stdin to the command")
	flags.BoolVarP(&f.TTY, "tty", "t", false, "give the command a terminal")
	f.registerSetting(cmd)
	flags.Var(durationFlag(func(d time.Duration) { *f.TimeoutS = d.Seconds() }), "timeout", "kill the command after this long, such as 90s or 5m")
	flags.BoolVarP(&f.Background, "detach", "d", false, "run in the background, and print the job's id")
}

func (f *execFlags) addEnv(entry string) error {
	if strings.Contains(entry, "=") {
		f.Env = append(f.Env, entry)
	} else if value, ok := os.LookupEnv(entry); ok {
		f.Env = append(f.Env, entry+"="+value)
	}
	return nil
}

func (f *execFlags) addEnvFile(path string) error {
	variables, err := envfile.Read(path, os.LookupEnv)
	f.fileEnv = append(f.fileEnv, variables...)
	return err
}

// command returns the arguments for the words that followed --.
func (f *execFlags) command(words []string) api.CommandArgs {
	args := f.CommandArgs
	if len(words) == 1 {
		args.Command = words[0]
	} else {
		args.Argv = words
	}
	if args.Env = slices.Concat(f.fileEnv, f.Env); f.TTY {
		args.Env = append(terminalEnv(), args.Env...)
	}
	return args.Portable()
}

// execute runs an operation that runs a command, and exits as the command did.
func execute[In, Out any](cmd *cobra.Command, a *app, f *execFlags, operation api.Operation[In, Out], in In, outcome func(Out) api.CommandResult) error {
	if f.Background {
		return detach(cmd, a, operation, in)
	}
	caller, err := a.caller()
	if err != nil {
		return err
	}
	req := request()
	var release func()
	req.Streams, release = a.attach(f.interactive, f.TTY)
	out, err := op.Invoke(cmd.Context(), caller, req, operation, in)
	release()
	if closed, ok := errors.AsType[*os.PathError](err); ok && closed.Path == os.Stdout.Name() && errors.Is(err, syscall.EPIPE) {
		return exitStatus(exitSignalled + syscall.SIGPIPE)
	}
	if err != nil {
		return err
	}
	result := outcome(out)
	if !a.json {
		a.notify(result.Notices...)
	} else if err := printJSON(out); err != nil {
		return err
	}
	return exitStatus(result.ExitCode)
}

// detach begins a call that goes on as a job, and prints the job's id.
func detach[In, Out any](cmd *cobra.Command, a *app, operation api.Operation[In, Out], in In) error {
	pending, err := begin(cmd, a, operation, in)
	return present(a, pending, err, func(pending api.Pending) { fmt.Println(pending.Job) })
}

// begin makes a call in a worker, and returns when that has become a job.
func begin[In, Out any](cmd *cobra.Command, a *app, operation api.Operation[In, Out], in In) (api.Pending, error) {
	caller, err := a.detachedCaller()
	if err != nil {
		return api.Pending{}, err
	}
	return op.Invoke(cmd.Context(), caller, request(), api.Operation[In, api.Pending](operation), in)
}

func (a *app) runCommand() *cobra.Command {
	var flags execFlags
	var in api.RunArgs
	cmd := &cobra.Command{
		Use:   "run [SOURCE…] [flags] [-- COMMAND]",
		Short: "Run a command in a fresh VM, then destroy the VM",
		Long: `Run a command in a fresh VM, then destroy the VM.

SOURCE is a VM, VM@SNAPSHOT, a local image or an OCI reference. Without one the
VM is a small busybox system. Without a command, the image's own runs. With
several sources the command runs in all at once, and a table gives the results.

` + commandHelp,
		Example: `  mirage run -- uname -a
  mirage run python:3.13 -- python -c 'print(6 * 7)'
  mirage run dev@ready --net none -- 'cd /src && make test'`,
		ValidArgsFunction: a.completeVMs(1),
		Args: func(cmd *cobra.Command, args []string) error {
			if before, _ := splitAtDash(cmd, args); len(before) > 1 && cmd.ArgsLenAtDash() < 0 {
				return usageError(cmd, "the command must come after --")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			before, words := splitAtDash(cmd, args)
			in.Image, in.CommandArgs = argument(before, 0), flags.command(words)
			if len(before) > 1 {
				return a.runMatrix(cmd, before, &flags, in)
			}
			err := execute(cmd, a, &flags, api.VMRun, in, runOutcome)
			if len(args) == 1 && len(words) == 0 {
				return explainLoneWord(in.Image, err)
			}
			return err
		},
	}
	cmd.SetFlagErrorFunc(explainRunFlag)
	flags.register(cmd)
	cmd.Flags().BoolVar(&in.Cold, "cold", false, "boot afresh rather than fork a booted template")
	cmd.Flags().Var(cmd.Flags().Lookup("timeout").Value, "ttl", "the same as --timeout, since the VM ends with its command")
	runCopyFlags(cmd, &in.RunCopyArgs)
	machineFlags(cmd, &in.MachineArgs)
	archFlag(cmd, &in.ArchArg)
	slotFlag(cmd, &in.SlotArg)
	return cmd
}

func (a *app) execCommand() *cobra.Command {
	var flags execFlags
	cmd := &cobra.Command{
		Use:   "exec NAME [flags] -- COMMAND",
		Short: "Run a command in a running VM",
		Long:  "Run a command in a running VM. A suspended VM is woken first.\n\n" + commandHelp,
		Example: `  mirage exec dev -- ls -l /
  mirage exec dev -w /src -- 'make 2>&1 | tail'
  tar c src | mirage exec dev -i -- tar x -C /tmp`,
		ValidArgsFunction: a.completeVMs(1),
		Args: func(cmd *cobra.Command, args []string) error {
			if cmd.ArgsLenAtDash() == 0 {
				return usageError(cmd, "the VM's name must come before --")
			}
			return takes(2, -1)(cmd, args)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.execIn(cmd, args[0], &flags, args[1:])
		},
	}
	flags.register(cmd)
	return cmd
}
