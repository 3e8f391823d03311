package agent

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// switchThreadTo changes only the effective ids, so the user cannot signal or trace the thread.
// Call restore even after an error.
func switchThreadTo(account Account) (restore func() error, err error) {
	uid, gid := os.Geteuid(), os.Getegid()
	ownGroups, err := unix.Getgroups()
	if err != nil {
		return func() error { return nil }, err
	}
	restore = func() error {
		return errors.Join(
			setEffectiveID(unix.SYS_SETRESUID, uid),
			setEffectiveID(unix.SYS_SETRESGID, gid),
			unix.Setgroups(ownGroups),
		)
	}
	groups := make([]int, len(account.Groups))
	for i, group := range account.Groups {
		groups[i] = int(group)
	}
	// Unlike that of the package syscall, this Setgroups leaves the other threads alone.
	if err := unix.Setgroups(groups); err != nil {
		return restore, err
	}
	if err := setEffectiveID(unix.SYS_SETRESGID, int(account.GID)); err != nil {
		return restore, err
	}
	return restore, setEffectiveID(unix.SYS_SETRESUID, int(account.UID))
}

// setEffectiveID makes the system call itself, since Go's functions change every thread.
func setEffectiveID(call uintptr, id int) error {
	const unchanged = ^uintptr(0)
	if _, _, errno := unix.RawSyscall(call, unchanged, uintptr(id), unchanged); errno != 0 {
		return errno
	}
	return nil
}
