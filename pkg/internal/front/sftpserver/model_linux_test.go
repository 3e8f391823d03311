package sftpserver_test

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pkg/sftp"
	"pgregory.net/rapid"

	"github.com/mirage/mirage/tests/rig"
)

// folder has the operations that a client and the local system are given alike.
type folder struct {
	root     string
	open     func(name string, flags int) (file, error)
	readDir  func(name string) ([]fs.FileInfo, error)
	stat     func(name string) (fs.FileInfo, error)
	lstat    func(name string) (fs.FileInfo, error)
	readlink func(name string) (string, error)
	mkdir    func(name string) error
	rmdir    func(name string) error
	remove   func(name string) error
	rename   func(from, to string) error
	replace  func(from, to string) error
	link     func(from, to string) error
	symlink  func(content, name string) error
	truncate func(name string, size int64) error
	chmod    func(name string, mode fs.FileMode) error
	chtimes  func(name string, accessed, modified time.Time) error
}

type file interface {
	io.ReadWriteSeeker
	io.Closer
}

func remoteFolder(client *sftp.Client, root string) folder {
	return folder{
		root:     root,
		open:     func(name string, flags int) (file, error) { return client.OpenFile(name, flags) },
		readDir:  client.ReadDir,
		stat:     client.Stat,
		lstat:    client.Lstat,
		readlink: client.ReadLink,
		mkdir:    client.Mkdir,
		rmdir:    client.RemoveDirectory,
		remove:   client.Remove,
		rename:   client.Rename,
		replace:  client.PosixRename,
		link:     client.Link,
		symlink:  client.Symlink,
		truncate: client.Truncate,
		chmod:    client.Chmod,
		chtimes:  client.Chtimes,
	}
}

func localFolder(root string) folder {
	return folder{
		root: root,
		open: func(name string, flags int) (file, error) { return os.OpenFile(name, flags, 0o666) },
		readDir: func(name string) ([]fs.FileInfo, error) {
			opened, err := os.Open(name)
			if err != nil {
				return nil, err
			}
			defer opened.Close()
			return opened.Readdir(0)
		},
		stat:     os.Stat,
		lstat:    os.Lstat,
		readlink: os.Readlink,
		mkdir:    func(name string) error { return os.Mkdir(name, 0o777) },
		rmdir:    syscall.Rmdir,
		remove:   os.Remove,
		rename: func(from, to string) error {
			if _, err := os.Lstat(to); err == nil {
				return fs.ErrExist
			}
			return syscall.Rename(from, to)
		},
		replace:  syscall.Rename,
		link:     os.Link,
		symlink:  os.Symlink,
		truncate: os.Truncate,
		chmod:    os.Chmod,
		chtimes:  os.Chtimes,
	}
}

// step is one operation, with more arguments than any needs.
type step struct {
	kind, path, other string
	flags             int
	number            int64
}

// oldTimes is later than each time that a step sets, and earlier than the clock.
const oldTimes = 1 << 20

func steps() *rapid.Generator[step] {
	// No path leads out of the folder, wherever its links are moved: they hold a single name.
	paths := rapid.SampledFrom([]string{
		"a", "b", "c\xff", "a", "b", "c\xff", "a/", "b/.", "a/a", "a/b", "b/a", "a/b/../a",
	})
	kinds := rapid.SampledFrom(strings.Fields("write mkdir write symlink read stat list readlink " +
		"rename replace link truncate chmod chtimes rmdir remove"))
	flags := rapid.SampledFrom([]int{
		os.O_CREATE, os.O_CREATE | os.O_APPEND, os.O_CREATE | os.O_TRUNC, os.O_CREATE | os.O_EXCL, 0, os.O_TRUNC,
	})
	return rapid.Custom(func(t *rapid.T) step {
		return step{
			kind:   kinds.Draw(t, "kind"),
			path:   paths.Draw(t, "path"),
			other:  paths.Draw(t, "other"),
			flags:  flags.Draw(t, "flags"),
			number: rapid.Int64Range(0, 100_000).Draw(t, "number"),
		}
	})
}

func (f folder) apply(s step) (result string, err error) {
	path := f.root + "/" + s.path
	other := f.root + "/" + s.other
	switch s.kind {
	case "write":
		return "", f.write(path, s.flags, s.number)
	case "read":
		return f.read(path)
	case "stat":
		info, err := f.stat(path)
		if err != nil {
			return "", err
		}
		return describe(info), nil
	case "list":
		entries, err := f.readDir(path)
		return fmt.Sprint(len(entries)), err
	case "readlink":
		return f.readlink(path)
	case "mkdir":
		return "", f.mkdir(path)
	case "rmdir":
		return "", f.rmdir(path)
	case "remove":
		// The two choose differently between the errors of unlink and rmdir.
		return fmt.Sprint(f.remove(path) == nil), nil
	case "rename":
		return "", f.rename(path, other)
	case "replace":
		return "", f.replace(path, other)
	case "link":
		return "", f.link(path, other)
	case "symlink":
		return "", f.symlink(s.other[:1], path)
	case "truncate":
		return "", f.truncate(path, s.number)
	case "chmod":
		return "", f.chmod(path, 0o700|fs.FileMode(s.number)&0o77)
	default:
		return "", f.chtimes(path, time.Unix(1, 0), time.Unix(s.number, 0))
	}
}

func (f folder) write(path string, flags int, number int64) error {
	opened, err := f.open(path, os.O_WRONLY|flags)
	if err != nil {
		return err
	}
	_, seekErr := opened.Seek(number%1000, io.SeekStart)
	_, err = io.WriteString(opened, strings.Repeat(fmt.Sprint(number), int(number/5+1)))
	return errors.Join(seekErr, err, opened.Close())
}

func (f folder) read(path string) (string, error) {
	opened, err := f.open(path, os.O_RDONLY)
	if err != nil {
		return "", err
	}
	content, err := io.ReadAll(opened)
	return string(content), errors.Join(err, opened.Close())
}

// tree describes all that is below path.
func (f folder) tree(t *testing.T, path string) string {
	entries, err := f.readDir(path)
	rig.Must(t, err)
	var lines []string
	for _, entry := range entries {
		inner := path + "/" + entry.Name()
		info, err := f.lstat(inner)
		rig.Must(t, err)
		var content string
		switch {
		case info.IsDir():
			content = f.tree(t, inner)
		case info.Mode().IsRegular():
			content, err = f.read(inner)
		default:
			content, err = f.readlink(inner)
		}
		rig.Must(t, err)
		lines = append(lines, fmt.Sprintf("%q %s (%s)", entry.Name(), describe(entry), content))
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

func describe(info fs.FileInfo) string {
	if !info.Mode().IsRegular() {
		return info.Mode().String()
	}
	return fmt.Sprint(info.Mode(), info.Size(), min(info.ModTime().Unix(), oldTimes))
}

// status is as much of an error as SFTP can tell apart.
func status(err error) string {
	switch {
	case err == nil:
		return "ok"
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
		return "no such file"
	case errors.Is(err, fs.ErrPermission):
		return "permission denied"
	default:
		return "failure"
	}
}

func TestRandomOperationsDoWhatTheyDoLocally(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o022))
	w := newWorld(t)
	client, end := connect(t, w.person)
	for seed := range 8 {
		local := localFolder(t.TempDir())
		remote := remoteFolder(client, fmt.Sprint("seed", seed))
		rig.Must(t, client.Mkdir(remote.root))
		for i, s := range rapid.SliceOfN(steps(), 60, 60).Example(seed) {
			what := fmt.Sprintf("seed %d, step %d, %+v", seed, i, s)
			want, wantErr := local.apply(s)
			got, err := remote.apply(s)
			rig.Equal(t, what, status(err), status(wantErr))
			rig.Equal(t, what, got, want)
		}
		rig.Equal(t, fmt.Sprint("the files of seed ", seed), remote.tree(t, remote.root), local.tree(t, local.root))
	}
	rig.Must(t, end())
}
