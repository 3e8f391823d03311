package fileserver

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// obeyModes takes root's privileges from this goroutine, whose thread ends with it.
func obeyModes() {
	runtime.LockOSThread()
	var none [2]unix.CapUserData
	if err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]); err != nil {
		panic(err)
	}
}
