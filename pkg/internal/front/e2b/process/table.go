package process

import (
	"slices"
	"sync"
	"sync/atomic"
)

// Nothing tells this server of the end of a process that nobody follows, or of a sandbox's. So
// it forgets the oldest processes beyond these limits, and then knows what their jobs record.
const (
	maxRemembered      = 4096
	maxRememberedBytes = 16 << 20
)

// process is a job as the protocol sees it.
type process struct {
	vm, job    string
	isTerminal bool
	info       processInfo
	gotSIGTERM atomic.Bool
}

// size estimates the memory that a process's config takes.
func (p *process) size() int {
	const perText = 32
	config := p.info.Config
	size := len(p.info.Tag) + len(config.Cmd) + len(config.Cwd)
	for _, arg := range config.Args {
		size += len(arg) + perText
	}
	for name, value := range config.Envs {
		size += len(name) + len(value) + 2*perText
	}
	return size
}

// table has the processes that this server has started, and has not seen end. It knows what a
// job's record leaves out: the whole command, its environment and its tag.
type table struct {
	mu sync.Mutex
	// processes are in the order of their starts.
	processes []*process
	bytes     int
}

func (t *table) add(p *process) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.processes = append(t.processes, p)
	t.bytes += p.size()
	for len(t.processes) > maxRemembered || t.bytes > maxRememberedBytes {
		t.removeAt(0)
	}
}

// remove does nothing for a process that the table lacks, or for nil.
func (t *table) remove(p *process) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if i := slices.Index(t.processes, p); i >= 0 {
		t.removeAt(i)
	}
}

func (t *table) removeAt(i int) {
	t.bytes -= t.processes[i].size()
	t.processes = slices.Delete(t.processes, i, i+1)
}

// find returns the newest process that matches, or nil.
func (t *table) find(vm string, wanted selector) *process {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range slices.Backward(t.processes) {
		if wanted.matches(p) && p.vm == vm {
			return p
		}
	}
	return nil
}
