package mounts

import (
	"runtime"
	"runtime/debug"
)

// BeginSpawn must be called before this process starts a program, and done after that.
//
// Go starts a program with vfork, and the thread keeps its share of GOMAXPROCS
// until the child has called exec. A child whose directory or program is in a
// mount waits for this process, which must be able to run meanwhile. So there
// is one start at a time, a processor to spare, and no garbage collection, which
// would stop every goroutine to wait for that thread.
func (t *Table) BeginSpawn() (done func()) {
	t.spawning.Lock()
	if !t.active {
		return t.spawning.Unlock
	}
	percent := debug.SetGCPercent(-1)
	return func() {
		debug.SetGCPercent(percent)
		t.spawning.Unlock()
	}
}

func (t *Table) reserveSpawnThread() {
	t.spawning.Lock()
	defer t.spawning.Unlock()
	// Setting the number also stops the runtime from adjusting it, which stops the world too.
	runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + 1)
	t.active = true
}
