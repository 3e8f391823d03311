package stagecopy

import (
	"bufio"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/copysource"
	"github.com/mirage/mirage/pkg/internal/filetree/inroot"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

const (
	bufferSize = 256 << 10
	// maxAccountsSize limits /etc/passwd and /etc/group.
	maxAccountsSize = 10 << 20
)

// Owner replaces the owner of all that is copied. A nil *Owner replaces nothing.
type Owner struct{ UID, GID uint32 }

// Receive writes the stream of wire.CallStageUpload to its target.
func Receive(target wire.StageTarget, owner *Owner, stream io.Reader) error {
	w, err := newWriter(target, owner)
	if err != nil {
		return err
	}
	defer w.root.Close()
	buffered := bufio.NewReaderSize(stream, bufferSize)
	for {
		entry, err := wire.ReadEntry(buffered)
		if errors.Is(err, io.EOF) {
			return explain(w.finishSource())
		}
		if err != nil {
			return err
		}
		err = w.add(&entry, func(fd int) error { return receiveContent(fd, buffered, entry.Size) })
		if err != nil {
			return explain(err)
		}
	}
}

// Copy copies files from one root to another.
func Copy(ctx context.Context, request wire.StageCopy, owner *Owner) error {
	w, err := newWriter(request.To, owner)
	if err != nil {
		return err
	}
	defer w.root.Close()
	err = walk(ctx, request.From, func(file *copysource.File, content int) error {
		return w.add(&file.Entry, func(fd int) error { return copyContent(ctx, fd, content, &file.Stat) })
	})
	if err != nil {
		return err
	}
	return explain(w.finishSource())
}

// Mkdir makes a folder in a root, and those above it.
func Mkdir(root, dir string, owner *Owner) error {
	w, err := newWriter(wire.StageTarget{Root: root}, owner)
	if err != nil {
		return err
	}
	defer w.root.Close()
	_, err = w.ensureFolder(dir, defaultFolderMode)
	return explain(err)
}

// ReadAccounts returns a root's /etc/passwd or /etc/group, or "" if that is not a regular file.
func ReadAccounts(dir, file string) (string, error) {
	root, err := inroot.Open(dir)
	if err != nil {
		return "", err
	}
	defer root.Close()
	location, err := inroot.Resolve(root, file)
	if err != nil {
		return "", explain(err)
	}
	stat, err := root.Lstat(location)
	if hostfs.IsMissing(err) || (err == nil && inroot.Type(&stat) != unix.S_IFREG) {
		return "", nil
	}
	if stat.Size > maxAccountsSize {
		return "", errdefs.New(api.CodeLimitExceeded,
			"the stage's %s is larger than %d MiB", file, maxAccountsSize>>20).
			WithHint("Name the owner by numeric ids.")
	}
	fd, err := root.OpenFile(location)
	if err != nil {
		return "", err
	}
	opened := os.NewFile(uintptr(fd), file)
	defer opened.Close()
	text, err := io.ReadAll(opened)
	return string(text), err
}

// walk visits the selected files of a root, with their extended attributes. content is a
// descriptor of the file if it has any bytes.
func walk(
	ctx context.Context, sources wire.StageSources, visit func(file *copysource.File, content int) error,
) error {
	root, err := inroot.Open(sources.Root)
	if err != nil {
		return err
	}
	defer root.Close()
	buffer := make([]byte, maxXattrSize)
	return explain(copysource.Walk(ctx, root, sources.Selection, func(file *copysource.File) error {
		var err error
		file.Xattrs, err = readXattrs(root, file.Location, buffer)
		if err != nil {
			return err
		}
		if !file.HasContent() || file.Size == 0 {
			return visit(file, -1)
		}
		content, err := root.OpenFile(file.Location)
		if err != nil {
			return err
		}
		defer unix.Close(content)
		return visit(file, content)
	}))
}

// explain says what went wrong in terms of the instruction, not the system call.
func explain(err error) error {
	if missing, ok := errors.AsType[*copysource.MissingError](err); ok {
		return errdefs.New(api.CodeNotFound, "%s is not in the stage or image to copy from", missing.Error()).
			WithHint("The path starts at its root, and not at its WORKDIR.")
	}
	failure, ok := errors.AsType[*fs.PathError](err)
	if !ok {
		return err
	}
	errno, _ := errors.AsType[unix.Errno](err)
	switch errno {
	case unix.ENOSPC:
		return errdefs.New(api.CodeNoSpace, "the build has no space left for %.300q", failure.Path).
			WithHint("Copy less, or give the build a larger disk with --disk-size (disk_mb).")
	case unix.ENOTDIR:
		return errdefs.New(api.CodeInvalidArgument, "%.300q in the stage is not a folder", failure.Path).
			WithHint("Choose another destination, or remove it in an earlier step.")
	case unix.EISDIR:
		return errdefs.New(api.CodeInvalidArgument,
			"%.300q in the stage is a folder, which a file cannot replace", failure.Path).
			WithHint("Choose another destination, or remove it in an earlier step.")
	case unix.ELOOP, unix.ENAMETOOLONG, unix.EINVAL:
		return errdefs.New(api.CodeInvalidArgument, "%.300q in the stage: %w", failure.Path, errno).
			WithHint("Check the path, and the links in it.")
	default:
		return err
	}
}
