package fileserver

import (
	"cmp"
	"errors"
	"io/fs"
	"math"
	"path"
	"slices"
	"sort"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

var errPageFull = errors.New("the page is full")

// page is a reply to List or ListNames that is being put together.
type page struct {
	remotefs.Reply
	// room is how many more entries were asked for.
	room int
}

func (s *Server) newPage(request remotefs.Request) *page {
	return &page{
		Reply: remotefs.Reply{Tag: request.Tag, Data: s.replyBuffer(0)},
		room:  int(cmp.Or(request.Size, math.MaxInt32)),
	}
}

func (p *page) isFull() bool { return p.room == 0 || p.IsFull() }

func (p *page) add(name string, attr remotefs.Attr) {
	p.AddEntry(remotefs.Entry{Name: name, Attr: attr})
	p.room--
}

// list returns one page of a folder's visible entries, from the name after the given one.
func (s *Server) list(at place, request remotefs.Request) (remotefs.Reply, error) {
	page := s.newPage(request)
	tracks := request.Tag != 0
	if tracks {
		stat, err := at.stat()
		if err != nil {
			return remotefs.Reply{}, err
		}
		page.Attr = s.track(at, stat, byHost)
	}
	err := at.children(string(request.Data), func(child place, stat *unix.Stat_t) error {
		switch {
		case page.isFull():
			return errPageFull
		case s.hidden.matches(child.path) || s.credentials.hides(child.path, stat):
			// It is left out.
		case tracks:
			page.add(child.name, s.track(child, stat, byHost))
		default:
			page.add(child.name, s.attrOf(stat))
		}
		return nil
	})
	if errors.Is(err, errPageFull) {
		page.More = true
		return page.Reply, nil
	}
	if err == nil && tracks {
		page.Flags = s.noteListed(at.path)
	}
	return page.Reply, err
}

// sortedNames is the folder that ListNames read last. It saves reading a large folder again
// for each page.
type sortedNames struct {
	stamp   stamp
	entries []fs.DirEntry
}

// listNames is list for a guest that wants a few names of a folder that may be huge.
func (s *Server) listNames(at place, request remotefs.Request) (remotefs.Reply, error) {
	entries, err := s.sorted.read(at)
	if err != nil {
		return remotefs.Reply{}, err
	}
	after := string(request.Data)
	first := sort.Search(len(entries), func(i int) bool { return entries[i].Name() > after })
	page := s.newPage(request)
	for _, entry := range entries[first:] {
		if page.isFull() {
			page.More = true
			break
		}
		child, err := s.locate(path.Join(at.path, entry.Name()))
		if err != nil {
			continue // It is hidden, or has gone.
		}
		stat, err := child.stat()
		child.close()
		if err == nil {
			page.add(entry.Name(), remotefs.Attr{Mode: modeOf(stat) & unix.S_IFMT})
		}
	}
	return page.Reply, nil
}

func (c *sortedNames) read(at place) ([]fs.DirEntry, error) {
	const maxCached = 1 << 18
	stat, err := at.stat()
	if err != nil {
		return nil, err
	}
	if stampOf(stat) == c.stamp {
		return c.entries, nil
	}
	folder, err := at.openFolder()
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	entries, err := folder.ReadDir(-1)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	if !isFresh(stat) && len(entries) <= maxCached {
		*c = sortedNames{stamp: stampOf(stat), entries: entries}
	}
	return entries, nil
}
