package vmlog

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"sync"
	"time"
	"unicode"
)

// maxPage bounds the text of one page, whatever the length of its lines.
const maxPage = 24 << 10

// Page is a run of lines from a log.
type Page struct {
	Text string
	// Next is the cursor that follows Text.
	Next int64
	// More says that the log goes on after Next.
	More bool
	// Lost counts the bytes between the cursor and Text that rotation dropped.
	Lost int64
}

// Read returns up to limit lines from cursor on.
func Read(dir string, source Source, cursor int64, limit int) (Page, error) {
	data, start, err := load(Path(dir, source), cursor)
	if err != nil {
		return Page{}, err
	}
	end := 0
	for line := range bytes.Lines(data) {
		// A first line that is too long is cut. Any other waits for the next page.
		pageIsFull := end > 0 && end+len(line) > maxPage
		if limit <= 0 || pageIsFull {
			break
		}
		limit--
		end = min(end+len(line), maxPage)
	}
	return Page{
		Text: Plain(string(data[:end])),
		Next: start + int64(end),
		More: end < len(data),
		Lost: max(start-cursor, 0),
	}, nil
}

// Tail returns the last limit lines that follow cursor.
func Tail(dir string, source Source, cursor int64, limit int) (Page, error) {
	data, start, err := load(Path(dir, source), cursor)
	if err != nil {
		return Page{}, err
	}
	from := len(data)
	for ; limit > 0 && from > 0; limit-- {
		from = bytes.LastIndexByte(data[:from-1], '\n') + 1
	}
	from = max(from, len(data)-maxPage)
	return Page{Text: Plain(string(data[from:])), Next: start + int64(len(data))}, nil
}

// Recent returns the end of the log at path, if it may have lines from after a time.
// Its first line may be cut.
func Recent(path string, since time.Time) []byte {
	const window = 256 << 10
	log, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer log.Close()
	// Most commands end with the log untouched. A file's time can lag the clock.
	if info, err := log.Stat(); err != nil || info.ModTime().Before(since.Add(-time.Second)) {
		return nil
	}
	_, _ = log.Seek(-window, io.SeekEnd) // fails for a short log, which is read whole
	tail, _ := io.ReadAll(io.LimitReader(log, window))
	return tail
}

// End returns the cursor at the end of a log.
func End(dir string, source Source) int64 {
	_, end := olderPart(Path(dir, source))
	if info, err := os.Stat(Path(dir, source)); err == nil {
		end += info.Size()
	}
	return end
}

// load returns what is kept of a log from cursor on, and where that starts.
func load(path string, cursor int64) (data []byte, start int64, err error) {
	for {
		older, boundary := olderPart(path)
		var before []byte
		if cursor < boundary {
			before, _ = os.ReadFile(older) // a rotation may remove it, and is caught below
		}
		newest, err := os.ReadFile(path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, 0, err
		}
		if _, again := olderPart(path); again != boundary {
			continue // The log has rotated between the two reads.
		}
		data = append(before, newest...)
		start = boundary - int64(len(before))
		skip := min(max(cursor-start, 0), int64(len(data)))
		return data[skip:], start + skip, nil
	}
}

// escapeSequence matches a terminal's control sequences (ESC [), its operating system commands
// (ESC ]) and its other escapes.
var escapeSequence = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\x1b(\[[0-?]*[ -/]*[@-~]|\][^\a\x1b\n]*(\a|\x1b\\)|[ -/]*[0-~])`)
})

// Plain removes from a guest's text whatever a terminal would act on.
func Plain(text string) string {
	if strings.Contains(text, "\x1b") {
		text = escapeSequence().ReplaceAllString(text, "")
	}
	return strings.Map(func(r rune) rune {
		if r != '\n' && r != '\t' && (unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)) {
			return -1
		}
		return r
	}, text)
}
