package store

import (
	"errors"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"time"
)

// entries lists the names in a folder, but for hidden ones. A folder that cannot be read is empty.
func entries(dir string) []string {
	list, _ := os.ReadDir(dir)
	names := make([]string, 0, len(list))
	for _, entry := range list {
		if !strings.HasPrefix(entry.Name(), ".") {
			names = append(names, entry.Name())
		}
	}
	return names
}

// foldersIn lists the paths in some of the home's folders.
func (h Home) foldersIn(parents ...string) []string {
	var paths []string
	for _, parent := range parents {
		for _, name := range entries(h.path(parent)) {
			paths = append(paths, h.path(parent, name))
		}
	}
	return paths
}

func pathExists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func olderThan(path string, age time.Duration) bool {
	info, err := os.Lstat(path)
	return err == nil && time.Since(info.ModTime()) > age
}

func sameFile(a, b string) bool {
	first, err := os.Stat(a)
	if err != nil {
		return false
	}
	second, err := os.Stat(b)
	return err == nil && os.SameFile(first, second)
}

// inodeOf returns 0 for a path that is not there.
func inodeOf(path string) uint64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Sys().(*syscall.Stat_t).Ino
}

func ownerOf(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Uid) }

// hasOneName reports whether no other hard link leads to a file.
func hasOneName(info fs.FileInfo) bool { return info.Sys().(*syscall.Stat_t).Nlink == 1 }

func ignoreNotExist(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func ignoreExist(err error) error {
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}
