// Package gitstore reads the objects of a Git repository, and writes packs. It holds no
// more than it must in memory, so its cost follows the work and not the repository.
package gitstore

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/internal/filetree/gitobject"
	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo"
)

const (
	// maxInMemory is the size above which Git makes no deltas.
	maxInMemory = 512 << 20
	// maxFolders bounds a web of alternates.
	maxFolders = 100
)

// ErrMissing says that the store has no such object.
var ErrMissing = errors.New("it is missing")

// Store is a folder of objects with its alternates. It is not safe for concurrent use.
type Store struct {
	format  gitobject.Format
	check   func(path string) error
	folders []string
	packs   []*pack
	// looseFolders has, for each first byte of an id, the folders that exist for it.
	looseFolders [256][]string
	inflater     inflater
	bases        baseCache
}

// Open reads which objects a folder has. check is asked about each folder and pack before it
// is read, since links and alternates can lead anywhere. It may be nil.
func Open(dir string, format gitobject.Format, check func(path string) error) (*Store, error) {
	if check == nil {
		check = func(string) error { return nil }
	}
	store := &Store{format: format, check: check}
	if err := store.addFolder(dir); err != nil {
		store.Close()
		return nil, err
	}
	// Most lookups then end at the first pack.
	slices.SortStableFunc(store.packs, func(a, b *pack) int { return cmp.Compare(b.count, a.count) })
	return store, nil
}

// Close releases the packs.
func (s *Store) Close() {
	for _, pack := range s.packs {
		pack.close()
	}
	s.packs = nil
}

// Format returns the hash function of the objects.
func (s *Store) Format() gitobject.Format { return s.format }

func (s *Store) addFolder(dir string) error {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return err
	}
	if slices.Contains(s.folders, dir) {
		return nil
	}
	if len(s.folders) == maxFolders {
		return fmt.Errorf("it borrows objects from more than %d folders", maxFolders)
	}
	if err := s.check(dir); err != nil {
		return err
	}
	s.folders = append(s.folders, dir)
	if err := s.addLooseFolders(dir); err != nil {
		return err
	}
	if err := s.addPacks(filepath.Join(dir, "pack")); err != nil {
		return err
	}
	return s.addAlternates(dir)
}

func (s *Store) addPacks(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, entry := range entries {
		name, isIndex := strings.CutSuffix(entry.Name(), ".idx")
		if !isIndex {
			continue
		}
		pack, err := openPack(filepath.Join(dir, name), s.format, s.check)
		if errors.Is(err, fs.ErrNotExist) {
			continue // Git is writing or deleting it
		}
		if err != nil {
			return err
		}
		s.packs = append(s.packs, pack)
	}
	return nil
}

func (s *Store) addAlternates(dir string) error {
	list, err := gitrepo.ReadFile(filepath.Join(dir, "info", "alternates"), gitrepo.MaxConfigSize)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for line := range strings.SplitSeq(string(list), "\n") {
		if line == "" || line[0] == '#' {
			continue
		}
		if !filepath.IsAbs(line) {
			line = filepath.Join(dir, line)
		}
		// Git passes over an alternate that has gone.
		if err := s.addFolder(line); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// findPacked returns the number of the first pack that has an object, and its position there.
func (s *Store) findPacked(id gitobject.ID) (number, position int, ok bool) {
	if id.Format() != s.format {
		return 0, 0, false
	}
	for number, pack := range s.packs {
		if position, ok := pack.find(id); ok {
			return number, position, true
		}
	}
	return 0, 0, false
}

// Has reports whether the store has an object.
func (s *Store) Has(id gitobject.ID) bool {
	if _, _, ok := s.findPacked(id); ok {
		return true
	}
	_, _, ok := s.findLoose(id)
	return ok
}

// Consumer takes an object. It must not use the store, and need not read to the end.
type Consumer func(kind gitobject.Type, size int64, content io.Reader) error

// Stream hands an object to consume. A large one is never held in memory.
func (s *Store) Stream(id gitobject.ID, consume Consumer) error {
	number, position, isPacked := s.findPacked(id)
	if !isPacked {
		return s.streamLoose(id, consume)
	}
	pack := s.packs[number]
	entry, err := s.seek(pack, pack.offset(position))
	if err != nil {
		return err
	}
	if !entry.isDelta() {
		content, err := s.inflater.inflate()
		if err != nil {
			return err
		}
		return consume(entry.kind, entry.size, content)
	}
	whole, err := s.resolve(pack, pack.offset(position))
	if err != nil {
		return err
	}
	return consume(whole.kind, int64(len(whole.content)), bytes.NewReader(whole.content))
}

// Type returns the type of an object.
func (s *Store) Type(id gitobject.ID) (found gitobject.Type, err error) {
	err = s.Stream(id, func(kind gitobject.Type, _ int64, _ io.Reader) error {
		found = kind
		return nil
	})
	return found, err
}

// Read returns the content of an object that must have a type.
func (s *Store) Read(id gitobject.ID, want gitobject.Type) (content []byte, err error) {
	err = s.Stream(id, func(kind gitobject.Type, size int64, r io.Reader) (err error) {
		if kind != want {
			return fmt.Errorf("it is a %s", kind)
		}
		content, err = readWhole(r, size)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("cannot read the %s %s: %w", want, id, err)
	}
	return content, nil
}

// Commit reads and parses a commit.
func (s *Store) Commit(id gitobject.ID) (gitobject.Commit, error) {
	content, err := s.Read(id, gitobject.TypeCommit)
	if err != nil {
		return gitobject.Commit{}, err
	}
	return gitobject.ParseCommit(s.format, content)
}

// Tree reads and parses a tree.
func (s *Store) Tree(id gitobject.ID) ([]gitobject.TreeEntry, error) {
	content, err := s.Read(id, gitobject.TypeTree)
	if err != nil {
		return nil, err
	}
	return gitobject.ParseTree(s.format, content)
}

func readWhole(r io.Reader, size int64) ([]byte, error) {
	if size > maxInMemory {
		return nil, gitrepo.ErrTooLarge
	}
	// A damaged header can claim any size, so room is made only as the content comes.
	const firstPart = 64 << 10
	content := make([]byte, min(size, firstPart))
	_, err := io.ReadFull(r, content)
	for err == nil && int64(len(content)) < size {
		have := len(content)
		larger := make([]byte, min(size, 8*int64(have)))
		copy(larger, content)
		content = larger
		_, err = io.ReadFull(r, content[have:])
	}
	return content, err
}

// openRegular opens a file of any size, and never waits for a pipe.
func openRegular(path string) (*os.File, int64, error) { return gitrepo.OpenFile(path, math.MaxInt64) }
