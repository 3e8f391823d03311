package oci

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/progress"
)

const maxMembers = 100_000

// archive is an image's files on this host, in a folder or a tar.
type archive struct {
	// open returns a regular file and its size.
	open func(name string) (io.ReadCloser, int64, error)
	io.Closer
}

// Selector picks one of the images in an archive.
type Selector struct {
	// Tag may be empty if there is only one. In a layout it may be a digest.
	Tag string
	// Arch may be empty to prefer the host's. For a root tar, it says what the
	// programs in it are for, and empty lets them decide.
	Arch api.Arch
}

// OpenArchive opens an OCI layout, a docker-save archive or a root tar. A tar
// may be compressed, and an image in such a one is first expanded into scratch,
// unless that is empty.
func OpenArchive(ctx context.Context, file, scratch string, choice Selector) (*Image, error) {
	info, err := os.Stat(file)
	if err != nil {
		return nil, err
	}
	image := &Image{name: filepath.Base(file)}
	var files *archive
	switch {
	case info.IsDir():
		files, err = openFolder(file)
	case info.Mode().IsRegular():
		files, err = openTar(ctx, file, scratch)
	default:
		err = errNotAnImage()
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", image.name, err)
	}
	return files.choose(ctx, image, choice)
}

// choose fills in the image, which then owns the archive.
func (a *archive) choose(ctx context.Context, image *Image, choice Selector) (*Image, error) {
	image.blobs = a
	if err := a.load(ctx, image, choice); err != nil {
		_ = a.Close()
		return nil, err
	}
	return image, nil
}

func errNotAnImage() error {
	return errdefs.New(api.CodeInvalidArgument,
		"it is not an OCI layout, a docker-save archive, a tar, or the folder of a Tart or Lume VM").
		WithHint("For a raw or qcow2 disk, use `mirage create NAME --disk FILE` (vm_create). " +
			"Unpack a .tvm file with `tart import` first.")
}

func openFolder(dir string) (*archive, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	open := func(name string) (io.ReadCloser, int64, error) { return openRegular(root, name) }
	files := &archive{open: open, Closer: root}
	if !files.has(layoutIndex) && !files.has(dockerIndex) {
		_ = root.Close()
		return nil, errNotAnImage()
	}
	return files, nil
}

// openRegular treats anything but a regular file as missing.
func openRegular(root *os.Root, name string) (io.ReadCloser, int64, error) {
	// Without O_NONBLOCK, opening a pipe would wait for a writer.
	file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, 0, err
	}
	info, err := file.Stat()
	if err != nil {
		_ = file.Close()
		return nil, 0, err
	}
	if !info.Mode().IsRegular() {
		_ = file.Close()
		return nil, 0, fs.ErrNotExist
	}
	return file, info.Size(), nil
}

func (a *archive) has(name string) bool {
	content, _, err := a.open(name)
	if err == nil {
		_ = content.Close()
	}
	return err == nil
}

// openMember opens a file that the archive's own index names, so its absence is damage.
func (a *archive) openMember(name string) (io.ReadCloser, int64, error) {
	content, size, err := a.open(name)
	if err != nil && !errors.Is(err, fs.ErrPermission) {
		return nil, 0, errdefs.New(api.CodeCorrupt, "the archive lacks %.200q", name).
			WithHint("Nothing was kept. The file may be cut short, so get it anew. " +
				"If `docker save` wrote it, pull the image again before you save it, " +
				"or copy it with skopeo.")
	}
	return content, size, err
}

func (a *archive) openDocument(_ context.Context, desc v1.Descriptor) (io.ReadCloser, error) {
	content, _, err := a.openMember(blobPath(desc.Digest))
	return content, err
}

func (a *archive) consumeLayer(
	_ context.Context, l layer, advance func(int64), use func(io.Reader) error,
) error {
	content, _, err := a.openMember(l.path)
	if err != nil {
		return err
	}
	defer content.Close()
	defer advance(l.Size)
	return use(content)
}

func (a *archive) readLayers(
	ctx context.Context, image *Image, use func(layer, io.Reader) error,
) error {
	var total int64
	for _, l := range image.layers {
		content, size, err := a.openMember(l.path)
		if err != nil {
			return err
		}
		_ = content.Close()
		total += size
	}
	step := progress.Begin(ctx, "Unpacking "+image.name, total)
	defer step.End()
	for _, l := range image.layers {
		content, _, err := a.openMember(l.path)
		if err != nil {
			return err
		}
		err = use(l, io.TeeReader(content, step))
		_ = content.Close()
		if err != nil {
			return err
		}
	}
	return nil
}
