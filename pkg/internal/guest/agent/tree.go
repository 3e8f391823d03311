package agent

import (
	"errors"
	"os"
	"strconv"
	"syscall"
)

// Tree is a started program and all that it starts.
type Tree interface {
	// PID is the id of the program's own process.
	PID() int
	// Wait returns when the program itself has ended.
	Wait() (syscall.WaitStatus, error)
	// Signal reaches the program's process group.
	Signal(syscall.Signal)
	// Kill ends every process of the tree that the system can trace to it.
	Kill()
	// Processes returns what is left of the tree, as kill(2) takes it: a negative id is a group.
	Processes() []int
	// Handle is a text by which a later agent can find the tree.
	Handle() string
	// OutOfMemory reports whether the kernel killed one of them for its memory.
	OutOfMemory() bool
	// Release is the last call. What is left of the tree runs on.
	Release()
}

// Spawn starts a tree that is known only by its process group.
func (Basic) Spawn(path string, argv []string, attr *syscall.ProcAttr) (Tree, error) {
	pid, err := syscall.ForkExec(path, argv, attr)
	return processGroup(pid), err
}

// processGroup is a Tree by the id of its leader.
type processGroup int

func (g processGroup) PID() int { return int(g) }

func (g processGroup) Wait() (status syscall.WaitStatus, err error) {
	for {
		_, err = syscall.Wait4(int(g), &status, 0, nil)
		if !errors.Is(err, syscall.EINTR) {
			return status, err
		}
	}
}

// Signal can fail only because the group has gone.
func (g processGroup) Signal(signal syscall.Signal) { _ = syscall.Kill(-int(g), signal) }

func (g processGroup) Kill()             { g.Signal(syscall.SIGKILL) }
func (g processGroup) OutOfMemory() bool { return false }
func (g processGroup) Release()          {}

func (g processGroup) Processes() []int {
	if syscall.Kill(-int(g), 0) != nil {
		return nil
	}
	return []int{-int(g)}
}

func (g processGroup) Handle() string { return strconv.Itoa(int(g)) }

// parseGroup undoes Handle. It refuses 0 and 1, for which kill(2) would reach other processes.
func parseGroup(handle string) (group processGroup, isValid bool) {
	leader, err := strconv.Atoi(handle)
	return processGroup(leader), err == nil && leader > 1
}

// terminalSpawner is a Machine that can start a program on a terminal so that its children
// get no SIGHUP when it ends.
type terminalSpawner interface {
	SpawnOnTerminal(path string, argv []string, attr *syscall.ProcAttr) (Tree, error)
}

// spawn starts the program on three descriptors. With terminal, the first
// becomes its controlling terminal.
func (s *Server) spawn(p program, stdio []uintptr, terminal bool) (Tree, error) {
	spawn := s.machine.Spawn
	// A login shell keeps its background jobs out of the terminal's foreground itself.
	if machine, ok := s.machine.(terminalSpawner); ok && terminal && !p.userShell {
		spawn = machine.SpawnOnTerminal
	}
	sys := &syscall.SysProcAttr{Setsid: true, Setctty: terminal}
	if self := os.Geteuid(); self == 0 || uint32(self) != p.account.UID {
		sys.Credential = &syscall.Credential{
			Uid:    p.account.UID,
			Gid:    p.account.GID,
			Groups: p.account.Groups,
		}
	}
	attr := &syscall.ProcAttr{Dir: p.dir, Env: p.env, Files: stdio, Sys: sys}
	tree, err := spawn(p.path, p.argv, attr)
	if err != nil {
		return nil, p.explainStartError(err)
	}
	return tree, nil
}
