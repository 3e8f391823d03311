package cli

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/escape"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func (a *app) copyCommand() *cobra.Command {
	var in api.FileCopyArgs
	cmd := &cobra.Command{
		Use:   "cp SOURCE TARGET",
		Short: "Copy a file or a folder between the host and a VM",
		Long: `Copy a file or a folder between the host and a VM. One side is NAME:PATH.

As with docker cp, the source goes inside the target if that is an existing
folder, and otherwise becomes the target. End the source with /. to copy only
a folder's content. Write a host path that holds a colon as ./a:b.

A copy out puts each host file that it replaces in the trash. It leaves a .git
that exists as it is, and writes no Git hook and no editor's settings.`,
		Example: `  mirage cp ./app dev:/src --exclude node_modules
  mirage cp dev:/src/dist .`,
		Args: func(cmd *cobra.Command, args []string) error {
			if err := takes(2, 2)(cmd, args); err != nil {
				return err
			}
			fromVM, from := splitPlace(args[0])
			toVM, to := splitPlace(args[1])
			switch {
			case fromVM == "" && toVM == "":
				return usageError(cmd, "one side must be NAME:PATH")
			case fromVM != "" && toVM != "":
				return errdefs.New(api.CodeInvalidArgument, "one side must be a path of the host").
					WithHint("Copy out and then in, or pipe: " +
						"mirage exec A -- tar c PATH | mirage exec B -i -- tar x")
			case fromVM == "":
				in.Name = toVM
				in.Direction = api.CopyIn
				in.HostPath, in.GuestPath = from, to
			default:
				in.Name = fromVM
				in.Direction = api.CopyOut
				in.GuestPath, in.HostPath = from, to
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			return invokeAndPrint(cmd, a, api.FileCopy, in, func(r api.CopyResult) {
				a.notify(r.Notices...)
				if in.Direction == api.CopyIn {
					printCopied(r, in.Name+":")
				} else {
					printCopied(r, "")
				}
			})
		},
	}
	filterFlags(cmd, &in.FilterArgs)
	taggedFlags(cmd, &in.WritableArg)
	cmd.Flags().BoolVar(&in.DryRun, "dry-run", false, "only say what a copy out would do")
	return cmd
}

func printCopied(r api.CopyResult, targetVM string) {
	fmt.Printf("%s %s (%s) to %s%s\n", verb{"Copied", "Would copy"}.tense(r.DryRun),
		plural(r.Files, "file"), vm.FormatBytes(r.Bytes), targetVM, escape.Line(r.Target))
	if !r.DryRun {
		return
	}
	for _, path := range r.Replaced {
		fmt.Printf("Would replace %q\n", path)
	}
	if more := r.ReplacedCount - len(r.Replaced); more > 0 {
		fmt.Printf("Would replace %d more\n", more)
	}
}

// splitPlace reads NAME:PATH. The name is empty for a path on the host.
func splitPlace(place string) (name, path string) {
	if name, path, found := strings.Cut(place, ":"); found && vm.CheckName(name) == nil {
		return name, cmp.Or(path, ".")
	}
	return "", place
}

// splitSnapshot reads NAME or NAME@SNAPSHOT. NAME@ stays whole and so is refused, since it may
// come from a script's unset variable.
func splitSnapshot(text string) (name, snapshot string) {
	name, snapshot, _ = strings.Cut(text, "@")
	if snapshot == "" {
		return text, ""
	}
	return name, snapshot
}
