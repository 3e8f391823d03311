// Package openfiles asks the Linux kernel which files are open, and who holds a lock.
// A FUSE server in no-open mode needs it, because it is told of no open and no close.
//
// The kernel makes some of these questions wait for a process, which may in turn be
// waiting for the FUSE server. So Scan, IsWatched, NewAlarm and Alarm.Rearm must be called
// while requests are being served. The rest may be called in the middle of a request.
package openfiles
