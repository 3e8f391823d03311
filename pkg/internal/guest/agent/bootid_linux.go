package agent

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// SetBootID mounts a file over the kernel's boot id, which cannot be changed. Container
// runtimes do the same.
func (*Linux) SetBootID(id string) error {
	if err := os.MkdirAll(wire.SpareProc, 0o755); err != nil {
		return err
	}
	if err := overwrite(wire.BootIDFile, id+"\n"); err != nil {
		return err
	}
	if err := os.Chmod(wire.BootIDFile, 0o444); err != nil {
		return err
	}
	if readFileOrEmpty(wire.KernelBootID) == id+"\n" {
		return nil // The source was a fork too, and had the mount already.
	}
	const flags = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	if err := unix.Mount("proc", wire.SpareProc, "proc", flags, ""); err != nil {
		return fmt.Errorf("mounting %s: %w", wire.SpareProc, err)
	}
	if err := unix.Mount(wire.BootIDFile, wire.KernelBootID, "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("mounting %s: %w", wire.KernelBootID, err)
	}
	return nil
}
