package client

import (
	"io"
	"io/fs"
	"strconv"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/api"
)

// The types of an api.FileEntry.
const (
	fileType   = "file"
	folderType = "folder"
	linkType   = "link"
)

// file reads from one stream, which it opens at the first Read and again after a Seek.
type file struct {
	fs   *FS
	name string
	info fs.FileInfo

	offset int64
	stream *stream
	unread []byte
	// err is what Read returns once unread is empty.
	err error
}

func (f *file) Stat() (fs.FileInfo, error) { return f.info, nil }

func (f *file) Read(p []byte) (int, error) {
	for len(f.unread) == 0 && len(p) > 0 {
		if f.err != nil {
			return 0, f.err
		}
		isComplete, err := f.receive()
		if isComplete {
			f.reset(io.EOF)
		} else if err != nil {
			f.reset(pathError("read", f.name, err))
		}
	}
	n := copy(p, f.unread)
	f.unread = f.unread[n:]
	f.offset += int64(n)
	return n, nil
}

// receive gets the next piece of the file, unless that is complete.
func (f *file) receive() (isComplete bool, err error) {
	if f.stream == nil {
		args := api.FileReadArgs{Name: f.fs.vm.Name, Offset: f.offset}
		args.Path, err = f.fs.locate(f.name)
		if err != nil {
			return false, err
		}
		f.stream, err = f.fs.vm.Client.openStream(f.fs.ctx, api.FileRead.Name(), args, nil)
		if err != nil {
			return false, err
		}
	}
	line, err := f.stream.next()
	f.unread = line.Stdout
	return line.Result != nil, err
}

func (f *file) Seek(offset int64, whence int) (int64, error) {
	if f.err == fs.ErrClosed { //nolint:errorlint // Close sets this very value.
		return 0, pathError("seek", f.name, f.err)
	}
	switch whence {
	case io.SeekCurrent:
		offset += f.offset
	case io.SeekEnd:
		offset += f.info.Size()
	}
	if offset < 0 {
		return 0, pathError("seek", f.name, fs.ErrInvalid)
	}
	if offset != f.offset {
		f.reset(nil)
		f.offset = offset
	}
	return offset, nil
}

func (f *file) Close() error {
	f.reset(fs.ErrClosed)
	return nil
}

// reset drops the stream, and sets what Read returns from now on.
func (f *file) reset(err error) {
	if f.stream != nil {
		f.stream.close()
	}
	f.stream = nil
	f.unread = nil
	f.err = err
}

// folder fetches its entries a page at a time.
type folder struct {
	fs   *FS
	name string
	info fs.FileInfo

	unread     []fs.DirEntry
	cursor     string
	isComplete bool
}

func (f *folder) Stat() (fs.FileInfo, error) { return f.info, nil }
func (f *folder) Close() error               { return nil }

func (f *folder) Read([]byte) (int, error) {
	return 0, pathError("read", f.name, api.NewError(api.CodeInvalidArgument, "is a folder"))
}

func (f *folder) ReadDir(n int) ([]fs.DirEntry, error) {
	for !f.isComplete && (n <= 0 || len(f.unread) < n) {
		if err := f.fetchPage(); err != nil {
			return nil, pathError("readdir", f.name, err)
		}
	}
	if n > 0 && len(f.unread) == 0 {
		return nil, io.EOF
	}
	if n <= 0 || n > len(f.unread) {
		n = len(f.unread)
	}
	entries := f.unread[:n:n]
	f.unread = f.unread[n:]
	return entries, nil
}

func (f *folder) fetchPage() (err error) {
	args := api.FileListArgs{Name: f.fs.vm.Name, FilePaging: api.FilePaging{Limit: 1000, Cursor: f.cursor}}
	args.Path, err = f.fs.locate(f.name)
	if err != nil {
		return err
	}
	// On a stream, a page is not cut to the size that suits a model.
	answer, err := f.fs.vm.Client.callOnStream(f.fs.ctx, api.FileList.Name(), args, Streams{})
	if err != nil {
		return err
	}
	page, err := decode[api.FileListResult](answer)
	if err != nil {
		return err
	}
	if page.Type == linkType && len(page.Entries) == 0 {
		page.FileEntry, err = f.fs.follow(page.Path)
		if err != nil {
			return err
		}
	}
	if page.Type != folderType && len(page.Entries) == 0 {
		return api.NewError(api.CodeInvalidArgument, "not a folder")
	}
	for _, entry := range page.Entries {
		// The guest chooses the names, and a caller may join them to a path of the host's.
		if !fs.ValidPath(entry.Path) || entry.Path == "." || strings.Contains(entry.Path, "/") {
			return api.NewError(api.CodeCorrupt, "the guest has listed %.100q, which is no file's name", entry.Path)
		}
		f.unread = append(f.unread, fs.FileInfoToDirEntry(fileInfo{entry.Path, entry}))
	}
	f.cursor = page.NextCursor
	f.isComplete = page.NextCursor == ""
	return nil
}

type fileInfo struct {
	name  string
	entry api.FileEntry
}

func (i fileInfo) Name() string       { return i.name }
func (i fileInfo) Size() int64        { return i.entry.Size }
func (i fileInfo) ModTime() time.Time { return i.entry.Modified }
func (i fileInfo) IsDir() bool        { return i.entry.Type == folderType }
func (i fileInfo) Sys() any           { return i.entry }

func (i fileInfo) Mode() fs.FileMode {
	bits, _ := strconv.ParseUint(i.entry.Mode, 8, 12) // Mirage writes this text, and not the guest
	mode := fs.FileMode(bits).Perm()
	for shift, special := range []fs.FileMode{fs.ModeSticky, fs.ModeSetgid, fs.ModeSetuid} {
		if bits&(0o1000<<shift) != 0 {
			mode |= special
		}
	}
	switch i.entry.Type {
	case fileType:
		return mode
	case folderType:
		return mode | fs.ModeDir
	case linkType:
		return mode | fs.ModeSymlink
	default:
		return mode | fs.ModeIrregular
	}
}
