package agent

import (
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// Spawn starts a program in a cgroup of its own, where the guest has them.
func (m *Linux) Spawn(path string, argv []string, attr *syscall.ProcAttr) (Tree, error) {
	endSpawn := m.BeginSpawn()
	defer endSpawn()
	tree := &linuxTree{pool: &m.cgroups, cgroup: m.cgroups.take(), pidfd: -1}
	attr.Sys.PidFD = &tree.pidfd
	if tree.cgroup != nil {
		attr.Sys.UseCgroupFD = true
		attr.Sys.CgroupFD = tree.cgroup.fd
	}
	pid, err := m.cgroups.forkExec(path, argv, attr)
	if tree.cgroup != nil && isCgroupFailure(err) {
		tree.cgroup.remove()
		tree.cgroup = nil
		attr.Sys.UseCgroupFD = false
		pid, err = m.cgroups.forkExec(path, argv, attr)
	}
	if err != nil {
		tree.Release()
		return nil, err
	}
	tree.processGroup = processGroup(pid)
	return tree, nil
}

// isCgroupFailure reports whether a program may start without its cgroup after err: the
// kernel is too old for clone3, or somebody has changed the cgroup.
func isCgroupFailure(err error) bool {
	return errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.ENODEV) || errors.Is(err, unix.EBUSY)
}

// linuxTree is a process group that may also have a cgroup and a pidfd.
type linuxTree struct {
	processGroup
	pool   *cgroupPool
	cgroup *cgroup
	pidfd  int
	killed atomic.Bool
}

// Wait waits on the pidfd through Go's poller, if it can. A thread that blocks in the kernel
// would hold up a guest's only processor until the Go runtime noticed.
func (t *linuxTree) Wait() (status syscall.WaitStatus, err error) {
	if t.pidfd < 0 {
		return t.processGroup.Wait()
	}
	exited, err := rawFile(t.pidfd).polled("pidfd")
	if err != nil {
		return t.processGroup.Wait()
	}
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
	t.killed.Store(true)
	if t.cgroup != nil {
		writeSetting(t.cgroup.path+"/cgroup.kill", "1")
	}
	t.processGroup.Kill()
}

func (t *linuxTree) Processes() []int {
	if t.cgroup == nil {
		return t.processGroup.Processes()
	}
	var pids []int
	for word := range strings.FieldsSeq(readFileOrEmpty(t.cgroup.path + "/cgroup.procs")) {
		if pid, err := strconv.Atoi(word); err == nil && pid > 1 {
			pids = append(pids, pid)
		}
	}
	return pids
}

// Handle is the process group, and after a space the cgroup if there is one.
func (t *linuxTree) Handle() string {
	if t.cgroup == nil {
		return t.processGroup.Handle()
	}
	return t.processGroup.Handle() + " " + t.cgroup.path
}

// ServiceDir implements treeFinder. /run is in memory.
func (m *Linux) ServiceDir() string { return "/run/mirage/services" }

// FindTree implements treeFinder. The tree can only be listed and killed.
func (m *Linux) FindTree(handle string) Tree {
	leader, path, hasCgroup := strings.Cut(handle, " ")
	group, isValid := parseGroup(leader)
	switch {
	case !isValid:
		return nil
	case hasCgroup:
		return &linuxTree{processGroup: group, cgroup: &cgroup{path: path}}
	default:
		return group
	}
}

func (t *linuxTree) OutOfMemory() bool {
	return t.cgroup != nil && t.cgroup.ranOutOfMemory()
}

func (t *linuxTree) Release() {
	if t.cgroup != nil {
		t.pool.release(t.cgroup, t.killed.Load())
	}
}
