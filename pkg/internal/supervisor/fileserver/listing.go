package fileserver

import (
	"cmp"
	"errors"
	"iter"
	"math"
	"math/rand/v2"
	"path"
	"slices"
	"sort"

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
		if !isFolder(stat) {
			return remotefs.Reply{}, unix.ENOTDIR
		}
		page.Attr = s.track(at, stat, byHost)
	}
	err := at.children(string(request.Data), func(child place, stat *unix.Stat_t) error {
		switch {
		case s.hidden.matches(child.path) || s.credentials.hides(child.path, stat):
			// It is left out, and does not count for More either.
		case page.isFull():
			return errPageFull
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

// listNames is list for a guest that wants a few names of a folder that may be huge.
func (s *Server) listNames(at place, request remotefs.Request) (remotefs.Reply, error) {
	names, err := s.sorted.read(at, string(request.Data))
	if err != nil {
		return remotefs.Reply{}, err
	}
	page := s.newPage(request)
	for name := range names {
		child, stat, _ := s.look(path.Join(at.path, name))
		child.close()
		if stat == nil {
			continue // It is hidden, or has gone.
		}
		if page.isFull() {
			page.More = true
			break
		}
		page.add(name, remotefs.Attr{Mode: modeOf(stat) & unix.S_IFMT})
	}
	return page.Reply, nil
}

// sortedNames is the folder that ListNames has last gone on with. It saves reading a large
// folder again for each page.
type sortedNames struct {
	stamp stamp
	names []string
}

// read returns the names in a folder that come after the given one, in order.
func (c *sortedNames) read(at place, after string) (iter.Seq[string], error) {
	const maxCached = 1 << 18
	stat, err := at.stat()
	if err != nil {
		return nil, err
	}
	if stampOf(stat) != c.stamp {
		names, err := at.names()
		if err != nil {
			return nil, err
		}
		if after == "" || isFresh(stat) || len(names) > maxCached {
			return ascending(names, after), nil
		}
		slices.Sort(names)
		*c = sortedNames{stamp: stampOf(stat), names: names}
	}
	first := sort.Search(len(c.names), func(i int) bool { return c.names[i] > after })
	return slices.Values(c.names[first:]), nil
}

// ascending yields the names that come after the given one, in order. It sorts only as far as
// the caller reads, and it reuses the slice.
func ascending(names []string, after string) iter.Seq[string] {
	names = slices.DeleteFunc(names, func(name string) bool { return name <= after })
	return func(yield func(string) bool) { yieldSorted(names, yield) }
}

// yieldSorted is a quicksort that stops, and returns false, when yield does.
func yieldSorted(names []string, yield func(string) bool) bool {
	if len(names) == 0 {
		return true
	}
	last := len(names) - 1
	chosen := rand.IntN(len(names))
	names[chosen], names[last] = names[last], names[chosen]
	pivot := names[last]
	smaller := 0
	for i, name := range names[:last] {
		if name < pivot {
			names[i], names[smaller] = names[smaller], name
			smaller++
		}
	}
	return yieldSorted(names[:smaller], yield) && yield(pivot) && yieldSorted(names[smaller:last], yield)
}
