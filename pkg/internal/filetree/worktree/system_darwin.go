package worktree

import "golang.org/x/sys/unix"

func renameIfFree(from, to place) error {
	return unix.RenameatxNp(from.dir, from.name, to.dir, to.name, unix.RENAME_EXCL)
}

// flushFileSystem flushes them all, since macOS has no call for just one.
func flushFileSystem(int) error { return unix.Sync() }
