package rootfs

import (
	"archive/tar"
	"io"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// whiteoutPrefix begins the name of an entry that deletes a file of the layers below.
const whiteoutPrefix = ".wh."

// PackChanges writes the layer that turns the file system at baseDir into that at dir. Without
// a change, the tar is empty.
func PackChanges(w io.Writer, baseDir, dir string) error {
	c := newComparison(baseDir, dir)
	if err := c.compare("."); err != nil {
		return err
	}
	layer := layerWriter{packer: newPacker(w), dir: dir}
	for _, found := range c.changes {
		if found.kind == sameLink && !c.changedInodes[found.inode] {
			continue
		}
		if err := layer.write(found); err != nil {
			return err
		}
	}
	return layer.tar.Close()
}

// IsUnchanged reports whether the file system at baseDir has a file, or a folder with all that
// is in it, just as that at dir has it. The name must not lead through a link in dir.
func IsUnchanged(baseDir, dir, name string) bool {
	name = path.Join(".", name)
	c := newComparison(baseDir, dir)
	// A link on the way could lead to another file, or out of the base.
	for _, folder := range foldersAbove(name) {
		if stat, err := lookUp(baseDir, folder); err != nil || !isFolder(stat) {
			return false
		}
	}
	isChange := func(found change) bool { return found.kind != sameLink }
	return c.compare(name) == nil && !slices.ContainsFunc(c.changes, isChange)
}

// foldersAbove returns the folders that lead to a name, beginning with the root.
func foldersAbove(name string) []string {
	var folders []string
	for name != "." {
		name = path.Dir(name)
		folders = append(folders, name)
	}
	slices.Reverse(folders)
	return folders
}

// layerWriter writes changes, each folder's together, behind the folders above them. Whoever
// unpacks the layer would otherwise make those folders anew, with other owners and times.
type layerWriter struct {
	*packer
	dir string
	// open are the names that have been written, from the root down to the last entry.
	open []string
}

func (l *layerWriter) write(found change) error {
	names := foldersAbove(found.name)
	if found.kind != deleted {
		names = append(names, found.name)
	}
	for depth, name := range names {
		if depth < len(l.open) && l.open[depth] == name {
			continue
		}
		if strings.HasPrefix(path.Base(name), whiteoutPrefix) {
			return errdefs.New(api.CodeUnsupported,
				"no layer can hold %.300q, since such a name deletes another file", "/"+name).
				WithHint("Rename it, or push the disk itself, with --disk (disk).")
		}
		if err := l.add(l.dir+"/"+name, name); err != nil {
			return err
		}
		l.open = append(l.open[:depth], name)
	}
	if found.kind != deleted {
		return nil
	}
	folder, file := path.Split(found.name)
	return l.tar.WriteHeader(&tar.Header{
		Typeflag: tar.TypeReg,
		Name:     folder + whiteoutPrefix + file,
		ModTime:  time.Unix(0, 0),
	})
}
