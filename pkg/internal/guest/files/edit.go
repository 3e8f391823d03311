package files

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

// changing keeps two calls from undoing each other. Models send several edits of
// one file at once.
var changing sync.Mutex

// Edit replaces text in a file, which keeps its encoding.
func (u User) Edit(request wire.EditFile) (wire.Edited, error) {
	edit := wire.Edit{Old: request.Old, New: request.New, All: request.All}
	edited, err := u.EditSeveral(wire.EditSeveral{Path: request.Path, Edits: []wire.Edit{edit}})
	if err != nil {
		return wire.Edited{}, err
	}
	outcome := edited.Edits[0]
	return wire.Edited{Path: edited.Path, Replacements: outcome.Replacements, Line: outcome.Line}, nil
}

// EditSeveral makes all of the edits in one write, or none.
func (u User) EditSeveral(request wire.EditSeveral) (wire.EditedSeveral, error) {
	changing.Lock()
	defer changing.Unlock()
	path, err := followLinks(u.clean(request.Path))
	if err != nil {
		return wire.EditedSeveral{}, explain(err)
	}
	text, encoding, err := readText(path)
	if err != nil {
		return wire.EditedSeveral{}, explain(err)
	}
	edited := wire.EditedSeveral{Path: path}
	for i, next := range request.Edits {
		edit := wire.EditFile{Path: path, Old: next.Old, New: next.New, All: next.All}
		if err := checkOneEncoding(text, edit); err != nil {
			return wire.EditedSeveral{}, nameEdit(err, i, len(request.Edits))
		}
		after, outcome, err := apply(text, edit)
		if err != nil {
			return wire.EditedSeveral{}, nameEdit(err, i, len(request.Edits))
		}
		text = after
		edited.Edits = append(edited.Edits, outcome)
	}
	return edited, explain(u.replace(path, nil, fileContent(text, encoding)))
}

// nameEdit adds to an error which of several edits it is about.
func nameEdit(err error, index, count int) error {
	switch {
	case count == 1:
		return err
	case index == 0:
		return fmt.Errorf("edit 1 of %d failed, so none was made: %w", count, err)
	default:
		const format = "edit %d of %d failed, so none was made: after the edits before it, %w"
		return fmt.Errorf(format, index+1, count, err)
	}
}

// fileContent returns the bytes of a file that holds text. It undoes readText.
func fileContent(text string, encoding textfile.Encoding) io.Reader {
	if !encoding.IsUTF16() {
		return strings.NewReader(text)
	}
	return bytes.NewReader(encoding.Encode([]byte(text)))
}

// readText returns the text of a file, and the kind of UTF-16 that it was in.
// Encoding the text again gives the same bytes.
func readText(path string) (string, textfile.Encoding, error) {
	file, _, err := openRegular(path)
	if err != nil {
		return "", "", err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(nonBlocking{file}, wire.MaxEdited+1))
	if err != nil {
		return "", "", &fs.PathError{Op: "read", Path: path, Err: err}
	}
	if len(data) > wire.MaxEdited {
		return "", "", tooLarge(path)
	}
	encoding := textfile.EncodingOf(data)
	if !encoding.IsUTF16() {
		// A read shows the byte-order mark of UTF-8, so an edit treats it as text too.
		if textfile.IsBinary(data) {
			return "", "", binaryFile(path)
		}
		return string(data), textfile.Unmarked, nil
	}
	text := textfile.Decode(data)
	if textfile.IsBinary(text) {
		return "", "", binaryFile(path)
	}
	if !bytes.Equal(encoding.Encode(text), data) {
		return "", "", errdefs.New(api.CodeInvalidArgument,
			"%s begins as UTF-16 does, but is binary or damaged", path).
			WithHint(notTextHint)
	}
	return string(text), encoding, nil
}

const notTextHint = "Replace it whole with `mirage file write` (file_write), " +
	"or change it with a command."

func binaryFile(path string) error {
	return errdefs.New(api.CodeInvalidArgument,
		"%s is a binary file, and only text can be edited", path).
		WithHint(notTextHint)
}

// checkOneEncoding refuses an edit of a file that is not UTF-8, if the right bytes for the edit
// would depend on the file's unknown encoding.
func checkOneEncoding(text string, edit wire.EditFile) error {
	if utf8.ValidString(text) {
		return nil
	}
	const hint = "Keep the edit to ASCII, or convert the file first, " +
		"as with `iconv -f ITS-ENCODING -t UTF-8`."
	// The new text may reuse a character beyond ASCII as often as the old text has it. added
	// counts how many more it has.
	added := map[rune]int{}
	for _, r := range edit.Old {
		if r >= utf8.RuneSelf && added[r] == 0 && !strings.Contains(text, string(r)) {
			return errdefs.New(api.CodeInvalidArgument,
				"%s is not UTF-8, so %q cannot be found in it", edit.Path, r).
				WithHint(hint)
		}
		added[r]--
	}
	for _, r := range edit.New {
		added[r]++
		if r >= utf8.RuneSelf && added[r] > 0 {
			return errdefs.New(api.CodeInvalidArgument,
				"%s is not UTF-8, so adding %q would mix two encodings", edit.Path, r).
				WithHint(hint)
		}
	}
	return nil
}

func tooLarge(path string) error {
	return errdefs.New(api.CodeLimitExceeded,
		"%s is, or would become, larger than the %d MiB that can be edited",
		path, wire.MaxEdited>>20).
		WithHint("Change it with a command, through `mirage exec` (vm_exec).")
}
