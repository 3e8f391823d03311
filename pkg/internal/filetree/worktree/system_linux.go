package worktree

import "golang.org/x/sys/unix"

func renameIfFree(from, to place) error {
	return unix.Renameat2(from.dir, from.name, to.dir, to.name, unix.RENAME_NOREPLACE)
}

func flushFileSystem(fd int) error { return unix.Syncfs(fd) }
