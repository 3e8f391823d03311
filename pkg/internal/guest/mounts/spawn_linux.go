package mounts

import (
	"runtime/debug"

	"github.com/mirage/mirage/pkg/internal/guest/spareproc"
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
	release := spareproc.Reserve()
	percent := debug.SetGCPercent(-1)
	return func() {
		debug.SetGCPercent(percent)
		release()
		t.spawning.Unlock()
	}
}

func (t *Table) prepareForSpawns() {
	t.spawning.Lock()
	defer t.spawning.Unlock()
	spareproc.Enable()
	t.active = true
}
