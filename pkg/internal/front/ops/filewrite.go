package ops

import (
	"bytes"
	"context"
	"encoding/base64"
	"io"
	"io/fs"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/escape"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

// FileWrite is file_write.
var FileWrite = &def[FileWriteArgs, FileEntry]{
	Info: op.Info{
		Name: "file_write", Title: "Write a file in a VM", Toolset: op.Files, Effect: op.Change, Overwrites: true,
		Description: "Create or replace a file in a running VM, all at once or not at all, or make a folder. Missing parents are made, and an existing " +
			"file keeps its owner and mode. To change part of a file use file_edit, and for files that are on the host file_copy. Returns the file's path, size and mode.",
	},
	Resolve: func(_ context.Context, c *call, in *FileWriteArgs) (op.Needs, error) {
		if _, err := in.source(c); err != nil {
			return op.Needs{}, err
		}
		return needGuest(c, &in.Name)
	},
	Run: func(ctx context.Context, c *call, in FileWriteArgs) (FileEntry, error) {
		content, err := in.source(c)
		if err != nil {
			return FileEntry{}, err
		}
		return withGuest(ctx, c, in.Name, func(guest *machine.Guest) (FileEntry, error) {
			request := wire.WriteFile{Path: in.Path, Mode: in.mode(), Append: in.Append, Folder: in.Folder, Text: in.Encoding != "base64"}
			info, err := guest.WriteFile(ctx, request, content)
			return entryOf(info), err
		})
	},
}

// FileWriteArgs are the arguments of file_write.
type FileWriteArgs struct {
	Name     string  `json:"name" desc:"The VM to write in." pattern:"name"`
	Path     string  `json:"path" desc:"File or folder to make, such as /src/main.c. A relative path starts from the image's working folder." min:"1" max:"4096"`
	Content  *string `json:"content,omitempty" desc:"What the file is to hold. Required unless folder is set; may be empty." max:"33554432"`
	Encoding string  `json:"encoding,omitempty" desc:"How content is written here: base64 for binary data. Default text." enum:"text,base64" default:"text"`
	Mode     string  `json:"mode,omitempty" desc:"Permissions in octal, such as 755. Default: the existing ones, or 644 for a file and 755 for a folder." pattern:"^0?[0-7]{3}$"`
	Append   bool    `json:"append,omitempty" desc:"Add to the end of the file instead of replacing it."`
	Folder   bool    `json:"folder,omitempty" desc:"Make a folder, as mkdir -p does."`
}

// source returns what is to be written: the content, or else the caller's input.
func (in FileWriteArgs) source(c *call) (io.Reader, error) {
	switch {
	case in.Folder && (in.Append || in.Content != nil && *in.Content != ""):
		return nil, errdefs.New(api.CodeInvalidArgument, "a folder takes no content").WithHint("To write a file leave folder out; its parents are made anyway.")
	case in.Folder:
		return strings.NewReader(""), nil
	case in.Content == nil && c.Streams != nil && c.Streams.Stdin != nil:
		return c.Streams.Stdin, nil
	case in.Content == nil:
		return nil, errdefs.New(api.CodeInvalidArgument, "content is required").WithHint(`Give "" for an empty file, or set folder to make a folder.`)
	case in.Encoding != "base64":
		return strings.NewReader(*in.Content), nil
	}
	data, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(*in.Content, "= \r\n"))
	if err != nil {
		return nil, errdefs.New(api.CodeInvalidArgument, "content is not base64: %w", err).WithHint("Use the standard alphabet, or leave encoding out for text.")
	}
	return bytes.NewReader(data), nil
}

func (in FileWriteArgs) mode() *fs.FileMode {
	bits, err := strconv.ParseUint(in.Mode, 8, 9)
	if err != nil {
		return nil
	}
	return new(fs.FileMode(bits))
}

// FileEdit is file_edit.
var FileEdit = &def[FileEditArgs, FileEditResult]{
	Info: op.Info{
		Name: "file_edit", Title: "Edit a file in a VM", Toolset: op.Files, Effect: op.Change, Overwrites: true,
		Description: "Replace exact text in a file of a running VM. The text must occur exactly once, unless replace_all is set; otherwise nothing changes. " +
			"Copy it from file_read or file_search. The file keeps its encoding, line ends and mode. To replace a whole file, use file_write. " +
			"Returns the number of replacements and the line of the first.",
	},
	Resolve: func(_ context.Context, c *call, in *FileEditArgs) (op.Needs, error) { return needGuest(c, &in.Name) },
	Run: func(ctx context.Context, c *call, in FileEditArgs) (FileEditResult, error) {
		return withGuest(ctx, c, in.Name, func(guest *machine.Guest) (FileEditResult, error) {
			if err := checkAgentCanEdit(ctx, guest, in); err != nil {
				return FileEditResult{}, err
			}
			edited, err := guest.EditFile(ctx, wire.EditFile{Path: in.Path, Old: in.OldText, New: in.NewText, All: in.ReplaceAll})
			return FileEditResult(edited), err
		})
	},
}

// checkAgentCanEdit keeps an older agent, as a saved memory may hold, to the files
// that it does not corrupt: those that begin as UTF-8 text.
func checkAgentCanEdit(ctx context.Context, guest *machine.Guest, in FileEditArgs) error {
	head, err := guest.ReadFile(ctx, wire.ReadFile{Path: in.Path, Limit: pageBytes})
	if err != nil || head.KnowsEncodings {
		return err
	}
	if text := textfile.UTF8.Whole(head.Data); utf8.Valid(text) && !textfile.IsBinary(text) {
		return nil
	}
	return errdefs.New(api.CodeUnsupported, "%s is not UTF-8 text, which is all that this VM's agent can edit", escape.Name(head.Path)).
		WithHint(oldAgentHint)
}

// FileEditArgs are the arguments of file_edit.
type FileEditArgs struct {
	Name       string `json:"name" desc:"The VM that has the file to edit." pattern:"name"`
	Path       string `json:"path" desc:"File to change, such as /src/main.c. At most 32 MiB." min:"1" max:"4096"`
	OldText    string `json:"old_text" desc:"The text to replace, with its exact spaces and tabs, and enough around it to be unique." min:"1" max:"500000"`
	NewText    string `json:"new_text" desc:"What takes its place. Empty deletes it." max:"500000"`
	ReplaceAll bool   `json:"replace_all,omitempty" desc:"Replace every occurrence."`
}

// FileEditResult is the result of file_edit.
type FileEditResult struct {
	Path         string `json:"path" desc:"The file that was changed."`
	Replacements int    `json:"replacements" desc:"How many occurrences were replaced."`
	Line         int    `json:"line" desc:"The line on which the first begins."`
}

// FileDelete is file_delete.
var FileDelete = &def[FileDeleteArgs, FileDeleteResult]{
	Info: op.Info{
		Name: "file_delete", Title: "Delete a file in a VM", Toolset: op.Files, Effect: op.Destroy, Idempotent: true,
		Description: "Delete a file, a link or a folder in a running VM, for good; inside a writable mount that deletes it on the host. A folder with content " +
			"needs recursive, and one that holds a mount point is refused. Use dry_run to see the extent first, or vm_snapshot to be able to go back. " +
			"Returns how many files and folders were removed.",
	},
	Resolve: func(_ context.Context, c *call, in *FileDeleteArgs) (op.Needs, error) { return needGuest(c, &in.Name) },
	Run: func(ctx context.Context, c *call, in FileDeleteArgs) (FileDeleteResult, error) {
		return withGuest(ctx, c, in.Name, func(guest *machine.Guest) (FileDeleteResult, error) {
			deleted, err := guest.DeleteFile(ctx, wire.DeleteFile{Path: in.Path, Recursive: in.Recursive, DryRun: in.DryRun})
			return FileDeleteResult{deleted.Path, deleted.Files, deleted.Folders, deleted.Bytes, in.DryRun}, err
		})
	},
}

// FileDeleteArgs are the arguments of file_delete.
type FileDeleteArgs struct {
	Name      string `json:"name" desc:"The VM to delete a file in." pattern:"name"`
	Path      string `json:"path" desc:"What to delete, such as /src/build. It is no glob, and a link is not followed." min:"1" max:"4096"`
	Recursive bool   `json:"recursive,omitempty" desc:"Delete a folder with all that it holds."`
	DryRun    bool   `json:"dry_run,omitempty" desc:"Only count what would be deleted."`
}

// FileDeleteResult is the result of file_delete.
type FileDeleteResult struct {
	Path    string `json:"path" desc:"What was deleted."`
	Files   int    `json:"files" desc:"Files and links removed."`
	Folders int    `json:"folders" desc:"Folders removed."`
	Bytes   int64  `json:"bytes" desc:"Total size of the files."`
	DryRun  bool   `json:"dry_run" desc:"Whether nothing was changed."`
}
