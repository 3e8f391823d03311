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

// maxListSize is the size of the largest file that is edited as a list of certificates.
const maxListSize = 32 << 20

// RemoveAuthorityEverywhere searches every file under root.
func (c *Cleaner) RemoveAuthorityEverywhere(root *os.Root) error {
	return c.treeAt(root).removeAuthority()
}

// removeAuthorityIn searches some folders. List a folder before those that link into
// it, because a link is deleted only after its target has been.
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
		case 0: // A regular file.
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
		return slices.ContainsFunc(t.deleted, func(deleted string) bool {
			return strings.HasSuffix(deleted, target)
		})
	}
	// Each deletion starts the search over, because one link may point to another.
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
	if err != nil {
		return err
	}
	if info.Size() < minCertificateSize {
		return nil
	}
	found, err := findInFile(file, info.Size())
	if err != nil {
		return err
	}
	if len(found.PEM) == 0 && len(found.DER) == 0 {
		return nil
	}
	content := make([]byte, min(info.Size(), maxListSize))
	if _, err := file.ReadAt(content, 0); err != nil {
		return err
	}
	if diskmap.SwapHeader(content) != nil {
		return nil // The content of a swap file is left out of the image anyway.
	}
	isText := bytes.IndexByte(content, 0) < 0
	tooLarge := info.Size() > maxListSize
	if len(found.DER) == 0 && (!isText || tooLarge) {
		return t.change(Authority, name, func() error { return t.overwriteWithSpaces(name, found.PEM) })
	}
	if tooLarge {
		return t.refuseFormat(name)
	}
	return t.removeFromList(name, content, found)
}

// removeFromList rewrites a list of certificates without the authority, or deletes the
// file if it has no other.
func (t tree) removeFromList(name string, content []byte, found AuthorityMatches) error {
	edited, known := withoutAuthority(content, found)
	if !known {
		return t.refuseFormat(name)
	}
	if len(bytes.TrimSpace(edited)) == 0 {
		return t.deleteAuthority(name)
	}
	return t.change(Authority, name, func() error { return t.rewrite(name, edited) })
}

// refuseFormat fails through change, which adds the file's path and a hint.
func (t tree) refuseFormat(name string) error {
	return t.change(Authority, name, func() error {
		return errors.New("it holds Mirage's certificate authority, in a format that Mirage cannot edit")
	})
}

// findInFile skips the holes of a large file.
func findInFile(file *os.File, size int64) (AuthorityMatches, error) {
	if size <= maxSmallFileSize {
		return FindAuthority(file, byterange.Set{{End: size}})
	}
	var data []byterange.Range
	for extent, err := range hostfs.Extents(file) {
		if err != nil {
			return AuthorityMatches{}, err
		}
		data = append(data, byterange.At(extent.Offset, extent.Length))
	}
	return FindAuthority(file, byterange.Union(data))
}

// overwriteWithSpaces is for a file, such as a tar, whose offsets must not move.
func (t tree) overwriteWithSpaces(name string, ranges byterange.Set) error {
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
