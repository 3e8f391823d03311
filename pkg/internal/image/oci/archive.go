package oci

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/image/decompress"
	"github.com/mirage/mirage/pkg/internal/progress"
)

const maxMembers = 100_000

// archive is an image's files on this host, in a folder or a tar.
type archive struct {
	// open returns a regular file and its size.
	open func(name string) (io.ReadCloser, int64, error)
	io.Closer
}

// Choice picks one of the images in an archive.
type Choice struct {
	// Tag may be empty if there is only one. In a layout it may be a digest.
	Tag string
	// Arch may be empty to prefer the host's. For a root tar, it says what the
	// programs in it are for, and empty lets them decide.
	Arch api.Arch
}

// OpenArchive opens an OCI layout, a docker-save archive or a root tar. A tar
// may be compressed, and an image in such a one is first expanded into scratch,
// unless that is empty.
func OpenArchive(ctx context.Context, file, scratch string, choice Choice) (*Image, error) {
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
	image.blobs = files
	if err := files.load(ctx, image, choice); err != nil {
		_ = files.Close()
		return nil, err
	}
	return image, nil
}

func errNotAnImage() error {
	return errdefs.New(api.CodeInvalidArgument, "it is not an OCI layout, a docker-save archive, a tar, or the folder of a Tart or Lume VM").
		WithHint("For a raw or qcow2 disk, use `mirage create NAME --disk FILE` (vm_create). Unpack a .tvm file with `tart import` first.")
}

func openFolder(dir string) (*archive, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	files := &archive{Closer: root, open: func(name string) (io.ReadCloser, int64, error) {
		file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0) // a FIFO must not block
		if err != nil {
			return nil, 0, err
		}
		info, err := file.Stat()
		if err != nil || !info.Mode().IsRegular() {
			_ = file.Close()
			return nil, 0, cmp.Or(err, fs.ErrNotExist)
		}
		return file, info.Size(), nil
	}}
	if !files.has(layoutIndex) && !files.has(dockerIndex) {
		_ = root.Close()
		return nil, errNotAnImage()
	}
	return files, nil
}

func openTar(ctx context.Context, name, scratch string) (files *archive, err error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer func() {
		if files == nil || files.Closer != file {
			_ = file.Close()
		}
	}()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, err
	}
	whole := func() *io.SectionReader { return io.NewSectionReader(file, 0, size) }
	head := make([]byte, decompress.HeadSize)
	_, _ = file.ReadAt(head, 0) // startsLikeImage meets the same trouble
	switch holdsImage, err := startsLikeImage(ctx, whole()); {
	case err != nil:
		return nil, err
	case !holdsImage:
		return &archive{Closer: file, open: func(name string) (io.ReadCloser, int64, error) {
			if name != rootTar {
				return nil, 0, fs.ErrNotExist
			}
			return io.NopCloser(whole()), size, nil
		}}, nil
	case !decompress.Compressed(head):
		return indexTar(file)
	case scratch == "":
		return nil, errdefs.New(api.CodeInvalidArgument, "it is compressed").WithHint("Decompress it first. The disk inside an exported VM is compressed already.")
	}

	expanded, err := hostfs.Unnamed(scratch)
	if err != nil {
		return nil, err
	}
	step := progress.Begin(ctx, "Expanding "+filepath.Base(name), size)
	defer step.End()
	err = expand(ctx, io.TeeReader(whole(), step), func(content io.Reader) error {
		_, err := io.Copy(expanded, io.LimitReader(content, maxContent))
		return err
	})
	if err == nil {
		files, err = indexTar(expanded)
	}
	if err != nil {
		_ = expanded.Close()
	}
	return files, err
}

// startsLikeImage tells an image's archive from a root tar by its first name, so
// that a compressed root tar is read only once.
func startsLikeImage(ctx context.Context, content io.Reader) (bool, error) {
	decoded, err := decompress.Stream(ctx, content)
	if err != nil {
		return false, err
	}
	defer decoded.Close()
	imageName := regexp.MustCompile(`^/(blobs(/|$)|oci-layout$|index\.json$|manifest\.json$|repositories$|(sha256:)?[0-9a-f]{64})`)
	for entries, seen := tar.NewReader(io.LimitReader(decoded, 1<<20)), false; ; seen = true {
		header, err := entries.Next()
		if err != nil && seen {
			return false, nil
		} else if err != nil {
			return false, errNotAnImage()
		}
		// A Mac's tar puts ._NAME before NAME.
		if name := path.Clean("/" + header.Name); name != "/" && !strings.HasPrefix(name, "/._") && header.Typeflag != tar.TypeXGlobalHeader {
			return imageName.MatchString(name), nil
		}
	}
}

// indexTar notes where each member of a plain tar lies, to read them in any order.
func indexTar(file *os.File) (*archive, error) {
	type member struct {
		offset, size int64
		link         string
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return nil, err
	}
	members := map[string]member{}
	for entries := tar.NewReader(file); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, malformed(err)
		}
		if len(members) == maxMembers || len(header.Name)+len(header.Linkname) > 1024 {
			return nil, errdefs.New(api.CodeLimitExceeded, "an image's archive may have at most %d members, with short names", maxMembers)
		}
		name := path.Clean("/" + header.Name)
		switch header.Typeflag {
		case tar.TypeReg:
			offset, err := file.Seek(0, io.SeekCurrent)
			if err != nil {
				return nil, err
			}
			members[name] = member{offset: offset, size: header.Size}
		case tar.TypeSymlink: // docker save links a layer that it has twice
			members[name] = member{link: path.Join(path.Dir(name), header.Linkname)}
		case tar.TypeLink:
			members[name] = member{link: path.Clean("/" + header.Linkname)}
		}
	}
	return &archive{Closer: file, open: func(name string) (io.ReadCloser, int64, error) {
		found, ok := members[path.Clean("/"+name)]
		if found.link != "" {
			found, ok = members[found.link]
		}
		if !ok || found.link != "" {
			return nil, 0, fs.ErrNotExist
		}
		return io.NopCloser(io.NewSectionReader(file, found.offset, found.size)), found.size, nil
	}}, nil
}

func (a *archive) has(name string) bool {
	content, _, err := a.open(name)
	if err == nil {
		_ = content.Close()
	}
	return err == nil
}

// member opens a file that the archive itself has promised.
func (a *archive) member(name string) (io.ReadCloser, int64, error) {
	content, size, err := a.open(name)
	if err != nil && !errors.Is(err, fs.ErrPermission) {
		return nil, 0, errdefs.New(api.CodeCorrupt, "the archive lacks %.200q", name).
			WithHint("Nothing was kept. The file may be cut short, so get it anew. " +
				"If `docker save` wrote it, pull the image again before you save it, or copy it with skopeo.")
	}
	return content, size, err
}

func (a *archive) document(_ context.Context, desc v1.Descriptor) (io.ReadCloser, error) {
	content, _, err := a.member(blobPath(desc.Digest))
	return content, err
}

func (a *archive) once(_ context.Context, l layer, advance func(int64), use func(io.Reader) error) error {
	content, _, err := a.member(l.path)
	if err != nil {
		return err
	}
	defer content.Close()
	defer advance(l.Size)
	return use(content)
}

func (a *archive) each(ctx context.Context, image *Image, use func(layer, io.Reader) error) error {
	var total int64
	for _, l := range image.layers {
		content, size, err := a.member(l.path)
		if err != nil {
			return err
		}
		_ = content.Close()
		total += size
	}
	step := progress.Begin(ctx, "Unpacking "+image.name, total)
	defer step.End()
	for _, l := range image.layers {
		content, _, err := a.member(l.path)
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
