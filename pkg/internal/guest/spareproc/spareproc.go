// Package spareproc lends the agent a further one of Go's processors while it uses a mount
// that it serves itself.
//
// A goroutine keeps its processor for some milliseconds after a system call has blocked, and
// for as long as it starts a program. The mount needs another one to answer meanwhile.
// But with two processors on one CPU, waking a goroutine also wakes a thread, which makes each
// request to the host half as slow again. So there the spare exists only while it is needed.
package spareproc

import (
	"runtime"
	"sync"
)

var state struct {
	sync.Mutex
	// usual is the number of processors without the spare. It is zero until Enable.
	usual int
	users int
}

// Enable is called before anything is mounted. Until then Reserve changes nothing.
func Enable() {
	state.Lock()
	defer state.Unlock()
	if state.usual != 0 {
		return
	}
	state.usual = runtime.GOMAXPROCS(0)
	if state.usual > 1 {
		state.users++
	}
	// Setting the number also stops the runtime from adjusting it, which stops the world.
	runtime.GOMAXPROCS(state.usual + min(state.users, 1))
}

// Reserve makes sure that there is a spare until release is called. The number of processors
// does not change meanwhile, so nothing waits for the world to stop.
func Reserve() (release func()) {
	addUsers(1)
	return func() { addUsers(-1) }
}

func addUsers(delta int) {
	state.Lock()
	defer state.Unlock()
	hadUsers := state.users > 0
	state.users += delta
	if state.usual != 0 && hadUsers != (state.users > 0) {
		runtime.GOMAXPROCS(state.usual + min(state.users, 1))
	}
}
