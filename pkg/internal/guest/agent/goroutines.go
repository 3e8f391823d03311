package agent

import "sync/atomic"

// maxIdleGoroutines is enough for two commands.
const maxIdleGoroutines = 12

// goroutinePool uses goroutines again. A new one has to grow its stack several times, and for
// the five of a small command that is a fifth of the agent's work.
type goroutinePool struct {
	work chan func()
	idle atomic.Int32
}

var goroutines = goroutinePool{work: make(chan func())}

// Go is like a go statement. It never waits.
func (p *goroutinePool) Go(work func()) {
	select {
	case p.work <- work:
	default:
		go p.serve(work)
	}
}

// serve does work, and then waits for more unless enough others do.
func (p *goroutinePool) serve(work func()) {
	for {
		work()
		if p.idle.Add(1) > maxIdleGoroutines {
			p.idle.Add(-1)
			return
		}
		work = <-p.work
		p.idle.Add(-1)
	}
}
