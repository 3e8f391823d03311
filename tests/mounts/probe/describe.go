//go:build linux

package main

import (
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// describingCalls change nothing. stat and fstat take the names of the fields to print.
var describingCalls = map[string]call{
	"cat":       func(w words) (string, error) { return readFile(w[0]) },
	"readlink":  func(w words) (string, error) { return os.Readlink(w[0]) },
	"getxattr":  func(w words) (string, error) { return getXattr(w[0], w[1]) },
	"listxattr": func(w words) (string, error) { return listXattrs(w[0]) },
	"ls":        func(w words) (string, error) { return list(w[0]) },
	"tree":      func(w words) (string, error) { return describeTree(w[0]) },
	"stat":      func(w words) (string, error) { return lstat(w[0], w[1:]...) },
	"fstat": func(w words) (string, error) {
		var stat unix.Stat_t
		if err := unix.Fstat(w.fd(), &stat); err != nil {
			return "", err
		}
		return describe(stat, w[1:]), nil
	},
}

// summarize quotes short content, and gives the size and a checksum of longer.
func summarize(content []byte) string {
	if len(content) <= 32 {
		return strconv.Quote(string(content))
	}
	return fmt.Sprintf("%d:%08x", len(content), crc32.ChecksumIEEE(content))
}

func readFile(path string) (string, error) {
	content, err := os.ReadFile(path)
	return summarize(content), err
}

func lstat(path string, fields ...string) (string, error) {
	var stat unix.Stat_t
	if err := unix.Lstat(path, &stat); err != nil {
		return "", err
	}
	return describe(stat, fields), nil
}

var typeNames = map[uint32]string{
	unix.S_IFREG: "file", unix.S_IFDIR: "folder", unix.S_IFLNK: "link", unix.S_IFIFO: "pipe", unix.S_IFSOCK: "socket",
}

// recent is a time in 2020. Tests set only earlier ones, so a later one came from a clock.
const recent = 1_600_000_000

func describe(stat unix.Stat_t, fields []string) string {
	mtime := fmt.Sprintf("%d.%09d", stat.Mtim.Sec, stat.Mtim.Nsec)
	values := map[string]string{
		"type":  typeNames[stat.Mode&unix.S_IFMT],
		"mode":  fmt.Sprintf("%04o", stat.Mode&0o7777),
		"owner": fmt.Sprintf("%d:%d", stat.Uid, stat.Gid),
		"inode": fmt.Sprint(stat.Ino),
		"size":  fmt.Sprint(stat.Size),
		"links": fmt.Sprint(stat.Nlink),
		"mib":   fmt.Sprint(stat.Blocks * 512 >> 20),
		"mtime": mtime,
		"age":   mtime,
	}
	if stat.Mtim.Sec > recent {
		values["age"] = "recent"
	}
	// These differ among file systems.
	if values["type"] == "folder" {
		values["size"], values["links"] = "-", "-"
	}
	var chosen []string
	for _, field := range fields {
		chosen = append(chosen, values[field])
	}
	return strings.Join(chosen, " ")
}

func getXattr(path, name string) (string, error) {
	value, err := readSized(func(buffer []byte) (int, error) { return unix.Getxattr(path, name, buffer) })
	return summarize(value), err
}

// listXattrs gives the user's attributes with their values. A host may add others, for SELinux.
func listXattrs(path string) (string, error) {
	names, err := readSized(func(buffer []byte) (int, error) { return unix.Listxattr(path, buffer) })
	if err != nil {
		return "", err
	}
	var pairs []string
	for _, name := range slices.Sorted(strings.SplitSeq(string(names), "\x00")) {
		if !strings.HasPrefix(name, "user.") {
			continue
		}
		value, err := getXattr(path, name)
		if err != nil {
			return "", err
		}
		pairs = append(pairs, name+"="+value)
	}
	return fmt.Sprint(pairs), nil
}

// readSized asks for the size first, as getfattr does.
func readSized(read func([]byte) (int, error)) ([]byte, error) {
	size, err := read(nil)
	if err != nil {
		return nil, err
	}
	buffer := make([]byte, size)
	size, err = read(buffer)
	if err != nil {
		return nil, err
	}
	return buffer[:size], nil
}

// list marks each name as `ls -F` does, by the type that the listing itself has.
func list(path string) (string, error) {
	marks := map[fs.FileMode]string{fs.ModeDir: "/", fs.ModeSymlink: "@", fs.ModeNamedPipe: "|", fs.ModeSocket: "="}
	entries, err := os.ReadDir(path)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name()+marks[entry.Type()])
	}
	return fmt.Sprint(names), err
}

// describeTree gives each path with its type first, and puts "; " between them.
func describeTree(top string) (string, error) {
	var entries []string
	err := filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		description, err := describeEntry(path, entry.Type())
		if err != nil {
			description = err.Error()
		}
		entries = append(entries, path+" "+description)
		return nil
	})
	return strings.Join(entries, "; "), err
}

func describeEntry(path string, kind fs.FileMode) (string, error) {
	attributes, err := lstat(path, "type", "mode", "size", "links", "age")
	if err != nil {
		return "", err
	}
	if kind == fs.ModeSymlink {
		target, err := os.Readlink(path)
		return attributes + " " + target, err
	}
	xattrs, err := listXattrs(path)
	if err != nil || !kind.IsRegular() {
		return attributes + " " + xattrs, err
	}
	content, err := readFile(path)
	return attributes + " " + xattrs + " " + content, err
}
