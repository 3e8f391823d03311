package agent

import "syscall"

// switchThreadTo does what pthread_setugid_np does. The thread gets only the account's own group.
func switchThreadTo(account Account) (restore func() error, err error) {
	// noID is KAUTH_UID_NONE, which gives a thread the ids of its process again.
	const noID = ^uint32(0) - 100
	if err := setThreadIDs(account.UID, account.GID); err != nil {
		return func() error { return nil }, err
	}
	return func() error { return setThreadIDs(noID, noID) }, nil
}

func setThreadIDs(uid, gid uint32) error {
	if _, _, errno := syscall.RawSyscall(syscall.SYS_SETTID, uintptr(uid), uintptr(gid), 0); errno != 0 {
		return errno
	}
	return nil
}
