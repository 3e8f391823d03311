package cli

import (
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/mirage/mirage/pkg/api"
)

const commandHelp = `After --, several words are a program and its arguments, and arrive unchanged.
One word alone is a command line for /bin/sh, or for the shell of --shell.

The exit status is the command's: 128+N for signal N, 124 for a time-out, 126
and 127 as in a shell, and 125 when Mirage itself failed.`

// execFlags are the flags that run and exec share.
type execFlags struct {
	api.CommandArgs
	interactive bool
	env         envFlags
	// vmName is the existing VM that the command runs in, if it does.
	vmName string
}

// registerSetting adds the flags that say where and as whom a command runs.
func (f *execFlags) registerSetting(cmd *cobra.Command) {
	cmd.Annotations = map[string]string{passesStatus: "yes"}
	f.TimeoutS = new(0.0)
	flags := cmd.Flags()
	flags.SortFlags = false
	f.env.register(cmd)
	flags.StringVarP(&f.Cwd, "workdir", "w", "", "working `folder` in the guest; '~' is the user's home")
	flags.StringVarP(&f.User, "user", "u", "", "run as this `USER[:GROUP]`")
}

func (f *execFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVarP(&f.interactive, "interactive", "i", false, "pass stdin to the command")
	flags.BoolVarP(&f.TTY, "tty", "t", false, "give the command a terminal")
	flags.Var(terminalSizeFlag(&f.TerminalSize), "tty-size", "the first size of that terminal, as for a job")
	f.registerSetting(cmd)
	flags.StringVar(&f.Shell, "shell", "", "run a command line with this `program`, such as bash, and not /bin/sh")
	flags.Var(durationFlag(func(d time.Duration) { *f.TimeoutS = d.Seconds() }),
		"timeout", "kill the command after this long, such as 90s or 5m")
	flags.BoolVarP(&f.Background, "detach", "d", false, "run in the background, and print the job's id")
}

// command returns the arguments for the words that followed --.
func (f *execFlags) command(words []string) api.CommandArgs {
	if len(words) == 1 {
		return f.arguments(words[0], nil)
	}
	return f.program(words)
}

// program is command for words that are never a line for the shell.
func (f *execFlags) program(argv []string) api.CommandArgs { return f.arguments("", argv) }

func (f *execFlags) arguments(line string, argv []string) api.CommandArgs {
	args := f.CommandArgs
	args.Command = line
	args.Argv = argv
	args.Env = slices.Concat(f.env.variables(), f.Env)
	if f.TTY {
		args.Env = append(terminalEnv(), args.Env...)
	}
	return args.Portable()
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

// execIn runs words as a command in an existing VM. No words mean the user's shell.
func (a *app) execIn(cmd *cobra.Command, name string, flags *execFlags, words []string) error {
	in := api.ExecArgs{Name: name, CommandArgs: flags.command(words)}
	flags.vmName = name
	outcome := func(r api.CommandResult) api.CommandResult { return r }
	return runInGuest(cmd, a, flags, api.VMExec, in, outcome)
}

// supplyDash puts in the -- that `exec NAME grep -i word` and `run IMAGE ls -l`
// leave out, so that the command's flags are never taken for Mirage's.
func supplyDash(root *cobra.Command, args []string) []string {
	cmd, _, err := root.Find(args)
	if err != nil {
		return args
	}
	isRun := cmd.CommandPath() == "mirage run"
	if !isRun && cmd.CommandPath() != "mirage exec" && cmd.CommandPath() != "mirage ssh" {
		return args
	}
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.AddFlagSet(cmd.Flags())
	flags.AddFlagSet(root.PersistentFlags())
	flags.SetInterspersed(false)
	flags.SetOutput(io.Discard)
	const words = 3 // exec, ssh or run, the name, and the first of the command
	rest := args
	for range words {
		err := flags.ParseAll(rest, func(*pflag.Flag, string) error { return nil })
		if err != nil || flags.NArg() == 0 || flags.ArgsLenAtDash() >= 0 {
			return args
		}
		rest = flags.Args()[1:]
	}
	if isRun && isUnclearRun(flags, rest) {
		return args
	}
	return slices.Insert(slices.Clone(args), len(args)-len(rest)-1, "--")
}
