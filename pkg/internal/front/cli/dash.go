package cli

import (
	"errors"
	"io"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

func splitAtDash(cmd *cobra.Command, args []string) (before, after []string) {
	if dash := cmd.ArgsLenAtDash(); dash >= 0 {
		return args[:dash], args[dash:]
	}
	return args, nil
}

// supplyDash puts in the -- that `exec NAME grep -i word` leaves out, so that
// the command's flags are never taken for Mirage's.
func supplyDash(root *cobra.Command, args []string) []string {
	cmd, _, err := root.Find(args)
	if err != nil || cmd.CommandPath() != "mirage exec" {
		return args
	}
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.AddFlagSet(cmd.Flags())
	flags.AddFlagSet(root.PersistentFlags())
	flags.SetInterspersed(false)
	flags.SetOutput(io.Discard)
	const words = 3 // exec, the name, and the first of the command
	rest := args
	for range words {
		err := flags.ParseAll(rest, func(*pflag.Flag, string) error { return nil })
		if err != nil || flags.NArg() == 0 || flags.ArgsLenAtDash() >= 0 {
			return args
		}
		rest = flags.Args()[1:]
	}
	return slices.Insert(slices.Clone(args), len(args)-len(rest)-1, "--")
}

// dockerFlags says what to do in place of the flags of `docker run`.
var dockerFlags = map[string]string{
	"v": mountInstead, "volume": mountInstead,
	"p": forwardInstead, "publish": forwardInstead,
	"rm":       "Leave it out: the VM of a run is always destroyed.",
	"name":     "For a VM that has a name and lasts, use `mirage create NAME --image SOURCE --start`.",
	"network":  "Choose the network with --net.",
	"platform": "Choose the architecture with --arch.",
}

const (
	mountInstead   = "Share a folder with --mount HOST:GUEST."
	forwardInstead = "Once the VM runs, open a port with `mirage forward NAME HOSTPORT:GUESTPORT`."
)

// explainRunFlag is for a flag that run does not know, which is most often the
// command's, or Docker's.
func explainRunFlag(cmd *cobra.Command, err error) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return err
	}
	hint := "The command and its own flags go after --, as in `mirage run -- ls -l`. See `" + cmd.CommandPath() + " --help`."
	// After a second word, the flag is more likely that of a command.
	if instead := dockerFlags[unknown.GetSpecifiedName()]; instead != "" && cmd.Flags().NArg() < 2 {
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
