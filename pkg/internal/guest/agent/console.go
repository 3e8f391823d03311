package agent

import (
	"context"
	"os"
	"syscall"
	"time"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// KeepShell keeps a root shell on a terminal device, such as the screen's. It
// starts no more once ctx has ended, or if the guest has no shell.
func (s *Server) KeepShell(ctx context.Context, device string) {
	// The prompt should have the host name, and the shell the image's variables.
	select {
	case <-s.configured.Done():
	case <-time.After(3 * time.Second):
	}
	for ctx.Err() == nil {
		if err := s.runShell(device); err != nil {
			logError("starting a shell on "+device, err)
			return
		}
		time.Sleep(500 * time.Millisecond)
	}
}

func (s *Server) runShell(device string) error {
	shell, err := s.resolve(wire.Exec{User: "0", Env: []string{"TERM=linux"}})
	if err != nil {
		return err
	}
	terminal, err := os.OpenFile(device, os.O_RDWR|syscall.O_NOCTTY, 0)
	if err != nil {
		return err
	}
	fd := terminal.Fd()
	tree, err := s.spawn(shell, []uintptr{fd, fd, fd}, true)
	_ = terminal.Close()
	if err != nil {
		return err
	}
	defer tree.Release()
	_, err = tree.Wait()
	return err
}
