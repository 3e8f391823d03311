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

// Revision stands for what WriteDisk writes. Raise it with each change that homes which have
// the image already should get.
const Revision = "revision 2"

// IsCached reports whether WriteDisk needs no download.
func IsCached(archive debian.Archive, arch api.Arch) bool {
	_, err := os.Stat(archive.Folder("busybox", arch).Path("busybox"))
	return err == nil
}

// WriteDisk writes the image to dst as a sparse ext4 of sizeMB, and returns its
// defaults for commands. It needs the archive only the first time.
func WriteDisk(
	ctx context.Context, archive debian.Archive, arch api.Arch, dst string, sizeMB int,
) (vm.Process, error) {
	program, err := loadProgram(ctx, archive, arch)
	if err != nil {
		return vm.Process{}, fmt.Errorf("prepare the default image: %w", err)
	}
	err = hostfs.Replace(dst, 0o600, func(file *os.File) error {
		options := ext4.Options{MinSize: int64(sizeMB) << 20, Label: "mirage-root"}
		writer, err := ext4.NewWriter(file, options)
		if err != nil {
			return err
		}
		if err := writeRoot(writer, program); err != nil {
			return err
		}
		return writer.Close()
	})
	defaults := vm.Process{
		Env: []string{"PATH=" + searchPath, "ENV=/etc/shrc"},
		Dir: "/root",
		Cmd: []string{"/bin/sh"},
	}
	return defaults, err
}

const (
	searchPath     = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	maxProgramSize = 64 << 20
)

// loadProgram returns the busybox program from the cache, which it fills if need be.
func loadProgram(ctx context.Context, archive debian.Archive, arch api.Arch) ([]byte, error) {
	folder := archive.Folder("busybox", arch)
	var program []byte
	ready := func() bool {
		program, _ = os.ReadFile(folder.Path("busybox"))
		return len(applets(program)) > 0
	}
	fill := func() (err error) {
		program, err = fetchProgram(ctx, archive, arch)
		if err != nil {
			return err
		}
		return folder.PutBytes("busybox", program)
	}
	err := folder.Fill(ctx, ready, fill)
	return program, err
}

func fetchProgram(ctx context.Context, archive debian.Archive, arch api.Arch) ([]byte, error) {
	index, err := archive.Open(ctx, arch)
	if err != nil {
		return nil, err
	}
	pkg, err := index.Find(ctx, "busybox-static")
	if err != nil {
		return nil, err
	}
	var program []byte
	err = index.Unpack(ctx, pkg, func(header *tar.Header, content io.Reader) (err error) {
		isBusybox := header.Name == "bin/busybox" || header.Name == "usr/bin/busybox"
		if isBusybox && header.Typeflag == tar.TypeReg && header.Size <= maxProgramSize {
			program, err = io.ReadAll(content)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	if len(applets(program)) == 0 {
		return nil, errdefs.New(api.CodeUnsupported,
			"%s %s holds no busybox with a shell", pkg.Name, pkg.Version)
	}
	return program, nil
}
