package archive

import (
	"archive/tar"
	"errors"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
)

// maxTarEntries bounds the memory that the names in a Tar take.
const maxTarEntries = 1_000_000

// Tar is an ordinary tar that has been read whole. Its entries may come in any order, come twice
// and lack their folders, so none can be sent before the last is known.
type Tar struct {
	entries map[string]tarEntry
	// spool holds the content of the files, one after another.
	spool   *os.File
	spooled int64
	report  Report
}

type tarEntry struct {
	header *tar.Header
	// offset is where a file's content is in the spool.
	offset int64
}

// ReadTar reads a tar, and keeps the content of its files in the empty file spool.
func ReadTar(r io.Reader, spool *os.File) (*Tar, error) {
	t := &Tar{entries: map[string]tarEntry{rootName: {header: newFolder(rootName)}}, spool: spool}
	in := tar.NewReader(noEOFReader{r})
	for {
		entry, err := in.Next()
		if errors.Is(err, io.EOF) {
			return t, t.checkFolders()
		}
		if err == nil {
			err = t.add(entry, in)
		}
		if errors.Is(err, tar.ErrHeader) || errdefs.Is(err, api.CodeCorrupt) {
			return nil, errdefs.New(api.CodeInvalidArgument, "the input is not a whole tar archive").
				WithHint("Make one with `tar -c`. To copy the input as one file, give /dev/stdin as the source.")
		}
		if err != nil {
			return nil, err
		}
	}
}

func (t *Tar) add(entry *tar.Header, content io.Reader) error {
	name, err := nameInTar(entry.Name)
	if err != nil {
		return err
	}
	added := tarEntry{header: &tar.Header{
		Typeflag: entry.Typeflag,
		Name:     name,
		Mode:     entry.Mode & keptModeBits,
		ModTime:  entry.ModTime,
		Format:   tar.FormatPAX,
	}}
	switch entry.Typeflag {
	case tar.TypeXGlobalHeader:
		return nil // It describes no file.
	case tar.TypeDir:
	case tar.TypeSymlink:
		added.header.Linkname = entry.Linkname
	case tar.TypeLink:
		// A stream has no hard links, so each name becomes a file of its own.
		original, found := t.entries[path.Clean(strings.TrimLeft(entry.Linkname, "/"))]
		if !found {
			return badTar("%.100q is a hard link to a file that it lacks", entry.Name)
		}
		*added.header = *original.header
		added.header.Name = name
		added.offset = original.offset
	case tar.TypeReg, tar.TypeCont, tar.TypeGNUSparse:
		if entry.Size > defaultMaxBytes-t.spooled {
			return tooLarge(defaultMaxBytes)
		}
		if _, err := io.CopyN(t.spool, content, entry.Size); err != nil {
			return err
		}
		added.header.Typeflag = tar.TypeReg
		added.header.Size = entry.Size
		added.offset = t.spooled
		t.spooled += entry.Size
	default:
		t.report.Skip(name, skipSpecial)
		return nil
	}
	t.entries[name] = added
	for dir := path.Dir(name); t.entries[dir].header == nil; dir = path.Dir(dir) {
		t.entries[dir] = tarEntry{header: newFolder(dir)}
	}
	if len(t.entries) > maxTarEntries {
		return errdefs.New(api.CodeLimitExceeded, "the tar has more than %d entries", maxTarEntries).
			WithHint("Copy it in parts.")
	}
	return nil
}

// nameInTar cleans a name. As tar does, it drops a first slash and refuses "..".
func nameInTar(name string) (string, error) {
	if len(name) > maxPathLength || slices.Contains(strings.Split(name, "/"), "..") {
		return "", badTar("%.100q is not a path below the target", name)
	}
	return path.Clean(strings.TrimLeft(name, "/")), nil
}

// checkFolders refuses a tar that would write through one of its own links.
func (t *Tar) checkFolders() error {
	for name := range t.entries {
		if dir := path.Dir(name); t.entries[dir].header.Typeflag != tar.TypeDir {
			return badTar("%.100q lies in %.100q, which is not a folder", name, dir)
		}
	}
	return nil
}

func badTar(format string, args ...any) error {
	return errdefs.New(api.CodeInvalidArgument, "the tar was refused: "+format, args...).
		WithHint("Nothing was copied. Make the tar again without that entry.")
}

// Pack writes a stream of a folder that holds the tar's entries.
func (t *Tar) Pack(w io.Writer) (Report, error) {
	below := slices.DeleteFunc(slices.Collect(maps.Keys(t.entries)), func(name string) bool { return name == rootName })
	slices.SortFunc(below, pathfilter.Compare)
	out := tar.NewWriter(w)
	for _, name := range slices.Insert(below, 0, rootName) {
		entry := t.entries[name]
		t.report.count(entry.header)
		if err := out.WriteHeader(entry.header); err != nil {
			return t.report, err
		}
		if _, err := io.Copy(out, io.NewSectionReader(t.spool, entry.offset, entry.header.Size)); err != nil {
			return t.report, err
		}
	}
	return t.report, out.Close()
}
