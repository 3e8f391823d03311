// Package kernel prepares what a Linux guest boots: Debian's stock kernel,
// unpacked so that it starts at once; a disk with all its modules; and an
// initramfs with the agent and the few modules that reach that disk.
package kernel

import (
	"context"
	"fmt"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/image/debian"
)

// Files are paths in the cache. Each base name is unique to its content.
type Files struct{ Kernel, Initrd, Modules string }

// Ensure returns the boot files for arch, with the program at agentPath as
// /init. It needs the archive only the first time: a new agent costs just a new
// initramfs.
func Ensure(
	ctx context.Context, archive debian.Archive, arch api.Arch, agentPath string,
) (Files, error) {
	folder := archive.Folder(fmt.Sprintf("kernel%d", format), arch)
	var current build
	ready := func() (ok bool) {
		current, ok = loadBuild(folder)
		return ok
	}
	fill := func() (err error) {
		current, err = makeBuild(ctx, archive, arch, folder)
		return err
	}
	if err := folder.Fill(ctx, ready, fill); err != nil {
		return Files{}, fmt.Errorf("prepare the Linux kernel: %w", err)
	}
	initrd, err := ensureInitrd(ctx, folder, current, agentPath)
	if err != nil {
		return Files{}, fmt.Errorf("prepare the initramfs: %w", err)
	}
	return Files{
		Kernel:  folder.Path(current.Kernel.Name),
		Initrd:  initrd,
		Modules: folder.Path(current.Modules.Name),
	}, nil
}
