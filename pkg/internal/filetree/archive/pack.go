package archive

import (
	"archive/tar"
	"bufio"
	"errors"
	"io"
	"io/fs"
	"os"
	"syscall"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
)

// Source is what to pack.
type Source struct {
	// Path is a file or a folder. A link is followed here, and nowhere below.
	Path string
	pathfilter.Filter
	// GitEnv is that of pathfilter.Walker.
	GitEnv gitrepo.Environment
	// PlainTar is for a receiver that does not know typePieces: the old agent in a saved
	// memory. Holes are then sent as zeros.
	PlainTar bool
	// OffLimits lists folders that are skipped and reported.
	OffLimits []string
	// UncachedFrom, unless zero, is the size from which reading a file bypasses the
	// page cache.
	UncachedFrom int64
	// Screen, when set, is asked about each regular file below Path.
	Screen func(pathfilter.Entry) (Screening, error)
}

// Screening says what to send of a file. The zero value sends it as it is.
type Screening struct {
	LeaveOut bool
	// Substitute, unless nil, is sent in the place of the file's content.
	Substitute []byte
}

// Pack writes source to w. After a failure the stream lacks its end marker, so
// that Unpack cannot take it for whole.
func Pack(w io.Writer, source Source) (Report, error) {
	// The buffer gathers small files, and is small enough for the pieces of a large one to
	// pass it without being copied.
	buffered := bufio.NewWriterSize(w, bufferSize/4)
	p := packer{
		source: source,
		fence:  newFence(source.OffLimits),
		out:    tar.NewWriter(buffered),
		raw:    buffered,
		buffer: make([]byte, bufferSize),
	}
	if err := p.addRoot(source); err != nil {
		return p.report, err
	}
	if err := p.out.Close(); err != nil {
		return p.report, err
	}
	return p.report, buffered.Flush()
}

type packer struct {
	source Source
	fence  fence
	out    *tar.Writer
	// raw is what out writes to.
	raw                 io.Writer
	buffer, largeBuffer []byte
	report              Report
}

func (p *packer) addRoot(source Source) error {
	info, err := os.Stat(source.Path)
	if err != nil {
		return err
	}
	switch {
	case info.IsDir():
		if err := p.addFolder(rootName, info); err != nil {
			return err
		}
		walker := pathfilter.Walker{Filter: source.Filter, GitEnv: source.GitEnv}
		if walker.IgnoredByGit(source.Path) {
			p.report.Skip(rootName, skipIgnored)
		}
		return walker.Walk(source.Path, p.add)
	case info.Mode().IsRegular():
		file, err := os.OpenFile(source.Path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
		return p.addFile(rootName, file)
	default:
		return errdefs.New(api.CodeInvalidArgument, "%s is %s", source.Path, skipSpecial).
			WithHint("Copy a file or a folder.")
	}
}

func (p *packer) add(entry pathfilter.Entry) error {
	switch entry.Mode().Type() {
	case fs.ModeDir:
		if p.fence.has(entry.FileInfo) {
			p.report.Skip(entry.Path, skipFenced)
			return fs.SkipDir
		}
		return p.addFolder(entry.Path, entry)
	case fs.ModeSymlink:
		target, err := entry.Readlink()
		if err != nil {
			return p.skipOrFail(entry.Path, entry, err)
		}
		link := header(tar.TypeSymlink, entry.Path, entry)
		link.Linkname = target
		p.report.Links++
		return p.out.WriteHeader(link)
	case 0: // a regular file
		return p.addScreened(entry)
	default:
		p.report.Skip(entry.Path, skipSpecial)
		return nil
	}
}

func (p *packer) addScreened(entry pathfilter.Entry) error {
	if p.source.Screen != nil {
		screening, err := p.source.Screen(entry)
		if err != nil || screening.LeaveOut {
			return err
		}
		if screening.Substitute != nil {
			return p.addContent(entry.Path, entry, screening.Substitute)
		}
	}
	file, err := entry.Open()
	if err != nil {
		return p.skipOrFail(entry.Path, entry, err)
	}
	return p.addFile(entry.Path, file)
}

func (p *packer) addContent(name string, info fs.FileInfo, content []byte) error {
	file := header(tar.TypeReg, name, info)
	file.Size = int64(len(content))
	if err := p.out.WriteHeader(file); err != nil {
		return err
	}
	p.report.Files++
	p.report.Bytes += file.Size
	_, err := p.out.Write(content)
	return err
}

// skipOrFail deals with an entry that cannot be read.
func (p *packer) skipOrFail(name string, info fs.FileInfo, err error) error {
	switch {
	case name == rootName:
		return unreadable(p.source.Path, err)
	case errors.Is(err, fs.ErrNotExist):
		return nil // It was deleted since its folder was listed.
	case isGenerated(info):
		// Each folder of /proc and /sys has some that are only for writing.
		p.report.Skip(name, "it cannot be read: "+errors.Unwrap(err).Error())
		return nil
	default:
		return unreadable(name, err)
	}
}

func unreadable(path string, err error) error {
	return errdefs.New(errdefs.From(err).Code, "cannot read %s: %w", path, errors.Unwrap(err)).
		WithHint("Make it readable, or exclude it.")
}

func (p *packer) addFolder(name string, info fs.FileInfo) error {
	p.report.Folders++
	return p.out.WriteHeader(header(tar.TypeDir, name, info))
}

func header(kind byte, name string, info fs.FileInfo) *tar.Header {
	mode := int64(info.Mode().Perm())
	if info.Mode()&fs.ModeSticky != 0 {
		mode |= syscall.S_ISVTX
	}
	return &tar.Header{
		Typeflag: kind,
		Name:     name,
		Mode:     mode,
		ModTime:  info.ModTime(),
		Format:   tar.FormatPAX, // It keeps the fractions of a second, by which make orders files.
	}
}
