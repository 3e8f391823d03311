package files

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"unicode/utf8"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// Search returns a page of the lines that match. In a folder it leaves out .git,
// and reports the binary files, links and unreadable files that it passes over.
func (u User) Search(ctx context.Context, request wire.Search) (wire.Found, error) {
	pattern, err := regexp.Compile(request.Pattern)
	if err != nil {
		return wire.Found{}, errdefs.New(api.CodeInvalidArgument, "%w", err).
			WithHint("Patterns have RE2 syntax, without look-around or back-references. " +
				"For plain text use --literal (literal).")
	}
	s := searcher{
		user:       u,
		request:    request,
		pattern:    pattern,
		lineBuffer: make([]byte, pieceSize),
	}
	s.found.ReportsSkips = true
	path := u.clean(request.Path)
	if info, statErr := os.Stat(path); statErr == nil && info.IsDir() {
		err = s.searchFolder(ctx, path)
	} else {
		err = s.searchNamedFile(ctx, path)
	}
	if err != nil {
		return wire.Found{}, explain(err)
	}
	return s.found, ctx.Err()
}

type searcher struct {
	user    User
	request wire.Search
	pattern *regexp.Regexp
	found   wire.Found

	// The buffers serve one file after another.
	headBuffer bytes.Buffer
	lineBuffer []byte
}

// searchNamedFile searches a file whatever it holds, since it was asked for.
func (s *searcher) searchNamedFile(ctx context.Context, path string) error {
	file, info, err := openRegular(path)
	if err != nil {
		return err
	}
	defer file.Close()
	s.found.Folder = filepath.Dir(path)
	name := filepath.Base(path)
	err = s.searchLines(name, newSource(ctx, file, info, &s.headBuffer), stampOf(info))
	if err != nil && len(s.found.Matches) > 0 {
		s.skipUnreadable(name, err)
		return nil
	}
	return err
}

func (s *searcher) searchFolder(ctx context.Context, path string) error {
	walk, err := s.user.newSelection(path, s.request.Path, s.request.Glob, s.request.Filter)
	if err != nil {
		return err
	}
	walk.filter.Exclude = slices.Concat([]string{".git/"}, walk.filter.Exclude)
	walk.from = s.request.AfterPath
	walk.skip = s.skip
	s.found.Folder = path
	s.found.NoneSelected = s.request.AfterPath == ""
	_, err = walk.each(ctx, func(entry pathfilter.Entry) bool {
		if !entry.IsDir() {
			s.found.NoneSelected = false
			s.searchEntry(ctx, entry)
		}
		return !s.found.More
	})
	return err
}

func (s *searcher) searchEntry(ctx context.Context, entry pathfilter.Entry) {
	if entry.Mode().Type() == fs.ModeSymlink {
		s.skip(entry.Path, "a link")
		return
	}
	if !entry.Mode().IsRegular() {
		s.skip(entry.Path, "a device, pipe or socket")
		return
	}
	file, err := entry.Open()
	if err != nil {
		s.skipUnreadable(entry.Path, err)
		return
	}
	defer file.Close()
	source := newSource(ctx, file, entry, &s.headBuffer)
	if !source.encoding.IsUTF16() && bytes.IndexByte(source.head, 0) >= 0 {
		s.skip(entry.Path, "binary")
		return
	}
	if err := s.searchLines(entry.Path, source, stampOf(entry)); err != nil {
		s.skipUnreadable(entry.Path, err)
	}
}

// stampOf returns a number that changes when a file does. It is 0 for a file that
// may be the kernel's, whose content changes under the same size and time.
func stampOf(info fs.FileInfo) int64 {
	if info.Size() <= maxPageSize {
		return 0
	}
	return info.ModTime().UnixNano() ^ info.Size()<<20
}

// pendingMatch is a match that still waits for the lines after it.
type pendingMatch struct {
	wire.Match
	// resume is where a later page has to begin in order to show it.
	resume wire.LineStart
}

// startOf returns the line at which to start reading a file, and the number of the last line
// that earlier pages have covered.
func (s *searcher) startOf(path string, stamp int64) (first wire.LineStart, covered int) {
	if path != s.request.AfterPath {
		return wire.LineStart{Line: 1}, 0
	}
	if stamp != 0 && s.request.Resume.Stamp == stamp {
		return s.request.Resume, s.request.AfterLine
	}
	return wire.LineStart{Line: 1}, s.request.AfterLine
}

// searchLines adds the matches of one file to the page, with their context.
func (s *searcher) searchLines(path string, source source, stamp int64) error {
	first, covered := s.startOf(path, stamp)
	lines := newLineReader(source, first.Offset, s.lineBuffer)
	var before []string // the context before the present line
	var starts []int64  // of the lines in before, and of the present one
	var pending []pendingMatch
	// A pattern's characters beyond ASCII cannot match text in an unknown encoding.
	watchEncoding := !isASCII(s.request.Pattern)
	for number := first.Line; !s.found.More && lines.next(); number++ {
		starts = append(keepLast(starts, s.request.Context), lines.start)
		var asContext string
		if s.request.Context > 0 {
			asContext = lines.excerpt(0)
		}
		for i := range pending {
			pending[i].After = append(pending[i].After, asContext)
		}
		if number > covered {
			at := lines.find(s.pattern)
			if at >= 0 {
				match := wire.Match{
					Path:   path,
					Line:   number,
					Text:   lines.excerpt(at),
					Before: slices.Clone(before),
				}
				resume := wire.LineStart{Line: number - len(before), Offset: starts[0], Stamp: stamp}
				pending = append(pending, pendingMatch{Match: match, resume: resume})
			} else if watchEncoding && !lines.long && !utf8.Valid(lines.text) {
				s.skip(path, "lines that are not UTF-8")
				watchEncoding = false
			}
		}
		if len(pending) > 0 && len(pending[0].After) >= s.request.Context {
			s.add(pending[0])
			pending = pending[1:]
		}
		before = keepLast(append(before, asContext), s.request.Context)
	}
	for _, match := range pending {
		s.add(match)
	}
	if s.found.More {
		return nil
	}
	return lines.err()
}

// keepLast returns the last n items, in the same array.
func keepLast[T any](items []T, n int) []T {
	return slices.Delete(items, 0, max(len(items)-n, 0))
}

// add puts a match on the page. The first that does not fit begins the next page.
func (s *searcher) add(match pendingMatch) {
	if s.found.More {
		return
	}
	if s.request.Page.Take(match.Match) {
		s.found.Matches = append(s.found.Matches, match.Match)
		return
	}
	s.found.More = true
	s.found.AfterPath = match.Path
	s.found.AfterLine = match.Line - 1
	s.found.Resume = match.resume
}

func (s *searcher) skipUnreadable(path string, err error) { s.skip(path, unreadable(err)) }

// unreadable returns the reason for a failed read, without the path that err names.
func unreadable(err error) string {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return "unreadable: " + errno.Error()
	}
	return "unreadable"
}

func (s *searcher) skip(path, reason string) { s.found.Skips.Add(path, reason) }
