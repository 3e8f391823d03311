package files

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
)

// Name is an entry's name and type.
type Name = pathfilter.Name

// How many names User.ReadNames is asked for. Most listings end within the first few.
const (
	firstNames = 256
	laterNames = 2048
)

// The names of a large folder are kept from one page to the next, or each page
// would read and sort them all. Nothing stays open, so a caller that asks for no
// further page keeps no file system busy.
const (
	minCachedNames    = 500
	maxCachedFolders  = 8
	nameCacheLifetime = time.Minute
)

type cachedFolder struct {
	info  fs.FileInfo
	names []Name
}

var nameCache struct {
	sync.Mutex
	folders []*cachedFolder
	expiry  *time.Timer
}

// names is pathfilter.Walker.Names.
func (s selection) names(dir *os.File, base, after string) (names []Name, more bool, err error) {
	if s.readNames != nil {
		limit := laterNames
		if after == "" {
			limit = firstNames
		}
		names, more, ok := s.readNames(filepath.Join(s.realTop, base), after, limit)
		if ok && (len(names) > 0 || !more) {
			return names, more, nil
		}
	}
	names, err = s.allNames(dir)
	at, found := slices.BinarySearchFunc(names, Name{Name: after}, compareNames)
	if found {
		at++
	}
	return names[at:], false, err
}

func compareNames(a, b Name) int { return strings.Compare(a.Name, b.Name) }

// allNames returns the sorted names in a folder. The first page always reads them,
// and a later one does so if the folder has changed.
func (s selection) allNames(dir *os.File) ([]Name, error) {
	info, err := dir.Stat()
	if err != nil {
		return nil, err
	}
	if s.from != "" {
		if names := cachedNames(info); names != nil {
			return names, nil
		}
	}
	names, err := readSorted(dir)
	if err == nil && len(names) >= minCachedNames {
		cacheNames(&cachedFolder{info: info, names: names})
	}
	return names, err
}

func readSorted(dir *os.File) ([]Name, error) {
	// ReadDir makes an lstat for each entry of a file from an os.Root, but not of its duplicate.
	fd, err := unix.FcntlInt(dir.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	duplicate := os.NewFile(uintptr(fd), dir.Name())
	defer duplicate.Close()
	entries, err := duplicate.ReadDir(-1)
	names := make([]Name, len(entries))
	for i, entry := range entries {
		names[i] = Name{Name: entry.Name(), Type: entry.Type()}
	}
	slices.SortFunc(names, compareNames)
	return names, err
}

func cachedNames(info fs.FileInfo) []Name {
	nameCache.Lock()
	defer nameCache.Unlock()
	for _, folder := range nameCache.folders {
		if os.SameFile(folder.info, info) && folder.info.ModTime().Equal(info.ModTime()) {
			return folder.names
		}
	}
	return nil
}

func cacheNames(folder *cachedFolder) {
	nameCache.Lock()
	defer nameCache.Unlock()
	others := slices.DeleteFunc(nameCache.folders, func(other *cachedFolder) bool {
		return os.SameFile(other.info, folder.info)
	})
	nameCache.folders = keepLast(append(others, folder), maxCachedFolders)
	if nameCache.expiry == nil {
		nameCache.expiry = time.AfterFunc(nameCacheLifetime, clearNameCache)
	}
	nameCache.expiry.Reset(nameCacheLifetime)
}

func clearNameCache() {
	nameCache.Lock()
	defer nameCache.Unlock()
	nameCache.folders = nil
}
