package rootfs

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"
)

type changeKind uint8

const (
	written changeKind = iota
	deleted
	// sameLink is a name that has not changed, of a file that has several. A layer must have all
	// of a file's names or none, since a hard link cannot lead into another layer.
	sameLink
)

type change struct {
	name  string
	kind  changeKind
	inode uint64
}

// comparison finds all that a layer must hold. Unlike package treediff, which tells people what
// changed, it counts a file's time and which names are one file.
type comparison struct {
	baseDir, dir string

	// changes are in the order of a walk, with a folder's deletions before its other entries.
	changes []change
	// changedInodes are the files with several names that belong in the layer.
	changedInodes map[uint64]bool
	// baseInodeOf and heirOf pair such files, both ways, with the ones that they were in the base.
	baseInodeOf, heirOf map[uint64]uint64

	baseBuffer, buffer []byte
}

func newComparison(baseDir, dir string) *comparison {
	return &comparison{
		baseDir:       baseDir,
		dir:           dir,
		changedInodes: map[uint64]bool{},
		baseInodeOf:   map[uint64]uint64{},
		heirOf:        map[uint64]uint64{},
		baseBuffer:    make([]byte, maxXattrs),
		buffer:        make([]byte, maxXattrs),
	}
}

// lookUp returns nil for what is not there, or is no part of an image.
func lookUp(dir, name string) (*unix.Stat_t, error) {
	stat := new(unix.Stat_t)
	err := unix.Lstat(dir+"/"+name, stat)
	switch {
	case errors.Is(err, unix.ENOENT):
		return nil, nil
	case err != nil:
		return nil, &fs.PathError{Op: "lstat", Path: name, Err: err}
	case stat.Mode&unix.S_IFMT == unix.S_IFSOCK, name == lostAndFound && isFolder(stat):
		return nil, nil
	default:
		return stat, nil
	}
}

func isFolder(stat *unix.Stat_t) bool { return stat != nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR }

// compare is for a name whose folder is in both file systems.
func (c *comparison) compare(name string) error {
	before, err := lookUp(c.baseDir, name)
	if err != nil {
		return err
	}
	return c.compareWith(before, name)
}

// compareWith notes how a name, and all below it, differs from before, which may be nil.
func (c *comparison) compareWith(before *unix.Stat_t, name string) error {
	after, err := lookUp(c.dir, name)
	if err != nil || after == nil {
		return err
	}
	same, err := c.areSame(name, before, after)
	if err != nil {
		return err
	}
	if isFolder(after) {
		if !same {
			c.changes = append(c.changes, change{name: name})
		}
		return c.compareFolder(name, isFolder(before))
	}
	same = same && c.pairInodes(before, after)
	if !same {
		c.changes = append(c.changes, change{name: name})
	}
	if after.Nlink > 1 && same {
		c.changes = append(c.changes, change{name: name, kind: sameLink, inode: after.Ino})
	}
	if after.Nlink > 1 && !same {
		c.changedInodes[after.Ino] = true
	}
	return nil
}

// compareFolder looks at nothing in the base unless that has a folder there. It may have a link.
func (c *comparison) compareFolder(folder string, isInBase bool) error {
	if isInBase {
		if err := c.noteDeletions(folder); err != nil {
			return err
		}
	}
	names, err := namesIn(c.dir, folder)
	if err != nil {
		return err
	}
	for _, name := range names {
		if isInBase {
			err = c.compare(name)
		} else {
			err = c.compareWith(nil, name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *comparison) noteDeletions(folder string) error {
	names, err := namesIn(c.baseDir, folder)
	if err != nil {
		return err
	}
	for _, name := range names {
		after, err := lookUp(c.dir, name)
		if err != nil {
			return err
		}
		if after != nil {
			continue
		}
		before, err := lookUp(c.baseDir, name)
		if err != nil {
			return err
		}
		if before != nil {
			c.changes = append(c.changes, change{name: name, kind: deleted})
		}
	}
	return nil
}

// namesIn returns the sorted paths of a folder's entries.
func namesIn(dir, folder string) ([]string, error) {
	file, err := os.Open(dir + "/" + folder)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	names, err := file.Readdirnames(-1)
	slices.Sort(names)
	for i, name := range names {
		names[i] = path.Join(folder, name)
	}
	return names, err
}

// pairInodes is for a name with the same content in both. It reports false if the file has been
// split from another of its names, or joined with one.
func (c *comparison) pairInodes(before, after *unix.Stat_t) bool {
	if before.Nlink == 1 && after.Nlink == 1 {
		return true
	}
	if was, isPaired := c.baseInodeOf[after.Ino]; isPaired {
		return was == before.Ino
	}
	if _, isTaken := c.heirOf[before.Ino]; isTaken {
		return false
	}
	c.baseInodeOf[after.Ino] = before.Ino
	c.heirOf[before.Ino] = after.Ino
	return true
}

// areSame compares all that a layer says of a name, but not what a folder holds.
func (c *comparison) areSame(name string, before, after *unix.Stat_t) (bool, error) {
	if before == nil || before.Mode != after.Mode || before.Uid != after.Uid || before.Gid != after.Gid {
		return false, nil
	}
	if before.Rdev != after.Rdev || before.Mtim.Sec != after.Mtim.Sec {
		return false, nil
	}
	if !isFolder(after) && before.Size != after.Size {
		return false, nil
	}
	// The disk began as a copy of the base's. Every change of a file sets its ctime, and no call
	// can set that back.
	if before.Ino == after.Ino && before.Ctim == after.Ctim {
		return true, nil
	}
	oldPath, newPath := c.baseDir+"/"+name, c.dir+"/"+name
	if same, err := c.haveSameXattrs(oldPath, newPath); err != nil || !same {
		return false, err
	}
	switch after.Mode & unix.S_IFMT {
	case unix.S_IFLNK:
		return haveSameTarget(oldPath, newPath)
	case unix.S_IFREG:
		return c.haveSameContent(oldPath, newPath, after.Size)
	default:
		return true, nil
	}
}

func (c *comparison) haveSameXattrs(oldPath, newPath string) (bool, error) {
	before, err := xattrsOf(oldPath, c.buffer)
	if err != nil {
		return false, &fs.PathError{Op: "getxattr", Path: oldPath, Err: err}
	}
	after, err := xattrsOf(newPath, c.buffer)
	if err != nil {
		return false, &fs.PathError{Op: "getxattr", Path: newPath, Err: err}
	}
	return maps.Equal(before, after), nil
}

func haveSameTarget(oldPath, newPath string) (bool, error) {
	before, err := os.Readlink(oldPath)
	if err != nil {
		return false, err
	}
	after, err := os.Readlink(newPath)
	return before == after, err
}

func (c *comparison) haveSameContent(oldPath, newPath string, size int64) (bool, error) {
	before, err := os.Open(oldPath)
	if err != nil {
		return false, err
	}
	defer before.Close()
	after, err := os.Open(newPath)
	if err != nil {
		return false, err
	}
	defer after.Close()
	for left := size; left > 0; left -= int64(len(c.buffer)) {
		n := min(left, int64(len(c.buffer)))
		if _, err := io.ReadFull(before, c.baseBuffer[:n]); err != nil {
			return false, err
		}
		if _, err := io.ReadFull(after, c.buffer[:n]); err != nil {
			return false, err
		}
		if !bytes.Equal(c.baseBuffer[:n], c.buffer[:n]) {
			return false, nil
		}
	}
	return true, nil
}
