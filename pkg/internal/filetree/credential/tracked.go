package credential

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfold"
	"github.com/mirage/mirage/pkg/internal/hostfs"
)

// tracked reports whether Git tracks a file, which makes it part of the project.
//
// A guest that could write the index may have added a credential's name to it, to get the
// file next time. But it cannot have added content that it never saw. So in such a repository
// a file counts only if the index has its exact content, or if it was tracked before a guest
// got write access.
func (f *Finder) tracked(path string, content []byte) bool {
	repository, err := gitrepo.Find(filepath.Dir(path))
	if err != nil {
		return false
	}
	index, err := f.indexOf(repository)
	if err != nil {
		return false
	}
	relative, err := filepath.Rel(repository.WorkTree, path)
	if err != nil || !index.Tracks(relative) {
		return false
	}
	return index.Holds(relative, content) || f.ledger.vouchesFor(path, repository)
}

// IsInIndex reports whether the index of a file's repository has its path.
func (f *Finder) IsInIndex(path string) bool {
	repository, err := gitrepo.Find(filepath.Dir(path))
	if err != nil {
		return false
	}
	index, err := f.indexOf(repository)
	if err != nil {
		return false
	}
	relative, err := filepath.Rel(repository.WorkTree, path)
	return err == nil && index.Tracks(relative)
}

type cachedIndex struct {
	gitrepo.Index
	info fs.FileInfo
}

func (f *Finder) indexOf(repository gitrepo.Repository) (gitrepo.Index, error) {
	const maxCached = 64
	path := repository.IndexPath()
	info, err := os.Stat(path)
	if err != nil {
		return gitrepo.Index{}, err
	}
	cached, ok := f.indexes[path]
	if ok && os.SameFile(cached.info, info) && cached.info.ModTime().Equal(info.ModTime()) {
		return cached.Index, nil
	}
	index, err := repository.ReadIndex()
	if err != nil {
		return gitrepo.Index{}, err
	}
	if len(f.indexes) >= maxCached {
		clear(f.indexes)
	}
	f.indexes[path] = cachedIndex{Index: index, info: info}
	return index, nil
}

// Ledger is the folder in which Mirage notes the host folders that a guest
// has been able to write.
type Ledger string

const ledgerFormat = 1

type ledgerEntry struct {
	Format int    `json:"format"`
	Folder string `json:"folder"`
	// Tracked are the credential files that Git tracked there by then.
	Tracked []string `json:"tracked"`
}

func (l Ledger) entryPath(folder string) string {
	sum := sha256.Sum256([]byte(pathfold.Fold(folder)))
	return filepath.Join(string(l), fmt.Sprintf("%x.json", sum))
}

// NoteWritable records that a guest is about to get write access to a folder. tracked
// is added to what the folder's entry has already.
func (l Ledger) NoteWritable(folder string, tracked []string) error {
	entry, err := hostfs.ReadJSON[ledgerEntry](l.entryPath(folder), ledgerFormat)
	all := slices.Concat(entry.Tracked, tracked)
	slices.Sort(all)
	all = slices.Compact(all)
	if err == nil && len(all) == len(entry.Tracked) {
		return nil
	}
	if err := os.MkdirAll(string(l), 0o700); err != nil {
		return err
	}
	updated := ledgerEntry{Format: ledgerFormat, Folder: folder, Tracked: all}
	return hostfs.RewriteJSON(l.entryPath(folder), updated)
}

// vouchesFor reports whether the index can be believed about a path. A guest may have
// written the index itself, or the .git that leads to it, so the entries of every folder
// above either one are consulted.
func (l Ledger) vouchesFor(path string, repository gitrepo.Repository) bool {
	gitDir, err := filepath.EvalSymlinks(repository.GitDir)
	if err != nil {
		return false
	}
	untouched := true
	for _, dir := range []string{gitDir, filepath.Join(repository.WorkTree, ".git")} {
		for {
			entry, err := hostfs.ReadJSON[ledgerEntry](l.entryPath(dir), ledgerFormat)
			if slices.Contains(entry.Tracked, path) {
				return true
			}
			if !errors.Is(err, fs.ErrNotExist) {
				untouched = false
			}
			if dir == filepath.Dir(dir) {
				break
			}
			dir = filepath.Dir(dir)
		}
	}
	return untouched
}
