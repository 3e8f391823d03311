package files

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/guest/wire"
	"github.com/mirage/mirage/pkg/internal/tree"
)

// searchedLength is how much of a line is searched.
const searchedLength = 1 << 20

// Search returns a page of the lines that match. It passes over binary files,
// links, and .git folders.
func (u User) Search(ctx context.Context, request wire.Search) (wire.Found, error) {
	pattern, err := regexp.Compile(request.Pattern)
	if err != nil {
		return wire.Found{}, errdefs.New(errdefs.InvalidArgument, "%w", err).
			WithHint("Patterns have RE2 syntax, without look-around or back-references. For plain text use --literal (literal).")
	}
	path := u.clean(request.Path)
	s := searcher{request: request, pattern: pattern, reader: bufio.NewReaderSize(nil, searchedLength), found: wire.Found{Folder: path}}
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		file, _, err := openRegular(path)
		if err != nil {
			return wire.Found{}, explain(err)
		}
		defer file.Close()
		s.found.Folder = filepath.Dir(path)
		s.search(ctx, filepath.Base(path), file)
		return s.found, ctx.Err()
	}
	request.Filter.Exclude = slices.Concat([]string{".git/"}, request.Filter.Exclude)
	walk := selection{top: path, glob: request.Glob, filter: request.Filter, from: request.AfterPath}
	_, err = walk.each(ctx, func(entry tree.Entry) bool {
		if !entry.Mode().IsRegular() {
			return true
		}
		if file, err := entry.Open(); err == nil {
			defer file.Close()
			s.search(ctx, entry.Path, file)
		}
		return !s.found.More
	})
	return s.found, err
}

type searcher struct {
	request wire.Search
	pattern *regexp.Regexp
	reader  *bufio.Reader
	found   wire.Found
}

func (s *searcher) search(ctx context.Context, path string, file io.Reader) {
	s.reader.Reset(file)
	if head, _ := s.reader.Peek(8000); bytes.IndexByte(head, 0) >= 0 {
		return
	}
	var before []string
	// pending holds the matches that still wait for the lines after them.
	var pending []wire.Match
	for number := 1; !s.found.More && ctx.Err() == nil; number++ {
		line, ok := s.nextLine()
		if !ok {
			break
		}
		if number == 1 {
			line = bytes.TrimPrefix(line, []byte("\ufeff"))
		}
		for i := range pending {
			pending[i].After = append(pending[i].After, excerpt(line, 0))
		}
		if (path != s.request.AfterPath || number > s.request.AfterLine) && s.pattern.Match(line) {
			text := excerpt(line, s.pattern.FindIndex(line)[0])
			pending = append(pending, wire.Match{Path: path, Line: number, Text: text, Before: slices.Clone(before)})
		}
		if len(pending) > 0 && len(pending[0].After) >= s.request.Context {
			s.add(pending[0])
			pending = pending[1:]
		}
		if s.request.Context > 0 {
			before = append(before[max(len(before)+1-s.request.Context, 0):], excerpt(line, 0))
		}
	}
	for _, match := range pending {
		s.add(match)
	}
}

func (s *searcher) add(match wire.Match) {
	if s.found.More = !s.request.Page.Take(match); !s.found.More {
		s.found.Matches = append(s.found.Matches, match)
	}
}

// nextLine returns a line without its end. It is valid until the next call.
func (s *searcher) nextLine() ([]byte, bool) {
	line, err := s.reader.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		for line = bytes.Clone(line); errors.Is(err, bufio.ErrBufferFull); {
			_, err = s.reader.ReadSlice('\n')
		}
	}
	return bytes.TrimRight(line, "\r\n"), len(line) > 0
}

// excerpt returns a line, or of a long one the part around the offset at.
func excerpt(line []byte, at int) string {
	if len(line) <= wire.MaxMatchLine {
		return string(line)
	}
	start := max(min(at-wire.MaxMatchLine/4, len(line)-wire.MaxMatchLine), 0)
	text := strings.ToValidUTF8(string(line[start:start+wire.MaxMatchLine]), "")
	if start > 0 {
		text = "…" + text
	}
	if start+wire.MaxMatchLine < len(line) {
		text += "…"
	}
	return text
}
