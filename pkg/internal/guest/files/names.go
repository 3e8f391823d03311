package files

import (
	"io/fs"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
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
	names []string
}

var nameCache struct {
	sync.Mutex
	folders []*cachedFolder
	expiry  *time.Timer
}

// names returns the sorted names in a folder. The first page always reads them,
// and a later one does so if the folder has changed.
func (s selection) names(dir *os.File) ([]string, error) {
	info, err := dir.Stat()
	if err != nil {
		return nil, err
	}
	if s.from != "" {
		if names := cachedNames(info); names != nil {
			return names, nil
		}
	}
	names, err := pathfilter.SortedNames(dir)
	if err == nil && len(names) >= minCachedNames {
		cacheNames(&cachedFolder{info: info, names: names})
	}
	return names, err
}

func cachedNames(info fs.FileInfo) []string {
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
