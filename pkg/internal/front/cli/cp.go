package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/escape"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func (a *app) copyCommand() *cobra.Command {
	var in api.FileCopyArgs
	cmd := &cobra.Command{
		Use:   "cp SOURCE TARGET",
		Short: "Copy a file or a folder to or from a VM, or between two",
		Long: `Copy a file or a folder between the host and a VM, or from one VM to another.
A side in a VM is NAME:PATH. The source can also be a stopped VM or
NAME@SNAPSHOT:PATH, and its path can be a glob.

As with docker cp, the source goes inside the target if that is an existing
folder, and otherwise becomes the target. End the source with /. to copy only
a folder's content. Write a host path that holds a colon as ./a:b.

A host side of - is a tar on stdin or stdout. /dev/stdin or another pipe is
copied as one file.

A copy out puts each host file that it replaces in the trash. It leaves a .git
that exists as it is, and writes no Git hook and no editor's settings.`,
		Example: `  mirage cp ./app dev:/src --exclude node_modules
  mirage cp dev:/src/dist .
  mirage cp 'dev:/var/log/*.log' logs/
  mirage cp dev@before:/etc/hosts dev:/etc/hosts
  git archive HEAD | mirage cp - dev:/src`,
		Args: func(cmd *cobra.Command, args []string) error {
			if err := takes(2, 2)(cmd, args); err != nil {
				return err
			}
			return setCopySides(cmd, &in, args[0], args[1])
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			switch {
			case in.HostPath == "-" && in.Direction == api.CopyOut:
				return a.copyToStdout(cmd, in)
			case in.HostPath == "-":
				return a.copyFromStdin(cmd, in)
			case in.Direction == api.CopyIn && isPipe(in.HostPath):
				return a.copyFromPipe(cmd, in)
			}
			return invokeAndPrint(cmd, a, api.FileCopy, in, func(r api.CopyResult) { a.reportCopy(in, r) })
		},
	}
	filterFlags(cmd, &in.FilterArgs)
	taggedFlags(cmd, &in.WritableArg)
	cmd.Flags().BoolVar(&in.DryRun, "dry-run", false, "only say what a copy out would do")
	return cmd
}

func setCopySides(cmd *cobra.Command, in *api.FileCopyArgs, source, target string) error {
	fromVM, from := splitCopySide(source)
	toVM, to := splitCopySide(target)
	switch {
	case fromVM == "" && toVM == "":
		return usageError(cmd, "one side must be NAME:PATH")
	case strings.Contains(toVM, "@"):
		return errdefs.New(api.CodeInvalidArgument, "%s is a snapshot, which never changes", toVM).
			WithHint("Copy into the VM itself. Write a host path like this one as ./%s.", escape.Name(target))
	case fromVM == "":
		in.Name = toVM
		in.Direction = api.CopyIn
		in.HostPath, in.GuestPath = from, to
		return nil
	case toVM == "":
		in.HostPath = to
	default:
		in.ToVM, in.ToPath = toVM, to
	}
	in.Name, in.Snapshot = splitSnapshot(fromVM)
	in.Direction = api.CopyOut
	in.GuestPath = from
	return nil
}

func (a *app) copyToStdout(cmd *cobra.Command, in api.FileCopyArgs) error {
	if a.json {
		return usageError(cmd, "--json and a target of - both need stdout")
	}
	if isTerminal(os.Stdout) {
		return errdefs.New(api.CodeInvalidArgument, "a tar is not written to a terminal").
			WithHint("Redirect it to a file or a program. To see a file, use `mirage file read`.")
	}
	in.Stream = api.TarStream
	result, err := invokeWithStreams(cmd, a, op.Streams{Stdout: os.Stdout}, api.FileCopy, in)
	a.progress.clear()
	if isStdoutClosed(err) {
		return exitStatus(exitSignalled + syscall.SIGPIPE)
	}
	a.notify(result.Notices...)
	return err
}

func (a *app) copyFromStdin(cmd *cobra.Command, in api.FileCopyArgs) error {
	if isTerminal(os.Stdin) {
		return errdefs.New(api.CodeInvalidArgument, "a source of - is a tar on stdin, which is a terminal").
			WithHint("Pipe one in, as in `tar -c app | mirage cp - NAME:/src`.")
	}
	in.Stream = api.TarStream
	return a.copyInput(cmd, in, os.Stdin)
}

const stdinPath = "/dev/stdin"

// isPipe reports whether a host path stands for a stream, as that of a shell's <(…) does.
func isPipe(path string) bool {
	if path == stdinPath || strings.HasPrefix(path, "/dev/fd/") {
		return true
	}
	info, err := os.Stat(path)
	return err == nil && info.Mode().Type() == fs.ModeNamedPipe
}

func (a *app) copyFromPipe(cmd *cobra.Command, in api.FileCopyArgs) error {
	in.Stream = api.FileStream
	if in.HostPath == stdinPath {
		return a.copyInput(cmd, in, os.Stdin) // It may be a socket, which cannot be opened again.
	}
	pipe, err := openPipe(cmd.Context(), in.HostPath)
	if err != nil {
		return err
	}
	defer pipe.Close()
	return a.copyInput(cmd, in, pipe)
}

// openPipe lets Ctrl-C end the wait for a named pipe's writer.
func openPipe(ctx context.Context, path string) (*os.File, error) {
	var pipe *os.File
	opened := make(chan error, 1)
	go func() {
		var err error
		pipe, err = os.Open(path)
		opened <- err
	}()
	select {
	case err := <-opened:
		return pipe, err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (a *app) copyInput(cmd *cobra.Command, in api.FileCopyArgs, input io.Reader) error {
	result, err := invokeWithStreams(cmd, a, op.Streams{Stdin: input}, api.FileCopy, in)
	a.progress.clear()
	if err != nil {
		return err
	}
	return printResult(a, result, func(r api.CopyResult) { a.reportCopy(in, r) })
}

func (a *app) reportCopy(in api.FileCopyArgs, r api.CopyResult) {
	a.notify(r.Notices...)
	switch {
	case in.ToVM != "":
		a.remarkOnCheckpoint(in.ToVM, r.Undoable)
		printCopied(r, in.ToVM+":")
	case in.Direction == api.CopyIn:
		a.remarkOnCheckpoint(in.Name, r.Undoable)
		printCopied(r, in.Name+":")
	default:
		printCopied(r, "")
	}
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

// splitCopySide is splitPlace for a name that may be NAME@SNAPSHOT.
func splitCopySide(place string) (name, path string) {
	if vmName, rest, found := strings.Cut(place, "@"); found && vm.CheckName(vmName) == nil {
		if snapshot, path := splitPlace(rest); snapshot != "" {
			return vmName + "@" + snapshot, path
		}
	}
	return splitPlace(place)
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
