package oci

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/image/ext4"
	"github.com/mirage/mirage/pkg/internal/state/disk"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const (
	maxLayers = 512
	// maxContentSize bounds the sizes of all the files in all the layers together.
	maxContentSize = 1 << 40

	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
)

func (image *Image) checkContainer(wanted api.Arch) error {
	config := image.container
	config.OS = cmp.Or(config.OS, "linux")
	config.Architecture = cmp.Or(config.Architecture, string(wanted), string(vm.HostArch))
	if config.OS != "linux" || !isRunnableArch(api.Arch(config.Architecture), wanted) {
		return image.errWrongPlatform(config.OS+"/"+config.Architecture, cmp.Or(wanted, vm.HostArch))
	}
	if len(image.layers) > maxLayers {
		return errdefs.New(api.CodeLimitExceeded, "%s has more than %d layers", image.name, maxLayers)
	}
	if encodedSize(config.Config) > maxSettingsSize {
		return errdefs.New(api.CodeLimitExceeded, "the variables, labels and other settings of %s have more than %s",
			image.name, vm.FormatBytes(maxSettingsSize))
	}
	return CheckInit(config.Config.Labels[initLabel])
}

// CheckInit refuses a Config.Init that could be more than one word of a kernel's
// command line.
func CheckInit(program string) error {
	if program != "" && !regexp.MustCompile(`^/[\w./+-]{1,200}$`).MatchString(program) {
		return errdefs.New(api.CodeInvalidArgument, "%.80q cannot be the init program", program).
			WithHint("Give an absolute path of letters, digits and ./_+-, such as /sbin/init.")
	}
	return nil
}

func (image *Image) unpackContainer(ctx context.Context, dir string) (vm.Bundle, error) {
	bundle := vm.Bundle{Files: vm.Files{Disk: disk.NewRawName()}}
	err := hostfs.Replace(filepath.Join(dir, bundle.Files.Disk), 0o400, func(file *os.File) error {
		writer, err := ext4.NewWriter(file, ext4.Options{Label: "root"})
		if err != nil {
			return err
		}
		root := flattener{Writer: writer, programs: programCounts{}}
		err = image.blobs.readLayers(ctx, image, func(l layer, content io.Reader) error {
			return expand(ctx, verify(content, l.Digest), func(archive io.Reader) error {
				return root.applyLayer(l, verify(archive, l.diffID))
			})
		})
		if err != nil {
			return err
		}
		bundle.Config = configOf(image.container, writer.IsExecutable)
		if image.archUnstated {
			bundle.Config.Arch = root.programs.mostCommon()
		}
		if err := writer.Close(); err != nil {
			return err
		}
		size, err := file.Seek(0, io.SeekEnd)
		bundle.Config.DiskMB = int(size >> 20)
		return err
	})
	return bundle, err
}

// flattener stacks layers, lowest first, in one file system.
type flattener struct {
	*ext4.Writer
	// contentSize counts the bytes of all the files so far.
	contentSize int64
	programs    programCounts
}

func (f *flattener) applyLayer(l layer, archive io.Reader) error {
	f.BeginLayer()
	entries := tar.NewReader(archive)
	for {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return drain(archive)
		}
		if err != nil {
			return err
		}
		if err := f.applyEntry(l, header, entries); err != nil {
			return err
		}
	}
}

func (f *flattener) applyEntry(l layer, header *tar.Header, content io.Reader) error {
	if header.Size > maxContentSize-f.contentSize {
		return errdefs.New(api.CodeLimitExceeded,
			"the files of an image may have at most %s in all", vm.FormatBytes(maxContentSize))
	}
	f.contentSize += max(header.Size, 0)
	if l.isRootTar {
		return f.Add(header, f.programs.count(header, content))
	}
	if f.applyWhiteout(header.Name) {
		return nil
	}
	return f.Add(header, content)
}

// applyWhiteout reports whether name is a whiteout, which is a marker by which a layer
// deletes files of the layers below it. If so, it deletes them.
func (f *flattener) applyWhiteout(name string) bool {
	dir, base := path.Split(path.Clean("/" + name))
	deleted, isWhiteout := strings.CutPrefix(base, whiteoutPrefix)
	switch {
	case strings.Contains(dir, "/"+whiteoutPrefix):
		// AUFS keeps its own records in such folders. They are left out.
	case base == opaqueMarker:
		f.RemoveChildren(dir)
	case !isWhiteout:
		return false
	case deleted != "" && deleted != "." && deleted != "..":
		f.Remove(dir + deleted)
	}
	return true
}
