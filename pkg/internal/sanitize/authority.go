package sanitize

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/mirage/mirage/pkg/internal/byterange"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/sanitize/diskmap"
)

// maxList is the size of the largest file that is edited as a list of certificates.
const maxList = 32 << 20

// RemoveAuthorityEverywhere searches every file under root.
func (c *Cleaner) RemoveAuthorityEverywhere(root *os.Root) error {
	return tree{c, root, "/"}.removeAuthority()
}

// removeAuthorityIn searches some folders. They come in the order in which links lead
// from the later to the earlier.
func (t tree) removeAuthorityIn(dirs ...string) error {
	for _, dir := range dirs {
		if err := t.enter(dir, tree.removeAuthority); err != nil {
			return err
		}
	}
	return nil
}

func (t tree) removeAuthority() error {
	entries, err := t.readDir(".")
	if err != nil {
		return ignoreEncrypted(err)
	}
	var links []string
	for _, entry := range entries {
		switch entry.Type() {
		case fs.ModeDir:
			err = t.enter(entry.Name(), tree.removeAuthority)
		case fs.ModeSymlink:
			links = append(links, entry.Name())
		case 0:
			err = t.removeAuthorityFrom(entry.Name())
		}
		if err := ignoreEncrypted(err); err != nil {
			return err
		}
	}
	return t.removeLinks(links)
}

// ignoreEncrypted passes over a file of fscrypt, which nobody can read without its key.
func ignoreEncrypted(err error) error {
	const linuxENOKEY = syscall.Errno(126)
	if errors.Is(err, linuxENOKEY) {
		return nil
	}
	return err
}

// removeLinks deletes the links, such as mirage.pem and its hash, by which
// update-ca-certificates pointed to a file that has gone.
func (t tree) removeLinks(links []string) error {
	leadsToRemoved := func(link string) bool {
		target, err := t.root.Readlink(link)
		if err != nil {
			return false
		}
		if !path.IsAbs(target) {
			target = path.Join(t.name, target)
		}
		// An absolute link starts from its system's root, which may be a subvolume.
		return slices.ContainsFunc(t.deleted, func(gone string) bool { return strings.HasSuffix(gone, target) })
	}
	for len(t.deleted) > 0 {
		i := slices.IndexFunc(links, leadsToRemoved)
		if i < 0 {
			break
		}
		if err := t.deleteAuthority(links[i]); err != nil {
			return err
		}
		links = slices.Delete(links, i, i+1)
	}
	return nil
}

func (t tree) deleteAuthority(name string) error {
	t.deleted = append(t.deleted, path.Join(t.name, name))
	return t.change(Authority, name, func() error { return t.shred(name) })
}

func (t tree) removeAuthorityFrom(name string) error {
	file, err := t.root.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || info.Size() < minCertificate {
		return err
	}
	found, err := findInFile(file, info.Size())
	if err != nil || len(found.PEM)+len(found.DER) == 0 {
		return err
	}
	content := make([]byte, min(info.Size(), maxList))
	if _, err := file.ReadAt(content, 0); err != nil {
		return err
	}
	isText := bytes.IndexByte(content, 0) < 0
	switch {
	case diskmap.SwapHeader(content) != nil:
		return nil // Its content is left out anyway.
	case len(found.DER) == 0 && (!isText || info.Size() > maxList):
		return t.change(Authority, name, func() error { return t.blank(name, found.PEM) })
	}
	var edited []byte
	var known bool
	if info.Size() <= maxList {
		edited, known = withoutAuthority(content, found)
	}
	if known && len(bytes.TrimSpace(edited)) == 0 {
		return t.deleteAuthority(name)
	}
	return t.change(Authority, name, func() error {
		if !known {
			return errors.New("it holds Mirage's certificate authority, in a format that Mirage cannot edit")
		}
		return t.rewrite(name, edited)
	})
}

// findInFile skips the holes of a large file.
func findInFile(file *os.File, size int64) (Sightings, error) {
	if size <= maxSmallFile {
		return FindAuthority(file, byterange.Set{{End: size}})
	}
	var data []byterange.Range
	for extent, err := range hostfs.Extents(file) {
		if err != nil {
			return Sightings{}, err
		}
		data = append(data, byterange.At(extent.Offset, extent.Length))
	}
	return FindAuthority(file, byterange.Union(data))
}

// blank overwrites ranges with spaces, in a file such as a tar whose offsets must not move.
func (t tree) blank(name string, ranges byterange.Set) error {
	file, err := t.root.OpenFile(name, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	for _, r := range ranges {
		if _, err := file.WriteAt(bytes.Repeat([]byte(" "), int(r.Len())), r.Start); err != nil {
			return err
		}
	}
	return file.Sync()
}
