// Package guestmark records on a host file that a guest made it, so that a later VM may
// change it again although its name is one that Mirage otherwise keeps from guests.
//
// A mark is an extended attribute, which follows a rename and goes with its file. A
// guest cannot set one. Where a file cannot take one it has none, and counts as the
// host's once its VM has ended.
package guestmark

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

const (
	madeAttribute    = "user.mirage.made"
	writtenAttribute = "user.mirage.written"
)

// SetMade marks a file or a folder as a guest's, whatever is done to it later.
func SetMade(path string) { _ = unix.Lsetxattr(path, madeAttribute, []byte("1"), 0) }

// Made reports whether SetMade has marked path.
func Made(path string) bool { return read(path, madeAttribute) != "" }

// Version changes when a file is written.
type Version struct {
	Size     int64
	Modified time.Time
}

func (v Version) String() string { return fmt.Sprint(v.Size, v.Modified.UnixNano()) }

// SetWritten marks a file as a guest's, for as long as it has this version.
func SetWritten(path string, version Version) {
	_ = unix.Lsetxattr(path, writtenAttribute, []byte(version.String()), 0)
}

// Written reports whether a guest wrote this version of a file.
func Written(path string, version Version) bool {
	return read(path, writtenAttribute) == version.String()
}

func read(path, attribute string) string {
	var value [64]byte
	n, _ := unix.Lgetxattr(path, attribute, value[:]) // any failure means that it has no mark
	return string(value[:max(n, 0)])
}
