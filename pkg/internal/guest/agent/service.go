package agent

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// The host decides when services start and stop. To the agent a service is a command, with two
// differences. Both keep a new run from meeting the processes of an old one:
//
//   - When its program ends, so does all that the program started.
//   - It is noted in a file, so that the next agent can end it if this one dies.

const (
	treePollInterval = 20 * time.Millisecond
	// killTimeout is how long killed processes are awaited. One may be stuck in the kernel.
	killTimeout = 2 * time.Second

	bootFile      = "boot"
	serviceSuffix = ".service"
)

// treeFinder is a Machine on which an agent can find the trees of an earlier one.
type treeFinder interface {
	// ServiceDir is a folder whose content no later boot sees.
	ServiceDir() string
	// FindTree takes a Tree's Handle, and returns nil if that is not valid.
	FindTree(handle string) Tree
}

// serviceTable holds what the first call of prepareServices has found.
type serviceTable struct {
	prepareOnce sync.Once
	generation  wire.Generation
}

func (s *Server) prepareServices(context.Context, wire.None) (wire.Generation, error) {
	s.services.prepareOnce.Do(func() {
		generation := wire.Generation{Boot: rand.Text(), Agent: rand.Text()}
		if finder, ok := s.machine.(treeFinder); ok {
			endOrphanedServices(finder)
			generation.Boot = keepFirst(filepath.Join(finder.ServiceDir(), bootFile), generation.Boot)
		}
		s.services.generation = generation
	})
	return s.services.generation, nil
}

// keepFirst returns the content of a file, which becomes value if there is none yet.
func keepFirst(path, value string) string {
	if first, err := os.ReadFile(path); err == nil && len(first) > 0 {
		return string(first)
	}
	writeNote(path, value)
	return value
}

// writeNote only logs a failure, which costs no more than the clean-up after a crash of the agent.
func writeNote(path, content string) {
	err := os.MkdirAll(filepath.Dir(path), 0o755)
	if err == nil {
		err = os.WriteFile(path, []byte(content), 0o600)
	}
	if err != nil {
		logError("keeping track of services", err)
	}
}

func endOrphanedServices(finder treeFinder) {
	notes, _ := filepath.Glob(filepath.Join(finder.ServiceDir(), "*"+serviceSuffix))
	var ending sync.WaitGroup
	for _, note := range notes {
		ending.Go(func() {
			handle, _ := os.ReadFile(note)
			if tree := finder.FindTree(string(handle)); tree != nil {
				terminate(tree)
				awaitOrKill(tree)
			}
			_ = os.Remove(note)
		})
	}
	ending.Wait()
}

// serviceTree is the Tree of a service.
type serviceTree struct {
	Tree
	// note is the path of its file, if it has one.
	note string
	// signalled is set once the host has sent a signal.
	signalled atomic.Bool
	// leftProcesses says that the program ended by itself before some of those that it started.
	leftProcesses bool
}

// leftProcessesReason explains the end of a server that put itself in the background.
const leftProcessesReason = "it left processes in the background, which were ended with it. " +
	"Have the server stay in the foreground"

// asService notes a tree that has just started as that of the named service.
func (s *Server) asService(name string, tree Tree) Tree {
	service := &serviceTree{Tree: tree}
	if finder, ok := s.machine.(treeFinder); ok {
		service.note = filepath.Join(finder.ServiceDir(), filepath.Base(name)+serviceSuffix)
		writeNote(service.note, tree.Handle())
	}
	return service
}

func (t *serviceTree) Signal(signal syscall.Signal) {
	t.signalled.Store(true)
	t.Tree.Signal(signal)
}

// Wait returns when the whole tree has ended. A shell dies of a stop signal at once, while the
// server that it has started still needs its time.
func (t *serviceTree) Wait() (syscall.WaitStatus, error) {
	status, err := t.Tree.Wait()
	// Many servers take a second signal as an order to quit at once.
	if !t.signalled.Load() {
		t.leftProcesses = len(t.Processes()) > 0
		terminate(t.Tree)
	}
	awaitOrKill(t.Tree)
	if t.note != "" {
		_ = os.Remove(t.note)
	}
	return status, err
}

func terminate(tree Tree) {
	for _, pid := range tree.Processes() {
		_ = syscall.Kill(pid, syscall.SIGTERM) // It may have just ended.
	}
}

// awaitOrKill gives a tree's processes the grace period to end, and then kills them.
func awaitOrKill(tree Tree) {
	if !awaitEmpty(tree, vm.ServiceGrace) {
		tree.Kill()
		awaitEmpty(tree, killTimeout)
	}
}

func awaitEmpty(tree Tree, timeout time.Duration) bool {
	for deadline := time.Now().Add(timeout); len(tree.Processes()) > 0; time.Sleep(treePollInterval) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}
