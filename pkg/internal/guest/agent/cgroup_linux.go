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

// cgroups confines commands. A cgroup lets a time-out reach the processes that
// left their group, tells whose memory ran out, and keeps a command that forks
// without end from starving the agent. Making one costs about as much as running
// a small command, so those left empty are used again.
type cgroups struct {
	prepare sync.Once
	// threads is the kernel's limit, and zero where there is no cgroup v2.
	threads uint64
	// oomScore is the agent's own oom_score_adj.
	oomScore rawFile
	forking  sync.Mutex

	mu   sync.Mutex
	made int
	idle []*cgroup
	// occupied are the paths of those whose command left processes behind.
	occupied []string
}

// cgroup is the open folder of one.
type cgroup struct {
	path string
	fd   int
}

// Spawn starts a program in a cgroup of its own, where the guest has them.
func (m *Linux) Spawn(path string, argv []string, attr *syscall.ProcAttr) (Tree, error) {
	defer m.Spawning()()
	tree := &linuxTree{pool: &m.cgroups, cgroup: m.cgroups.take(), pidfd: -1}
	attr.Sys.PidFD = &tree.pidfd
	if tree.cgroup != nil {
		attr.Sys.UseCgroupFD, attr.Sys.CgroupFD = true, tree.cgroup.fd
	}
	pid, err := m.cgroups.forkExec(path, argv, attr)
	if tree.cgroup != nil && (errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.ENODEV) || errors.Is(err, unix.EBUSY)) {
		// The kernel predates clone3, or somebody has changed the cgroup.
		tree.cgroup.remove()
		tree.cgroup, attr.Sys.UseCgroupFD = nil, false
		pid, err = m.cgroups.forkExec(path, argv, attr)
	}
	if err != nil {
		tree.Release()
		return nil, err
	}
	tree.processGroup = processGroup(pid)
	return tree, nil
}

// Deserted reports whether every process that a command started has ended.
func (m *Linux) Deserted() bool {
	return !isPopulated(commandsCgroup)
}

// forkExec lifts the agent's shield from the out-of-memory killer for the moment
// in which the child would inherit it.
func (p *cgroups) forkExec(path string, argv []string, attr *syscall.ProcAttr) (int, error) {
	p.forking.Lock()
	defer p.forking.Unlock()
	defer timerslack.Tighten()()
	_ = p.oomScore.write("0") // The agent works without the shield.
	defer func() { _ = p.oomScore.write("-1000") }()
	return syscall.ForkExec(path, argv, attr)
}

// setUp does what the guest allows. Every limit is a safeguard, and none a need.
func (p *cgroups) setUp() {
	p.oomScore, _ = openRaw("/proc/self/oom_score_adj", unix.O_WRONLY)
	if unix.Access(cgroupRoot+"/cgroup.controllers", unix.F_OK) != nil {
		return
	}
	p.threads = fileNumber("/proc/sys/kernel/threads-max", "")
	_ = os.Mkdir(commandsCgroup, 0o755)
	writeSetting(cgroupRoot+"/cgroup.subtree_control", "+cpu +memory +pids")
	writeSetting(commandsCgroup+"/cgroup.subtree_control", "+memory +pids")
	writeSetting(commandsCgroup+"/pids.max", strconv.FormatUint(p.threads*7/8, 10))
}

// writeSetting does nothing where the kernel lacks the setting.
func writeSetting(path, value string) {
	if file, err := openRaw(path, unix.O_WRONLY); err == nil {
		_ = file.write(value)
		file.close()
	}
}

// take returns an empty cgroup, or nil if there can be none.
func (p *cgroups) take() *cgroup {
	p.prepare.Do(p.setUp)
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.idle) - 1; last >= 0 {
		idle := p.idle[last]
		p.idle = p.idle[:last]
		return idle
	}
	for p.threads > 0 {
		p.made++
		path := commandsCgroup + "/" + strconv.Itoa(p.made)
		if err := unix.Mkdir(path, 0o755); errors.Is(err, unix.EEXIST) {
			continue // It is from an earlier agent.
		}
		fd, err := unix.Open(path, unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			break
		}
		// The other half leaves room for the command that cleans up.
		writeSetting(path+"/pids.max", strconv.FormatUint(p.threads/2, 10))
		return &cgroup{path, fd}
	}
	return nil
}

// give takes back a cgroup whose command has ended.
func (p *cgroups) give(c *cgroup, killed bool) {
	reusable := !killed && !isPopulated(c.path) && !c.ranOutOfMemory()
	p.mu.Lock()
	defer p.mu.Unlock()
	if reusable && len(p.idle) < maxIdleCgroups {
		p.idle = append(p.idle, c)
		return
	}
	_ = unix.Close(c.fd)
	p.occupied = slices.DeleteFunc(append(p.occupied, c.path), func(path string) bool {
		return !errors.Is(unix.Rmdir(path), unix.EBUSY)
	})
}

func (c *cgroup) remove() {
	_ = unix.Close(c.fd)
	_ = unix.Rmdir(c.path)
}

func (c *cgroup) ranOutOfMemory() bool { return fileNumber(c.path+"/memory.events", "oom_kill ") > 0 }

func isPopulated(cgroup string) bool { return fileNumber(cgroup+"/cgroup.events", "populated") > 0 }

// linuxTree is a process group that may also have a cgroup and a pidfd.
type linuxTree struct {
	processGroup
	pool   *cgroups
	cgroup *cgroup
	pidfd  int
	killed bool
}

// Wait leaves the waiting to the poller. A thread blocked in the kernel would
// hold up a guest's only processor until the Go runtime noticed.
func (t *linuxTree) Wait() (status syscall.WaitStatus, err error) {
	if t.pidfd < 0 || unix.SetNonblock(t.pidfd, true) != nil {
		return t.processGroup.Wait()
	}
	exited := os.NewFile(uintptr(t.pidfd), "pidfd")
	defer exited.Close()
	raw, err := exited.SyscallConn()
	if err != nil {
		return t.processGroup.Wait()
	}
	pollErr := raw.Read(func(uintptr) bool {
		var pid int
		pid, err = syscall.Wait4(int(t.processGroup), &status, syscall.WNOHANG, nil)
		return pid != 0
	})
	if pollErr != nil {
		return t.processGroup.Wait()
	}
	return status, err
}

func (t *linuxTree) Kill() {
	t.killed = true
	if t.cgroup != nil {
		writeSetting(t.cgroup.path+"/cgroup.kill", "1")
	}
	t.processGroup.Kill()
}

func (t *linuxTree) OutOfMemory() bool {
	return t.cgroup != nil && t.cgroup.ranOutOfMemory()
}

func (t *linuxTree) Release() {
	if t.cgroup != nil {
		t.pool.give(t.cgroup, t.killed)
	}
}
