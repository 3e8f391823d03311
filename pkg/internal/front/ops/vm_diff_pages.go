package ops

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/patch"
	"github.com/mirage/mirage/pkg/internal/front/workspace"
)

// How much of a patch one call returns: to a model, and as JSON on the command line.
const (
	patchPageBytes       = 2 * pageBytes
	personPatchPageBytes = 16 << 20
)

// streamPatch writes the whole patch, for a caller who takes it as it comes.
func streamPatch(w io.Writer, changes workspace.Changes, forTerminal bool) (api.DiffResult, error) {
	write := patch.Write
	if forTerminal {
		write = patch.WriteForReading
	}
	buffered := bufio.NewWriterSize(w, 64<<10)
	for i := range changes.Len() {
		if err := write(buffered, changes.Patch(i)); err != nil {
			return api.DiffResult{}, err
		}
	}
	return api.DiffResult{Notices: changes.Notices}, buffered.Flush()
}

// diffCursor is a place in a diff, which first lists all its files and then has their patches.
type diffCursor struct {
	// digest is the start of the changes' digest. Pages of different changes would not add up.
	digest string
	// listed counts the files that have been listed, and patched those whose patch is complete.
	listed, patched int
	// offset is how much of the next file's patch has been returned.
	offset int
}

const diffCursorFormat = "%12s.%d.%d.%d"

func (c diffCursor) String() string {
	return fmt.Sprintf(diffCursorFormat, c.digest, c.listed, c.patched, c.offset)
}

func parseDiffCursor(text string) (c diffCursor, err error) {
	if text == "" {
		return c, nil
	}
	_, err = fmt.Sscanf(text, diffCursorFormat, &c.digest, &c.listed, &c.patched, &c.offset)
	if err != nil || c.String() != text || min(c.listed, c.patched, c.offset) < 0 {
		return c, errNoCursor(text)
	}
	return c, nil
}

func pageOfDiff(changes workspace.Changes, args api.DiffArgs, at diffCursor, size int) (api.DiffResult, error) {
	files, summary, err := changes.Describe()
	if err != nil {
		return api.DiffResult{}, err
	}
	result := api.DiffResult{Summary: summary, Digest: changes.Digest(), Notices: changes.Notices}
	if !strings.HasPrefix(result.Digest, at.digest) || at.listed > len(files) {
		return result, errdefs.New(api.CodeWrongState, "the changes are no longer those of the earlier pages").
			WithHint("Begin again without the cursor.")
	}
	at.digest = result.Digest[:12]

	result.Files = files[at.listed:min(len(files), at.listed+args.Limit)]
	at.listed += len(result.Files)
	if at.listed == len(files) && !args.Stat {
		result.Patch, err = nextPatchPage(changes, &at, size)
		if err != nil {
			return result, err
		}
	}
	if at.listed < len(files) || (!args.Stat && at.patched < len(files)) {
		result.NextCursor = at.String()
	}
	return result, nil
}

// nextPatchPage returns up to size bytes of the patch, and moves the cursor past them.
func nextPatchPage(changes workspace.Changes, at *diffCursor, size int) (string, error) {
	var page []byte
	for at.patched < changes.Len() {
		part := &window{skip: at.offset, room: size - len(page)}
		err := patch.Write(part, changes.Patch(at.patched))
		if errors.Is(err, errWindowFull) {
			// A file that does not fit begins a page of its own.
			if len(page) == 0 {
				page = wholeLines(part.taken)
				at.offset += len(page)
			}
			break
		}
		if err != nil {
			return "", err
		}
		page = append(page, part.taken...)
		at.patched++
		at.offset = 0
	}
	return string(page), nil
}

// wholeLines cuts a text after its last line, or within one long line before its last character.
func wholeLines(text []byte) []byte {
	if end := bytes.LastIndexByte(text, '\n'); end >= 0 {
		return text[:end+1]
	}
	end := len(text) - 1
	for end > 0 && !utf8.RuneStart(text[end]) {
		end--
	}
	return text[:end]
}

var errWindowFull = errors.New("the page is full")

// window keeps a part of what is written to it.
type window struct {
	skip, room int
	taken      []byte
}

func (w *window) Write(p []byte) (int, error) {
	skipped := min(w.skip, len(p))
	w.skip -= skipped
	rest := p[skipped:]
	fitting := min(len(rest), w.room-len(w.taken))
	w.taken = append(w.taken, rest[:fitting]...)
	if fitting < len(rest) {
		return skipped + fitting, errWindowFull
	}
	return len(p), nil
}
