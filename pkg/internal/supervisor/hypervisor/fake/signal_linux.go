package fake

import (
	"context"
	"errors"
	"os"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/tests/rig/sigstop"
)

// stopAll sends SIGSTOP to every process of the guest, and returns once all have stopped.
//
// It goes in the order of their ids, and looks again after each. So a parent finishes a
// vfork before its child is stopped, and a child that was born meanwhile is not missed.
func (b *boot) stopAll(ctx context.Context) error {
	stopped := make(map[int]bool)
	for {
		pids, err := b.processes()
		if err != nil {
			return err
		}
		next := slices.IndexFunc(pids, func(pid int) bool { return !stopped[pid] })
		if next < 0 {
			return nil
		}
		pid := pids[next]
		if err := b.signal(pid, syscall.SIGSTOP); err != nil && !hasEnded(err) {
			return err
		}
		if err := sigstop.Wait(ctx, b.procDir(pid)); err != nil {
			return err
		}
		stopped[pid] = true
	}
}

func (b *boot) continueAll() error {
	pids, err := b.processes()
	if err != nil {
		return err
	}
	for _, pid := range pids {
		if err := b.signal(pid, syscall.SIGCONT); err != nil && !hasEnded(err) {
			return err
		}
	}
	return nil
}

// processes returns the ids that the guest's processes have in the guest, in order.
func (b *boot) processes() ([]int, error) {
	entries, err := os.ReadDir(b.path("/proc"))
	if err != nil {
		return nil, err
	}
	var pids []int
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			pids = append(pids, pid)
		}
	}
	slices.Sort(pids)
	return pids, nil
}

// signal reaches a process by the id that it has in the guest.
func (b *boot) signal(pid int, signal syscall.Signal) error {
	process, err := os.Open(b.procDir(pid))
	if err != nil {
		return err
	}
	defer process.Close()
	return unix.PidfdSendSignal(int(process.Fd()), signal, nil, 0)
}

func (b *boot) procDir(pid int) string { return b.path("/proc/" + strconv.Itoa(pid)) }

func hasEnded(err error) bool {
	return errors.Is(err, os.ErrNotExist) || errors.Is(err, unix.ESRCH)
}
