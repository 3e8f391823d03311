// Package busybox makes the image called default: Debian's static busybox, a
// link for each of its commands, and a small /etc.
package busybox

import (
	"archive/tar"
	"context"
	"fmt"
	"io"
	"os"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/image/debian"
	"github.com/mirage/mirage/pkg/internal/image/ext4"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// WriteDisk writes the image to dst as a sparse ext4 of sizeMB, and returns its
// defaults for commands. It needs the archive only the first time.
func WriteDisk(ctx context.Context, archive debian.Archive, arch api.Arch, dst string, sizeMB int) (vm.Process, error) {
	program, err := load(ctx, archive, arch)
	if err != nil {
		return vm.Process{}, fmt.Errorf("prepare the default image: %w", err)
	}
	err = hostfs.Replace(dst, 0o600, func(file *os.File) error {
		writer, err := ext4.NewWriter(file, ext4.Options{MinSize: int64(sizeMB) << 20, Label: "mirage-root"})
		if err != nil {
			return err
		}
		if err := writeRoot(writer, program); err != nil {
			return err
		}
		return writer.Close()
	})
	return vm.Process{Env: []string{"PATH=" + searchPath, "ENV=/etc/shrc"}, Dir: "/root", Cmd: []string{"/bin/sh"}}, err
}

const (
	searchPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	maxProgram = 64 << 20
)

// load returns the busybox program.
func load(ctx context.Context, archive debian.Archive, arch api.Arch) (program []byte, err error) {
	folder := archive.Folder("busybox", arch)
	ready := func() bool {
		program, _ = os.ReadFile(folder.Path("busybox"))
		return len(applets(program)) > 0
	}
	err = folder.Fill(ctx, ready, func() (err error) {
		if program, err = fetch(ctx, archive, arch); err != nil {
			return err
		}
		return folder.PutBytes("busybox", program)
	})
	return program, err
}

func fetch(ctx context.Context, archive debian.Archive, arch api.Arch) (program []byte, err error) {
	index, err := archive.Open(ctx, arch)
	if err != nil {
		return nil, err
	}
	pkg, err := index.Find(ctx, "busybox-static")
	if err != nil {
		return nil, err
	}
	err = index.Unpack(ctx, pkg, func(header *tar.Header, content io.Reader) (err error) {
		if (header.Name == "bin/busybox" || header.Name == "usr/bin/busybox") && header.Typeflag == tar.TypeReg && header.Size <= maxProgram {
			program, err = io.ReadAll(content)
		}
		return err
	})
	if err == nil && len(applets(program)) == 0 {
		err = errdefs.New(api.CodeUnsupported, "%s %s holds no busybox with a shell", pkg.Name, pkg.Version)
	}
	return program, err
}
