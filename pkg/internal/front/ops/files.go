package ops

import (
	"encoding/base64"
	"fmt"
	"io/fs"
	"strconv"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/escape"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// pageBytes is about how much of a file, a listing or a search one call returns.
const pageBytes = 10_000

func filterOf(args api.FilterArgs) pathfilter.Filter {
	return pathfilter.Filter{Exclude: args.Exclude, Gitignore: args.Gitignore}
}

// pageOf returns how much the guest may put on one page.
func pageOf(c *Call, paging api.FilePaging) wire.Page {
	// Only a model's context is small. A terminal or a program takes much more at once.
	if c.Streams != nil {
		return wire.Page{Items: paging.Limit, Bytes: 1 << 20}
	}
	return wire.Page{Items: paging.Limit, Bytes: pageBytes}
}

// fileCursor is a place in a walk: a path, and in a search the last line that is done.
type fileCursor struct {
	path   string
	line   int
	resume wire.LineStart
}

// String encodes the path, since a file's name need not be text.
func (c fileCursor) String() string {
	text := strconv.Itoa(c.line) + "." + base64.RawURLEncoding.EncodeToString([]byte(c.path))
	if c.resume.Stamp != 0 {
		text += fmt.Sprintf(".%x.%x.%x", c.resume.Line, c.resume.Offset, c.resume.Stamp)
	}
	return text
}

func parseFileCursor(text string) (fileCursor, error) {
	var c fileCursor
	if text == "" {
		return c, nil
	}
	line, rest, _ := strings.Cut(text, ".")
	encoded, resume, _ := strings.Cut(rest, ".")
	// A part that does not parse is caught below, as it does not encode to the same text.
	c.line, _ = strconv.Atoi(line)
	path, _ := base64.RawURLEncoding.DecodeString(encoded)
	c.path = string(path)
	_, _ = fmt.Sscanf(resume, "%x.%x.%x", &c.resume.Line, &c.resume.Offset, &c.resume.Stamp)
	if c.String() != text || c.path == "" || c.resume.Offset < 0 {
		return fileCursor{}, errNoCursor(text)
	}
	return c, nil
}

func errNoCursor(text string) error {
	return errdefs.New(api.CodeInvalidArgument, "%.80q is not a cursor", text).
		WithHint("Pass the next_cursor of the previous page as it is.")
}

// explainSkips returns a notice for each reason for which files in folder were passed over.
func explainSkips(verb, folder string, skips wire.Skips) (notices []string) {
	for _, skip := range skips {
		var names []string
		for _, name := range skip.Paths {
			names = append(names, fmt.Sprintf("%.300q", strings.TrimSuffix(folder, "/")+"/"+name))
		}
		list := strings.Join(names, ", ")
		if more := skip.Count - len(names); more > 0 {
			list += fmt.Sprintf(" and %d more", more)
		}
		notices = append(notices, fmt.Sprintf("Not %s (%.100s): %s.", verb, escape.Line(skip.Reason), list))
	}
	return notices
}

// explainEmptyGlob is the notice for a glob that selects nothing in folder.
func explainEmptyGlob(glob, folder, advice string) string {
	if strings.HasPrefix(glob, "!") {
		advice = "To leave files out, use --exclude (exclude)."
	}
	return fmt.Sprintf("The glob %q selects no file in %q. %s", glob, folder, advice)
}

func entryOf(info wire.FileInfo) api.FileEntry {
	entry := api.FileEntry{
		Path:   info.Path,
		Type:   "other",
		Size:   info.Size,
		Mode:   octalMode(info.Mode),
		Owner:  fmt.Sprintf("%d:%d", info.UID, info.GID),
		Target: info.Target,
	}
	switch info.Mode.Type() {
	case 0:
		entry.Type = "file"
	case fs.ModeDir:
		entry.Type = "folder"
	case fs.ModeSymlink:
		entry.Type = "link"
	}
	if year := info.Modified.Year(); year >= 0 && year <= 9999 { // Other years cannot be encoded as JSON.
		entry.Modified = info.Modified.Truncate(time.Second)
	}
	return entry
}

// octalMode returns a mode as chmod takes it. Go keeps the three special bits elsewhere.
func octalMode(mode fs.FileMode) string {
	bits := mode.Perm()
	for i, special := range []fs.FileMode{fs.ModeSticky, fs.ModeSetgid, fs.ModeSetuid} {
		if mode&special != 0 {
			bits |= 0o1000 << i
		}
	}
	return fmt.Sprintf("%03o", uint32(bits))
}
