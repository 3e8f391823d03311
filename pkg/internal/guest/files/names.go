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
	minKeptNames   = 500
	maxKeptFolders = 8
	keepNamesFor   = time.Minute
)

type keptFolder struct {
	info  fs.FileInfo
	names []string
}

var kept struct {
	sync.Mutex
	folders []*keptFolder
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
		if names := recallNames(info); names != nil {
			return names, nil
		}
	}
	names, err := pathfilter.SortedNames(dir)
	if err == nil && len(names) >= minKeptNames {
		keepNames(&keptFolder{info, names})
	}
	return names, err
}

func recallNames(info fs.FileInfo) []string {
	kept.Lock()
	defer kept.Unlock()
	for _, folder := range kept.folders {
		if os.SameFile(folder.info, info) && folder.info.ModTime().Equal(info.ModTime()) {
			return folder.names
		}
	}
	return nil
}

func keepNames(folder *keptFolder) {
	kept.Lock()
	defer kept.Unlock()
	others := slices.DeleteFunc(kept.folders, func(other *keptFolder) bool { return os.SameFile(other.info, folder.info) })
	kept.folders = keepLast(append(others, folder), maxKeptFolders)
	if kept.expiry == nil {
		kept.expiry = time.AfterFunc(keepNamesFor, forgetNames)
	}
	kept.expiry.Reset(keepNamesFor)
}

func forgetNames() {
	kept.Lock()
	defer kept.Unlock()
	kept.folders = nil
}
