package workspace

import (
	"runtime/debug"
	"sync"
)

const (
	// manyFiles is the size of a workspace from which its lists are most of the process's memory.
	manyFiles = 50_000
	// frugalGCPercent is how far the heap may then grow past what is in use. Go's default lets it double.
	frugalGCPercent = 30
)

// collectSooner makes the garbage collector run more often, for the rest of the process. That costs
// little time, since a call on a large workspace mostly waits for the disk and the guest.
var collectSooner = sync.OnceFunc(func() { debug.SetGCPercent(frugalGCPercent) })
