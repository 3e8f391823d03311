package buildfiles

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"maps"
	"math"
	"path"
	"slices"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/mikelolasagasti/xz"
	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/copysource"
	"github.com/mirage/mirage/pkg/internal/filetree/inroot"
	"github.com/mirage/mirage/pkg/internal/image/decompress"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// maxArchivePadding is how much may follow the end of a tar and still be read.
const maxArchivePadding = 16 << 20

// isArchive reports whether content, which may be compressed, begins with an entry of a tar.
// It fails if it cannot tell, since copying an archive as it is would go unnoticed.
func isArchive(ctx context.Context, name string, content io.Reader) (bool, error) {
	plain, err := decompress.Stream(ctx, content)
	if errdefs.Is(err, api.CodeCorrupt) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	defer plain.Close()
	_, err = tar.NewReader(plain).Next()
	if errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded) ||
		errors.Is(err, xz.ErrMemlimit) {
		return false, errdefs.New(api.CodeLimitExceeded, "%.200q takes too much memory to decompress", name).
			WithHint("Compress it with the usual settings, or take it as it is with COPY.")
	}
	return err == nil, nil
}

// sendArchive sends the members of a tar.
func (s *sender) sendArchive(ctx context.Context, archive *item, content io.Reader) error {
	name := archive.Path
	plain, err := decompress.Stream(ctx, content)
	if err != nil {
		return badArchive(name, err)
	}
	defer plain.Close()
	if err := wire.WriteEntry(s.stream, copysource.Entry{Role: copysource.Archive, Path: name}); err != nil {
		return err
	}
	members := tar.NewReader(plain)
	for range copysource.MaxEntries + 1 {
		header, err := members.Next()
		if errors.Is(err, io.EOF) {
			return checkEnd(name, plain)
		}
		if err != nil {
			return badArchive(name, err)
		}
		if err := s.sendMember(name, header, members); err != nil {
			return err
		}
	}
	return copysource.TooMany()
}

// checkEnd reads on after the last member, because a compressed stream ends in its checksum.
func checkEnd(name string, plain io.Reader) error {
	_, err := io.Copy(io.Discard, io.LimitReader(plain, maxArchivePadding))
	// gzip takes padding after its stream for the header of another.
	if err != nil && !errors.Is(err, gzip.ErrHeader) {
		return badArchive(name, err)
	}
	return nil
}

func (s *sender) sendMember(archive string, header *tar.Header, content io.Reader) error {
	if header.Typeflag == tar.TypeXGlobalHeader {
		return nil // It describes no file.
	}
	entry, err := entryOf(header)
	if err != nil {
		return errdefs.New(api.CodeInvalidArgument,
			"cannot unpack %.200q: its entry %.200q %w", archive, header.Name, err).
			WithHint("Make the archive again without that entry, or take it as it is with COPY.")
	}
	// The destination keeps its own attributes.
	if entry.Path == "." {
		return nil
	}
	if err := wire.WriteEntry(s.stream, entry); err != nil || !entry.HasContent() {
		return err
	}
	_, err = io.CopyBuffer(s.stream, content, s.buffer)
	if err != nil && !errors.Is(err, wire.ErrBroken) {
		return badArchive(archive, err)
	}
	return err
}

// fileTypes has the type of file for each type of entry. A hard link may name any but a folder.
var fileTypes = map[byte]uint32{
	tar.TypeReg:       unix.S_IFREG,
	tar.TypeCont:      unix.S_IFREG,
	tar.TypeGNUSparse: unix.S_IFREG,
	tar.TypeLink:      unix.S_IFREG,
	tar.TypeDir:       unix.S_IFDIR,
	tar.TypeSymlink:   unix.S_IFLNK,
	tar.TypeChar:      unix.S_IFCHR,
	tar.TypeBlock:     unix.S_IFBLK,
	tar.TypeFifo:      unix.S_IFIFO,
}

// entryOf converts a header. Its error finishes a sentence about the entry.
func entryOf(header *tar.Header) (copysource.Entry, error) {
	fileType, isKnown := fileTypes[header.Typeflag]
	if !isKnown {
		return copysource.Entry{}, errors.New("is of an unknown type")
	}
	for _, number := range []int64{int64(header.Uid), int64(header.Gid), header.Devmajor, header.Devminor} {
		if number < 0 || number >= math.MaxUint32 {
			return copysource.Entry{}, errors.New("has an owner or a device number that is out of range")
		}
	}
	name, err := memberPath(header.Name)
	if err != nil {
		return copysource.Entry{}, err
	}
	entry := copysource.Entry{
		Role:    copysource.Member,
		Path:    name,
		Mode:    fileType | uint32(header.Mode&0o7777),
		UID:     uint32(header.Uid),
		GID:     uint32(header.Gid),
		ModTime: header.ModTime,
		Size:    header.Size,
		Major:   uint32(header.Devmajor),
		Minor:   uint32(header.Devminor),
	}
	for _, key := range slices.Sorted(maps.Keys(header.PAXRecords)) {
		if name, isXattr := strings.CutPrefix(key, "SCHILY.xattr."); isXattr {
			entry.Xattrs = append(entry.Xattrs, copysource.Xattr{Name: name, Value: header.PAXRecords[key]})
		}
	}
	switch header.Typeflag {
	case tar.TypeSymlink:
		entry.Target = header.Linkname
	case tar.TypeLink:
		entry.SameAs, err = memberPath(header.Linkname)
	}
	return entry, err
}

// memberPath cleans a name in a tar. As tar does, it drops a first slash.
func memberPath(name string) (string, error) {
	clean := path.Clean(strings.TrimLeft(name, "/"))
	if clean == ".." || strings.HasPrefix(clean, "../") {
		return "", errors.New("leads out of the destination")
	}
	if len(clean) > inroot.MaxPath {
		return "", errors.New("has a path that is too long")
	}
	return clean, nil
}

func badArchive(name string, cause error) error {
	return errdefs.New(api.CodeInvalidArgument, "the archive %.200q is damaged: %w", name, cause).
		WithHint("Make or download it again, or take it as it is with COPY.")
}
