package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
)

// WriteFile creates or replaces a file with all that content holds, and makes any missing folders.
// If content or the connection fails, the file stays as it was. With a perm of zero, a file
// keeps its permissions and a new one gets 0644. Only the nine bits of [fs.ModePerm] count.
func (vm *VM) WriteFile(ctx context.Context, name string, content io.Reader, perm fs.FileMode) error {
	args := api.FileWriteArgs{Name: vm.Name, Path: name}
	if perm != 0 {
		args.Mode = fmt.Sprintf("%03o", uint32(perm.Perm()))
	}
	if content == nil {
		content = strings.NewReader("")
	}
	_, err := Stream(ctx, vm.Client, api.FileWrite, args, Streams{Stdin: content})
	return pathError("write", name, err)
}

// FS is a tree of a VM's files, which it reads as they are at each moment. Like [os.DirFS], it
// follows links that lead out of the tree.
//
// Its errors are an [*fs.PathError] around an [*api.Error], and match [fs.ErrNotExist] and the
// like. Times are whole seconds. A file whose name is not UTF-8 is listed, but cannot be opened.
type FS struct {
	ctx context.Context
	vm  *VM
	dir string
}

var _ interface {
	fs.ReadDirFS
	fs.ReadFileFS
	fs.ReadLinkFS
	fs.StatFS
} = (*FS)(nil)

// FS returns the files under a folder of the VM, such as "/". It works until ctx ends.
func (vm *VM) FS(ctx context.Context, dir string) *FS { return &FS{ctx: ctx, vm: vm, dir: dir} }

// Open opens a file or a folder. A file is an [io.Seeker] too, and its content comes as it is read.
func (f *FS) Open(name string) (fs.File, error) {
	info, err := f.stat(name)
	if err != nil {
		return nil, pathError("open", name, err)
	}
	if info.IsDir() {
		return &folder{fs: f, name: name, info: info}, nil
	}
	return &file{fs: f, name: name, info: info}, nil
}

// ReadFile returns the content of a file.
func (f *FS) ReadFile(name string) ([]byte, error) {
	opened := &file{fs: f, name: name}
	defer opened.Close()
	return io.ReadAll(opened)
}

// ReadDir returns the entries of a folder, in order of name.
func (f *FS) ReadDir(name string) ([]fs.DirEntry, error) {
	entries, err := (&folder{fs: f, name: name}).ReadDir(-1)
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	return entries, err
}

// Stat describes a file, or what a link leads to. The method Sys of the result gives an [api.FileEntry].
func (f *FS) Stat(name string) (fs.FileInfo, error) {
	info, err := f.stat(name)
	return info, pathError("stat", name, err)
}

// Lstat is Stat, except that it describes a link itself.
func (f *FS) Lstat(name string) (fs.FileInfo, error) {
	entry, err := f.lstat(name)
	if err != nil {
		return nil, pathError("lstat", name, err)
	}
	return fileInfo{path.Base(name), entry}, nil
}

// ReadLink returns the target of a link.
func (f *FS) ReadLink(name string) (string, error) {
	entry, err := f.lstat(name)
	if err == nil && entry.Type != linkType {
		err = api.NewError(api.CodeInvalidArgument, "not a link")
	}
	return entry.Target, pathError("readlink", name, err)
}

// locate returns the guest's path for a name.
func (f *FS) locate(name string) (string, error) {
	if !fs.ValidPath(name) {
		return "", api.NewError(api.CodeInvalidArgument, "not a name that io/fs allows").
			WithHint("Give it relative to the folder of the FS, with no leading slash and no dots.")
	}
	return path.Join(f.dir, name), nil
}

func (f *FS) describe(guestPath string) (api.FileEntry, error) {
	args := api.FileListArgs{Name: f.vm.Name, Path: guestPath, FilePaging: api.FilePaging{Limit: 1}}
	listing, err := Call(f.ctx, f.vm.Client, api.FileList, args)
	return listing.FileEntry, err
}

func (f *FS) lstat(name string) (api.FileEntry, error) {
	guestPath, err := f.locate(name)
	if err != nil {
		return api.FileEntry{}, err
	}
	entry, err := f.describe(guestPath)
	// The root is a folder, also when the caller has named it through a link.
	if err == nil && name == "." && entry.Type == linkType {
		return f.follow(entry.Path)
	}
	return entry, err
}

func (f *FS) stat(name string) (fs.FileInfo, error) {
	entry, err := f.lstat(name)
	if err == nil && entry.Type == linkType {
		entry, err = f.follow(entry.Path)
	}
	if err != nil {
		return nil, err
	}
	return fileInfo{path.Base(name), entry}, nil
}

// follow describes what an absolute path leads to. It takes one part at a time, because the
// meaning of ".." in a link's target depends on the links before it.
func (f *FS) follow(guestPath string) (entry api.FileEntry, err error) {
	const maxLinks = 40
	reached := "/"
	parts := strings.Split(guestPath, "/")
	for links := 0; len(parts) > 0; {
		next := path.Join(reached, parts[0])
		parts = parts[1:]
		if next == reached && len(parts) > 0 {
			continue
		}
		entry, err = f.describe(next)
		if err != nil {
			return entry, err
		}
		if entry.Type != linkType {
			reached = next
			continue
		}
		if links++; links > maxLinks {
			return entry, api.NewError(api.CodeInvalidArgument, "too many levels of symbolic links")
		}
		if path.IsAbs(entry.Target) {
			reached = "/"
		}
		parts = append(strings.Split(entry.Target, "/"), parts...)
	}
	return entry, nil
}

// pathError gives an error the form that io/fs asks for. It returns nil for nil.
func pathError(op, name string, err error) error {
	if err == nil {
		return nil
	}
	if ours, ok := errors.AsType[*api.Error](err); ok {
		err = fileError{ours}
	}
	return &fs.PathError{Op: op, Path: name, Err: err}
}

// fileError makes an error of Mirage's match those of io/fs.
type fileError struct{ err *api.Error }

func (e fileError) Error() string { return e.err.Error() }
func (e fileError) Unwrap() error { return e.err }

func (e fileError) Is(target error) bool {
	switch e.err.Code {
	case api.CodeNotFound:
		return target == fs.ErrNotExist
	case api.CodeAlreadyExists:
		return target == fs.ErrExist
	case api.CodeDenied:
		return target == fs.ErrPermission
	case api.CodeInvalidArgument:
		return target == fs.ErrInvalid
	default:
		return false
	}
}
