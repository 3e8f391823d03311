package fuse

import (
	"math"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

// lockRanges are the parts of a file that one owner has locked. They do not overlap.
type lockRanges []fileLock

func (l fileLock) overlaps(other fileLock) bool { return l.Start <= other.End && other.Start <= l.End }

func (l fileLock) part(start, end int64) fileLock {
	return fileLock{Start: start, End: end, Type: l.Type, PID: l.PID}
}

// set locks or unlocks a range, in place of whatever the owner had there. As in the kernel,
// neighbours of the same type become one.
func (r lockRanges) set(lock fileLock) (result lockRanges) {
	for _, old := range r {
		touches := old.Start-1 <= lock.End && lock.Start-1 <= old.End
		switch {
		case old.Type == lock.Type && touches:
			lock.Start = min(lock.Start, old.Start)
			lock.End = max(lock.End, old.End)
		case old.overlaps(lock):
			if old.Start < lock.Start {
				result = append(result, old.part(old.Start, lock.Start-1))
			}
			if old.End > lock.End {
				result = append(result, old.part(lock.End+1, old.End))
			}
		default:
			result = append(result, old)
		}
	}
	if lock.Type != unix.F_UNLCK {
		result = append(result, lock)
	}
	return result
}

// conflict returns a range that keeps another owner from taking a lock.
func (r lockRanges) conflict(wanted fileLock) (fileLock, bool) {
	for _, held := range r {
		if held.overlaps(wanted) && (held.Type == unix.F_WRLCK || wanted.Type == unix.F_WRLCK) {
			return held, true
		}
	}
	return fileLock{}, false
}

// request returns the fields that tell the host of a lock.
func (l fileLock) request(op remotefs.Op, isFlock bool) remotefs.Request {
	request := remotefs.Request{Op: op, Offset: l.Start}
	if l.End != math.MaxInt64 {
		request.Length = l.End - l.Start + 1
	}
	switch l.Type {
	case unix.F_RDLCK:
		request.Flags = remotefs.ForReading
	case unix.F_WRLCK:
		request.Flags = remotefs.ForWriting
	}
	if isFlock {
		request.Flags |= remotefs.WholeFile
	}
	return request
}

// lockInReply returns the lock that a reply to TestLock describes.
func lockInReply(reply remotefs.Reply) fileLock {
	lock := fileLock{Start: reply.Offset, End: math.MaxInt64, Type: unix.F_UNLCK}
	if reply.Length > 0 {
		lock.End = reply.Offset + reply.Length - 1
	}
	if reply.Has(remotefs.ForWriting) {
		lock.Type = unix.F_WRLCK
	} else if reply.Has(remotefs.ForReading) {
		lock.Type = unix.F_RDLCK
	}
	return lock
}
