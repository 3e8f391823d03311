package oci

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/image/decompress"
	"github.com/mirage/mirage/pkg/internal/progress"
)

func openTar(ctx context.Context, name, scratch string) (*archive, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	return readTar(ctx, file, filepath.Base(name), scratch)
}

// readTar takes the file over.
func readTar(ctx context.Context, file *os.File, label, scratch string) (files *archive, err error) {
	defer func() {
		// The file stays open only if the archive reads from it, and not from an expanded copy.
		if files == nil || files.Closer != file {
			_ = file.Close()
		}
	}()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, err
	}
	head := make([]byte, decompress.HeadSize)
	_, _ = file.ReadAt(head, 0) // If this fails, so does startsLikeImage.
	holdsImage, err := startsLikeImage(ctx, io.NewSectionReader(file, 0, size))
	switch {
	case err != nil:
		return nil, err
	case !holdsImage:
		return rootTarArchive(file, size), nil
	case !decompress.Compressed(head):
		return indexTar(file)
	case scratch == "":
		return nil, errdefs.New(api.CodeInvalidArgument, "it is compressed").
			WithHint("Decompress it first. The disk inside an exported VM is compressed already.")
	}
	return expandTar(ctx, io.NewSectionReader(file, 0, size), label, scratch)
}

// rootTarArchive presents a tar of a root file system as an archive whose one member,
// rootTar, is the whole file.
func rootTarArchive(file *os.File, size int64) *archive {
	open := func(name string) (io.ReadCloser, int64, error) {
		if name != rootTar {
			return nil, 0, fs.ErrNotExist
		}
		return io.NopCloser(io.NewSectionReader(file, 0, size)), size, nil
	}
	return &archive{open: open, Closer: file}
}

// expandTar decompresses a tar into a temporary file in scratch, because an image's
// members are not read in their order.
func expandTar(ctx context.Context, packed *io.SectionReader, label, scratch string) (*archive, error) {
	expanded, err := hostfs.CreateUnnamed(scratch)
	if err != nil {
		return nil, err
	}
	step := progress.Begin(ctx, "Expanding "+label, packed.Size())
	defer step.End()
	err = expand(ctx, io.TeeReader(packed, step), func(content io.Reader) error {
		_, err := io.Copy(expanded, io.LimitReader(content, maxContentSize))
		return err
	})
	if err != nil {
		_ = expanded.Close()
		return nil, err
	}
	files, err := indexTar(expanded)
	if err != nil {
		_ = expanded.Close()
		return nil, err
	}
	return files, nil
}

// startsLikeImage tells an image's archive from a root tar by its first name, so
// that a compressed root tar is read only once.
func startsLikeImage(ctx context.Context, content io.Reader) (bool, error) {
	decoded, err := decompress.Stream(ctx, content)
	if err != nil {
		return false, err
	}
	defer decoded.Close()
	imageMember := regexp.MustCompile(
		`^/(blobs(/|$)|oci-layout$|index\.json$|manifest\.json$|repositories$|(sha256:)?[0-9a-f]{64})`)
	entries := tar.NewReader(io.LimitReader(decoded, 1<<20))
	for skipped := 0; ; skipped++ {
		header, err := entries.Next()
		if err != nil && skipped == 0 {
			return false, errNotAnImage()
		}
		if err != nil {
			return false, nil //nolint:nilerr // It is a tar, and unpacking will report any damage.
		}
		name := path.Clean("/" + header.Name)
		isMacMetadata := strings.HasPrefix(name, "/._") // A Mac's tar puts ._NAME before NAME.
		if name != "/" && !isMacMetadata && header.Typeflag != tar.TypeXGlobalHeader {
			return imageMember.MatchString(name), nil
		}
	}
}

// tarMember is where a file's content lies in a tar, or else the member that it links to.
type tarMember struct {
	offset, size int64
	link         string
}

// indexTar notes where each member of a plain tar lies, to read them in any order.
func indexTar(file *os.File) (*archive, error) {
	members, err := listMembers(file)
	if err != nil {
		return nil, err
	}
	open := func(name string) (io.ReadCloser, int64, error) {
		member, found := members[path.Clean("/"+name)]
		if member.link != "" {
			member, found = members[member.link]
		}
		// Only one link is followed, so there can be no loop.
		if !found || member.link != "" {
			return nil, 0, fs.ErrNotExist
		}
		return io.NopCloser(io.NewSectionReader(file, member.offset, member.size)), member.size, nil
	}
	return &archive{open: open, Closer: file}, nil
}

// listMembers returns the files and links of a plain tar by their absolute names.
func listMembers(file *os.File) (map[string]tarMember, error) {
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return nil, err
	}
	members := map[string]tarMember{}
	entries := tar.NewReader(file)
	for {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return members, nil
		}
		if err != nil {
			return nil, classifyDecodeError(err)
		}
		if len(members) == maxMembers || len(header.Name)+len(header.Linkname) > 1024 {
			return nil, errdefs.New(api.CodeLimitExceeded,
				"an image's archive may have at most %d members, with short names", maxMembers)
		}
		name := path.Clean("/" + header.Name)
		switch header.Typeflag {
		case tar.TypeReg:
			// The tar reader does not buffer, so the file is now at the member's content.
			offset, err := file.Seek(0, io.SeekCurrent)
			if err != nil {
				return nil, err
			}
			members[name] = tarMember{offset: offset, size: header.Size}
		case tar.TypeSymlink: // docker save links a layer that it has twice.
			members[name] = tarMember{link: path.Join(path.Dir(name), header.Linkname)}
		case tar.TypeLink:
			members[name] = tarMember{link: path.Clean("/" + header.Linkname)}
		}
	}
}
