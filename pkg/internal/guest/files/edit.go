package files

import (
	"io"
	"strings"
	"sync"

	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/guest/wire"
)

// changing keeps two calls from undoing each other. Models send several edits of
// one file at once.
var changing sync.Mutex

// Edit replaces text in a file, atomically.
func (u User) Edit(request wire.EditFile) (wire.Edited, error) {
	changing.Lock()
	defer changing.Unlock()
	path, err := followLinks(u.clean(request.Path))
	if err != nil {
		return wire.Edited{}, explain(err)
	}
	file, _, err := openRegular(path)
	if err != nil {
		return wire.Edited{}, explain(err)
	}
	defer file.Close()
	var before strings.Builder
	if _, err := io.Copy(&before, io.LimitReader(file, wire.MaxEdited+1)); err != nil {
		return wire.Edited{}, explain(err)
	}
	request.Path = path
	after, edited, err := apply(before.String(), request)
	if err != nil {
		return wire.Edited{}, err
	}
	return edited, explain(u.replace(path, nil, strings.NewReader(after)))
}

func apply(text string, edit wire.EditFile) (string, wire.Edited, error) {
	old, replacement := matchLineEnds(text, edit.Old, edit.New)
	first, count := strings.Index(text, old), strings.Count(text, old)
	lineAt := func(offset int) int { return 1 + strings.Count(text[:offset], "\n") }
	var err error
	switch {
	case len(text) > wire.MaxEdited || len(text)+count*(len(replacement)-len(old)) > wire.MaxEdited:
		err = errdefs.New(errdefs.LimitExceeded, "%s is, or would become, larger than the %d MiB that can be edited", edit.Path, wire.MaxEdited>>20).
			WithHint("Change it with a command, through `mirage exec` (vm_exec).")
	case old == "" || first < 0:
		err = errdefs.New(errdefs.NotFound, "the text to replace is not in %s", edit.Path).
			WithHint("It has to match exactly, spaces and tabs included. Read the file again with `mirage file read` (file_read).")
	case !edit.All && strings.LastIndex(text, old) != first:
		err = errdefs.New(errdefs.InvalidArgument, "the text to replace occurs %d times in %s, first on line %d and last on line %d",
			max(count, 2), edit.Path, lineAt(first), lineAt(strings.LastIndex(text, old))).
			WithHint("Add the lines around it until it is unique, or replace all occurrences with --all (replace_all).")
	}
	if err != nil {
		return "", wire.Edited{}, err
	}
	return strings.ReplaceAll(text, old, replacement), wire.Edited{Path: edit.Path, Replacements: count, Line: lineAt(first)}, nil
}

// matchLineEnds gives an edit the line ends that most of text has. An edit whose
// old text spells out a carriage return is about line ends, and stays as it is.
func matchLineEnds(text, old, replacement string) (string, string) {
	if strings.Contains(old, "\r") && strings.Contains(text, old) {
		return old, replacement
	}
	usual, other := "\n", "\r\n"
	if 2*strings.Count(text, "\r\n") > strings.Count(text, "\n") {
		usual, other = other, usual
	}
	with := func(s, end string) string { return strings.ReplaceAll(strings.ReplaceAll(s, "\r\n", "\n"), "\n", end) }
	if !strings.Contains(text, with(old, usual)) {
		usual = other
	}
	return with(old, usual), with(replacement, usual)
}
