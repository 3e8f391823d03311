package cli

import (
	"errors"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

func (a *app) runCommand() *cobra.Command {
	var flags execFlags
	var in api.RunArgs
	var entrypoint string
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
  mirage run alpine/git --args -- --version
  mirage run nginx -p 8080:80
  mirage run node:22 --workspace . --net none -- ./codemod.sh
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
			in.Image = argument(before, 0)
			switch {
			case cmd.Flags().Changed("entrypoint"):
				// As with Docker, the image's CMD goes too, and an empty PROGRAM leaves only the words.
				argv := words
				if entrypoint != "" {
					argv = slices.Concat([]string{entrypoint}, words)
				}
				if len(argv) == 0 {
					return usageError(cmd, "an empty --entrypoint needs a command after --")
				}
				in.UseEntrypoint = false
				in.CommandArgs = flags.program(argv)
			case in.UseEntrypoint:
				in.CommandArgs = flags.program(words)
			default:
				in.CommandArgs = flags.command(words)
			}
			if len(before) > 1 {
				return a.runMatrix(cmd, before, &flags, in)
			}
			err := runInGuest(cmd, a, &flags, api.VMRun, in, runOutcome)
			if len(args) == 1 && len(words) == 0 || a.dashSupplied {
				return explainLoneWord(in.Image, err)
			}
			return err
		},
	}
	cmd.SetFlagErrorFunc(explainRunFlag)
	flags.register(cmd)
	cmd.Flags().BoolVar(&in.UseEntrypoint, "args", false,
		"pass the words after -- to the image's ENTRYPOINT, in place of its CMD")
	cmd.Flags().StringVar(&entrypoint, "entrypoint", "",
		"run this `PROGRAM` with the words after --, and not the image's ENTRYPOINT and CMD")
	portsFlag(cmd, &in.PortsArg)
	cmd.Flags().BoolVar(&in.Cold, "cold", false, "boot afresh rather than fork a booted template")
	cmd.Flags().Var(cmd.Flags().Lookup("timeout").Value, "ttl",
		"the same as --timeout, since the VM ends with its command")
	workspaceFlag(cmd, &in.WorkspaceArg)
	runCopyFlags(cmd, &in.RunCopyArgs)
	machineFlags(cmd, &in.MachineArgs)
	archFlag(cmd, &in.ArchArg)
	slotFlag(cmd, &in.SlotArg)
	return cmd
}

func splitAtDash(cmd *cobra.Command, args []string) (before, after []string) {
	if dash := cmd.ArgsLenAtDash(); dash >= 0 {
		return args[:dash], args[dash:]
	}
	return args, nil
}

func runCopyFlags(cmd *cobra.Command, args *api.RunCopyArgs) {
	flags := cmd.Flags()
	flags.StringArrayVar(&args.CopyIn, "copy-in", nil,
		"copy `HOST:GUEST` in before the command (repeatable)")
	flags.StringArrayVar(&args.CopyOut, "copy-out", nil,
		"copy `GUEST:HOST` out after the command (repeatable)")
	copyFilterFlags(cmd, &args.Exclude, &args.Gitignore)
}

func copyFilterFlags(cmd *cobra.Command, exclude *[]string, gitignore *bool) {
	cmd.Flags().StringArrayVar(exclude, "exclude", nil,
		"leave what matches this `GLOB` out of --workspace and --copy-in (repeatable)")
	cmd.Flags().BoolVar(gitignore, "gitignore", false, "leave what Git ignores out of --copy-in")
}

// runOutcome keeps a run from seeming to have succeeded when its results are lost.
func runOutcome(r api.RunResult) api.CommandResult {
	if (len(r.FailedCopies) > 0 || r.ChangesLost || r.WritesLost) && r.ExitCode == 0 {
		r.ExitCode = exitMirageFailed
	}
	return r.CommandResult
}

// explainRunFlag is for a flag that run does not know, which is most often the
// command's, or Docker's.
func explainRunFlag(cmd *cobra.Command, err error) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return err
	}
	hint := "The command and its own flags go after --, as in `mirage run -- ls -l`. " +
		"See `" + cmd.CommandPath() + " --help`."
	// After a second word, the flag is more likely that of a command.
	if instead := insteadOfFlag(cmd, unknown); instead != "" && cmd.Flags().NArg() < 2 {
		hint = instead
	}
	return errdefs.New(api.CodeInvalidArgument, "%w", err).WithHint("%s", hint)
}

// explainLoneWord adds to the error of `run WORD` that the word was taken for a source.
func explainLoneWord(word string, err error) error {
	if !errdefs.Is(err, api.CodeNotFound) {
		return err
	}
	e := errdefs.From(err)
	return e.WithHint("%s If %s is the command, put -- before it.", e.Hint, word)
}
