package rootfs

import (
	"archive/tar"
	"cmp"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/sanitize/diskmap"
)

// maxXattrs is the most that Linux returns of a value, or of a list of names.
const maxXattrs = 64 << 10

// Pack writes the file system that is mounted at dir as a tar.
func Pack(w io.Writer, dir string) error {
	root := dir + "/"
	p := packer{
		tar:    tar.NewWriter(w),
		linked: map[uint64]string{},
		buffer: make([]byte, max(maxXattrs, diskmap.MaxSwapPage)),
	}
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		name := cmp.Or(strings.TrimPrefix(path, root), ".")
		// Without the agent's record, the image's resolv.conf is not taken for a user's edit.
		if (name == "lost+found" || name == "etc/.mirage") && entry.IsDir() {
			return fs.SkipDir
		}
		return p.add(path, name)
	})
	if err != nil {
		return err
	}
	return p.tar.Close()
}

type packer struct {
	tar *tar.Writer
	// linked has the first name of each inode that has several.
	linked map[uint64]string
	buffer []byte
}

// add writes the file at path under the given name.
func (p *packer) add(path, name string) error {
	var stat unix.Stat_t
	if err := unix.Lstat(path, &stat); err != nil {
		return &fs.PathError{Op: "lstat", Path: name, Err: err}
	}
	header, err := headerOf(path, name, &stat)
	if err != nil || header == nil {
		return err
	}
	if name == "etc/machine-id" || name == "etc/hostname" {
		header.Size = 0 // Whatever runs the image gives it an identity of its own.
	}
	if first, ok := p.linked[stat.Ino]; ok {
		header.Typeflag = tar.TypeLink
		header.Linkname = first
		header.Size = 0
		return p.tar.WriteHeader(header)
	}
	if stat.Nlink > 1 && header.Typeflag != tar.TypeDir {
		p.linked[stat.Ino] = name
	}
	header.PAXRecords, err = p.xattrs(path)
	if err != nil {
		return &fs.PathError{Op: "getxattr", Path: name, Err: err}
	}
	if err := p.tar.WriteHeader(header); err != nil {
		return err
	}
	if header.Size == 0 {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return p.addContent(file, header.Size)
}

// headerOf returns nil for a socket, which a tar cannot hold.
func headerOf(path, name string, stat *unix.Stat_t) (*tar.Header, error) {
	header := &tar.Header{
		Name:     name,
		Mode:     int64(stat.Mode & 0o7777),
		Uid:      int(stat.Uid),
		Gid:      int(stat.Gid),
		ModTime:  time.Unix(stat.Mtim.Sec, 0),
		Devmajor: int64(unix.Major(stat.Rdev)),
		Devminor: int64(unix.Minor(stat.Rdev)),
	}
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		header.Typeflag = tar.TypeReg
		header.Size = stat.Size
	case unix.S_IFDIR:
		header.Typeflag = tar.TypeDir
		header.Name = name + "/"
	case unix.S_IFLNK:
		target, err := os.Readlink(path)
		if err != nil {
			return nil, err
		}
		header.Typeflag = tar.TypeSymlink
		header.Linkname = target
	case unix.S_IFCHR:
		header.Typeflag = tar.TypeChar
	case unix.S_IFBLK:
		header.Typeflag = tar.TypeBlock
	case unix.S_IFIFO:
		header.Typeflag = tar.TypeFifo
	default:
		return nil, nil
	}
	return header, nil
}

// addContent writes a file's bytes. Of a swap file it keeps only the header and writes zeros
// for the rest, which is the memory of programs.
func (p *packer) addContent(file *os.File, size int64) error {
	start := p.buffer[:min(size, diskmap.MaxSwapPage)]
	if _, err := io.ReadFull(file, start); err != nil {
		return err
	}
	var rest io.Reader = file
	if header := diskmap.SwapHeader(start); header != nil {
		start = header
		rest = zeros{}
	}
	if _, err := p.tar.Write(start); err != nil {
		return err
	}
	_, err := io.CopyBuffer(p.tar, io.LimitReader(rest, size-int64(len(start))), p.buffer)
	return err
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

func (p *packer) xattrs(path string) (map[string]string, error) {
	n, err := unix.Llistxattr(path, p.buffer)
	if err != nil || n == 0 {
		return nil, err
	}
	records := map[string]string{}
	for name := range strings.SplitSeq(string(p.buffer[:n-1]), "\x00") {
		size, err := unix.Lgetxattr(path, name, p.buffer)
		if err != nil {
			return nil, err
		}
		records["SCHILY.xattr."+name] = string(p.buffer[:size])
	}
	return records, nil
}
