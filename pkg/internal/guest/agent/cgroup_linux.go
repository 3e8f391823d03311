package agent

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/guest/timerslack"
)

const (
	cgroupRoot = "/sys/fs/cgroup"
	// commandsCgroup holds one cgroup for each command.
	commandsCgroup = cgroupRoot + "/mirage"
	// maxIdleCgroups bounds the empty cgroups that wait to be used again.
	maxIdleCgroups = 8
)

// cgroupPool gives each command a cgroup. A cgroup lets a time-out reach the processes that
// left their process group, tells whose memory ran out, and keeps a fork bomb from starving
// the agent. Making one costs about as much as running a small command, so empty ones are
// used again.
type cgroupPool struct {
	setUpOnce sync.Once
	// maxThreads is the kernel's limit. It is zero where there is no cgroup v2.
	maxThreads uint64
	// oomScore is the agent's own oom_score_adj.
	oomScore rawFile
	forking  sync.Mutex

	mu sync.Mutex
	// lastNumber is the name of the newest cgroup.
	lastNumber int
	idle       []*cgroup
	// occupied has the paths of the cgroups in which a command left processes behind.
	occupied []string
}

// cgroup is the open folder of one cgroup.
type cgroup struct {
	path string
	fd   int
}

// CommandsEnded reports whether every process that a command started has ended.
func (m *Linux) CommandsEnded() bool {
	return !isPopulated(commandsCgroup)
}

// forkExec starts a program. The agent is exempt from the out-of-memory killer and has loose
// timers. A child would inherit both, so the agent gives them up during the fork.
func (p *cgroupPool) forkExec(path string, argv []string, attr *syscall.ProcAttr) (int, error) {
	p.forking.Lock()
	defer p.forking.Unlock()
	restoreTimers := timerslack.Tighten()
	defer restoreTimers()
	_ = p.oomScore.write("0") // The agent also works where the score cannot be set.
	defer func() { _ = p.oomScore.write("-1000") }()
	return syscall.ForkExec(path, argv, attr)
}

// setUp prepares the parent of the commands' cgroups. It ignores failures, because commands
// can run without the limits.
func (p *cgroupPool) setUp() {
	p.oomScore, _ = openRaw("/proc/self/oom_score_adj", unix.O_WRONLY)
	if unix.Access(cgroupRoot+"/cgroup.controllers", unix.F_OK) != nil {
		return
	}
	p.maxThreads = fileNumber("/proc/sys/kernel/threads-max", "")
	_ = os.Mkdir(commandsCgroup, 0o755)
	writeSetting(cgroupRoot+"/cgroup.subtree_control", "+cpu +memory +pids")
	writeSetting(commandsCgroup+"/cgroup.subtree_control", "+memory +pids")
	writeSetting(commandsCgroup+"/pids.max", strconv.FormatUint(p.maxThreads*7/8, 10))
}

// writeSetting does nothing where the kernel lacks the setting.
func writeSetting(path, value string) {
	if file, err := openRaw(path, unix.O_WRONLY); err == nil {
		_ = file.write(value)
		file.close()
	}
}

// take returns an empty cgroup, or nil if there can be none.
func (p *cgroupPool) take() *cgroup {
	p.setUpOnce.Do(p.setUp)
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.idle) - 1; last >= 0 {
		idle := p.idle[last]
		p.idle = p.idle[:last]
		return idle
	}
	if p.maxThreads == 0 {
		return nil
	}
	for {
		p.lastNumber++
		path := commandsCgroup + "/" + strconv.Itoa(p.lastNumber)
		if err := unix.Mkdir(path, 0o755); errors.Is(err, unix.EEXIST) {
			continue // It is from an earlier agent.
		}
		fd, err := unix.Open(path, unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			return nil
		}
		// One command gets half of the threads, so that another can still start to clean up.
		writeSetting(path+"/pids.max", strconv.FormatUint(p.maxThreads/2, 10))
		return &cgroup{path: path, fd: fd}
	}
}

// release takes back a cgroup whose command has ended.
func (p *cgroupPool) release(c *cgroup, killed bool) {
	reusable := !killed && !isPopulated(c.path) && !c.ranOutOfMemory()
	p.mu.Lock()
	defer p.mu.Unlock()
	if reusable && len(p.idle) < maxIdleCgroups {
		p.idle = append(p.idle, c)
		return
	}
	_ = unix.Close(c.fd)
	p.occupied = append(p.occupied, c.path)
	// A cgroup cannot be removed while it has processes, so each call tries them all again.
	p.occupied = slices.DeleteFunc(p.occupied, func(path string) bool {
		return !errors.Is(unix.Rmdir(path), unix.EBUSY)
	})
}

func (c *cgroup) remove() {
	_ = unix.Close(c.fd)
	_ = unix.Rmdir(c.path)
}

func (c *cgroup) ranOutOfMemory() bool {
	return fileNumber(c.path+"/memory.events", "oom_kill ") > 0
}

func isPopulated(cgroup string) bool {
	return fileNumber(cgroup+"/cgroup.events", "populated") > 0
}
