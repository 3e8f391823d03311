package cli

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/escape"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func (a *app) fileCommand() *cobra.Command {
	return parent("file", "Read, write, edit, list, search and delete files in a VM",
		a.fileReadCommand(), a.fileWriteCommand(), a.fileEditCommand(),
		a.fileListCommand(), a.fileSearchCommand(), a.fileRemoveCommand())
}

func (a *app) fileReadCommand() *cobra.Command {
	var in api.FileReadArgs
	var raw bool
	cmd := &cobra.Command{
		Use:     "read NAME[@SNAPSHOT] PATH…",
		Aliases: []string{"cat"},
		Short:   "Print files, or a part of each",
		Example: `  mirage file read dev /etc/os-release
  mirage file read dev /var/log/app.log --offset -2000
  mirage file read dev /src/go.mod /src/Makefile`,
		Args:              takes(2, -1),
		ValidArgsFunction: a.completeVMs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			in.Name, in.Snapshot = splitSnapshot(args[0])
			in.Path = args[1]
			if raw {
				in.Encoding = "base64"
			}
			if a.json {
				return a.printFilesJSON(cmd, in, args[2:])
			}
			return a.printFiles(cmd, in, args[1:], raw)
		},
	}
	flags := cmd.Flags()
	flags.IntVar(&in.StartLine, "line", 0, "begin at line `N`")
	flags.IntVarP(&in.MaxLines, "lines", "n", 0, "print at most `N` lines")
	flags.Int64Var(&in.Offset, "offset", 0, "begin at byte `N`; negative counts from the end")
	flags.IntVarP(&in.MaxBytes, "bytes", "c", 0, "print at most `N` bytes")
	flags.StringVar(&in.Encoding, "encoding", "", "with --json: auto or base64")
	flags.BoolVar(&raw, "raw", false, "print the exact bytes, also of UTF-16 and on a terminal")
	fileUserFlag(cmd, &in.FileUserArg)
	return cmd
}

// printFiles prints each file whole. Like head, it names each if there are several.
func (a *app) printFiles(cmd *cobra.Command, in api.FileReadArgs, paths []string, raw bool) error {
	stdout, _ := a.guest.writers()
	if isTerminal(os.Stdout) && !raw {
		stdout = escapingWriter{stdout}
	}
	separator := ""
	return a.each(cmd, paths, func(path string) error {
		if len(paths) > 1 && !raw {
			fmt.Printf("%s==> %s <==\n", separator, escape.Name(path))
			separator = "\n"
		}
		in.Path = path
		in.ConvertText = true
		result, err := invokeWithStreams(cmd, a, op.Streams{Stdout: stdout}, api.FileRead, in)
		a.notify(result.Notices...)
		return err
	})
}

// printFilesJSON reads the file of in and any further ones in one call. It fails if one of them does.
func (a *app) printFilesJSON(cmd *cobra.Command, in api.FileReadArgs, further []string) error {
	in.Paths = further
	result, err := invoke(cmd, a, api.FileRead, in)
	if err != nil {
		return err
	}
	if err := printJSON(result); err != nil {
		return err
	}
	if slices.ContainsFunc(result.Files, func(file api.FilePart) bool { return file.Error != "" }) {
		return exitStatus(exitFailure)
	}
	return nil
}

// escapingWriter keeps a file's content from driving the terminal that shows it.
type escapingWriter struct{ terminal io.Writer }

func (w escapingWriter) Write(p []byte) (int, error) {
	if _, err := io.WriteString(w.terminal, escape.Text(string(p))); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (a *app) fileWriteCommand() *cobra.Command {
	var in api.FileWriteArgs
	cmd := &cobra.Command{
		Use:   "write NAME PATH",
		Short: "Replace a file with what comes on stdin, or make a folder",
		Example: `  echo 'port = 80' | mirage file write dev /etc/app/config.toml
  mirage file write dev /usr/local/bin/deploy --mode 755 < deploy.sh`,
		Args:              takes(2, 2),
		ValidArgsFunction: a.completeVMs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			in.Name, in.Path = args[0], args[1]
			written, err := invokeWithStreams(cmd, a, op.Streams{Stdin: os.Stdin}, api.FileWrite, in)
			a.remarkOnCheckpoint(in.Name, written.Undoable)
			if err != nil || !a.json {
				return err
			}
			return printJSON(written)
		},
	}
	cmd.Flags().StringVar(&in.Mode, "mode", "", "permissions in `octal`, such as 755")
	cmd.Flags().BoolVarP(&in.Append, "append", "a", false, "add to the end of the file")
	cmd.Flags().BoolVar(&in.Folder, "folder", false, "make a folder instead")
	fileUserFlag(cmd, &in.FileUserArg)
	return cmd
}

func (a *app) fileEditCommand() *cobra.Command {
	var all bool
	var user api.FileUserArg
	cmd := &cobra.Command{
		Use:   "edit NAME PATH OLD NEW [OLD NEW]…",
		Short: "Replace text that occurs once in a file",
		Long:  "Replace text that occurs once in a file. Several edits are made in order: all of them, or none.",
		Example: `  mirage file edit dev /etc/app/config.toml 'port = 80' 'port = 8080'
  mirage file edit dev /src/main.c 'int n' 'size_t n' '%d' '%zu'`,
		Args:              takes(4, -1),
		ValidArgsFunction: a.completeVMs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args)%2 != 0 {
				return usageError(cmd, "the last OLD has no NEW")
			}
			in := editArgs(args[0], args[1], args[2:], all)
			in.FileUserArg = user
			return invokeAndPrint(cmd, a, api.FileEdit, in, func(r api.FileEditResult) {
				a.remarkOnCheckpoint(in.Name, r.Undoable)
				if len(r.Edits) == 0 {
					r.Edits = []api.EditOutcome{{Replacements: r.Replacements, Line: r.Line}}
				}
				for _, edit := range r.Edits {
					fmt.Printf("%s:%d: %s\n", escape.Name(r.Path), edit.Line, plural(edit.Replacements, "replacement"))
				}
			})
		},
	}
	cmd.Flags().BoolVar(&all, "all", false, "replace every occurrence")
	fileUserFlag(cmd, &user)
	return cmd
}

// editArgs makes a list only of several edits, since an older agent takes none.
func editArgs(name, path string, texts []string, all bool) api.FileEditArgs {
	if len(texts) == 2 {
		return api.FileEditArgs{Name: name, Path: path, OldText: texts[0], NewText: &texts[1], ReplaceAll: all}
	}
	in := api.FileEditArgs{Name: name, Path: path}
	for pair := range slices.Chunk(texts, 2) {
		in.Edits = append(in.Edits, api.Edit{OldText: pair[0], NewText: pair[1], ReplaceAll: all})
	}
	return in
}

func fileUserFlag(cmd *cobra.Command, arg *api.FileUserArg) {
	cmd.Flags().StringVarP(&arg.User, "user", "u", "", "the `USER[:GROUP]` whose home ~ is, and who owns new files")
}

func filterFlags(cmd *cobra.Command, args *api.FilterArgs) {
	cmd.Flags().StringArrayVar(&args.Exclude, "exclude", nil,
		"leave out what matches this `GLOB`, as in .gitignore (repeatable)")
	cmd.Flags().BoolVar(&args.Gitignore, "gitignore", false, "leave out what Git ignores")
}

func filePagingFlags(cmd *cobra.Command, paging *api.FilePaging) {
	cmd.Flags().IntVar(&paging.Limit, "limit", 0, "print one page of at most `N` results")
	cmd.Flags().StringVar(&paging.Cursor, "cursor", "", "continue from the next_cursor of --json")
}

// printPages prints one page if JSON or a limit was asked for, and otherwise all.
// paging points into in. printPage returns the cursor of the next page.
func printPages[In, Out any](
	cmd *cobra.Command, a *app, operation api.Operation[In, Out], in *In,
	paging *api.FilePaging, printPage func(Out) string,
) error {
	all := paging.Limit == 0 && !a.json
	if paging.Limit == 0 {
		paging.Limit = 1000
	}
	for {
		page, err := invokeWithStreams(cmd, a, op.Streams{}, operation, *in)
		switch {
		case err != nil:
			return err
		case a.json:
			return printJSON(page)
		}
		paging.Cursor = printPage(page)
		if paging.Cursor == "" || !all {
			return nil
		}
	}
}

func (a *app) fileListCommand() *cobra.Command {
	var in api.FileListArgs
	cmd := &cobra.Command{
		Use:     "ls NAME[@SNAPSHOT] [PATH]",
		Aliases: []string{"list"},
		Short:   "List a folder, or describe a file",
		Example: `  mirage file ls dev /src
  mirage file ls dev /src --glob '**/*.c'`,
		Args:              takes(1, 2),
		ValidArgsFunction: a.completeVMs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			in.Name, in.Snapshot = splitSnapshot(args[0])
			in.Path = argument(args, 1)
			return printPages(cmd, a, api.FileList, &in, &in.FilePaging, a.printListing)
		},
	}
	cmd.Flags().StringVarP(&in.Glob, "glob", "g", "", "list only what matches this `GLOB`")
	cmd.Flags().BoolVarP(&in.Recursive, "recursive", "r", false, "include the content of subfolders")
	fileUserFlag(cmd, &in.FileUserArg)
	filterFlags(cmd, &in.FilterArgs)
	filePagingFlags(cmd, &in.FilePaging)
	return cmd
}

func (a *app) printListing(r api.FileListResult) (cursor string) {
	if r.Type != "folder" && len(r.Entries) == 0 {
		r.Entries = []api.FileEntry{r.FileEntry}
	}
	t := newTable()
	for _, entry := range r.Entries {
		name := escape.Name(entry.Path)
		size := "-"
		switch entry.Type {
		case "folder":
			name += "/"
		case "link":
			name += " -> " + escape.Name(entry.Target)
		case "file":
			size = vm.FormatBytes(entry.Size)
		}
		t.row(entry.Mode, entry.Owner, size, entry.Modified.Local().Format(time.DateTime), name)
	}
	t.flush()
	a.notify(r.Notices...)
	return r.NextCursor
}

func (a *app) fileSearchCommand() *cobra.Command {
	var in api.FileSearchArgs
	cmd := &cobra.Command{
		Use:               "search NAME[@SNAPSHOT] PATTERN [PATH]",
		Aliases:           []string{"grep"},
		Short:             "Find the lines that match a regular expression",
		Example:           `  mirage file search dev 'TODO|FIXME' /src -C 2 --glob '*.go'`,
		Args:              takes(2, 3),
		ValidArgsFunction: a.completeVMs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			in.Name, in.Snapshot = splitSnapshot(args[0])
			in.Pattern, in.Path = args[1], argument(args, 2)
			return printPages(cmd, a, api.FileSearch, &in, &in.FilePaging, a.printMatches)
		},
	}
	flags := cmd.Flags()
	flags.StringVarP(&in.Glob, "glob", "g", "", "search only the files that match this `GLOB`")
	flags.BoolVarP(&in.IgnoreCase, "ignore-case", "i", false, "match in any letter case")
	flags.BoolVarP(&in.Literal, "literal", "F", false, "take the pattern as plain text")
	flags.IntVarP(&in.Context, "context", "C", 0, "show `N` lines before and after each match")
	fileUserFlag(cmd, &in.FileUserArg)
	filterFlags(cmd, &in.FilterArgs)
	filePagingFlags(cmd, &in.FilePaging)
	return cmd
}

// printMatches prints as grep -n does.
func (a *app) printMatches(r api.FileSearchResult) (cursor string) {
	var page strings.Builder
	for _, match := range r.Matches {
		lines := slices.Concat(match.Before, []string{match.Text}, match.After)
		for i, line := range lines {
			mark := "-"
			if i == len(match.Before) {
				mark = ":"
			}
			number := strconv.Itoa(match.Line - len(match.Before) + i)
			fmt.Fprintln(&page, escape.Name(match.Path)+mark+number+mark+escape.Line(line))
		}
		if len(lines) > 1 {
			fmt.Fprintln(&page, "--")
		}
	}
	fmt.Print(page.String())
	a.notify(r.Notices...)
	return r.NextCursor
}

func (a *app) fileRemoveCommand() *cobra.Command {
	var in api.FileDeleteArgs
	cmd := &cobra.Command{
		Use:               "rm NAME PATH",
		Aliases:           []string{"delete"},
		Short:             "Delete a file or a folder",
		Example:           `  mirage file rm dev /src/build -r`,
		Args:              takes(2, 2),
		ValidArgsFunction: a.completeVMs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			in.Name, in.Path = args[0], args[1]
			return invokeAndPrint(cmd, a, api.FileDelete, in, func(r api.FileDeleteResult) {
				a.remarkOnCheckpoint(in.Name, r.Undoable)
				fmt.Printf("%s %s: %s, %s, %s\n", deleteVerb.tense(r.DryRun), escape.Name(r.Path),
					plural(r.Files, "file"), plural(r.Folders, "folder"), vm.FormatBytes(r.Bytes))
			})
		},
	}
	cmd.Flags().BoolVarP(&in.Recursive, "recursive", "r", false, "delete a folder with all that it holds")
	cmd.Flags().BoolVar(&in.DryRun, "dry-run", false, "only count what would be deleted")
	fileUserFlag(cmd, &in.FileUserArg)
	return cmd
}
