package audit

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"strings"

	"github.com/mirage/mirage/pkg/internal/front/op"
)

// An entry can be large, so a few hundred calls can fill all files of the trail. That must not
// erase what came before them. So the calls of a file that is dropped move to an archive, in a
// form that is small whatever they were.

const (
	archiveDir = "archive"

	// These bound an entry of the archive. The sizes are those of its JSON.
	shortArgs  = 4 << 10
	shortPaths = 1 << 10
	shortText  = 256
	shortVMs   = 16
)

// archive returns the trail of the calls that have left this one. What leaves the archive is gone.
func (t Trail) archive() Trail {
	return Trail{dir: filepath.Join(t.dir, archiveDir), maxBytes: t.maxBytes, maxFiles: t.maxFiles, isArchive: true}
}

// drop deletes a rotated file, once its calls are in the archive.
func (t Trail) drop(path string) error {
	if !t.isArchive {
		if err := t.archive().takeIn(path); err != nil {
			return err
		}
	}
	return os.Remove(path)
}

// takeIn adds the last line of each call in a file, shortened.
func (t Trail) takeIn(path string) error {
	source, _, err := openPart(path)
	if err != nil {
		return err
	}
	defer source.file.Close()
	if err := os.MkdirAll(t.dir, 0o700); err != nil {
		return err
	}
	return t.eachCall(Query{}, []part{source}, func(entry Entry) error {
		return t.writeLine(op.Encode(entry.shortened()))
	})
}

func (e Entry) shortened() Entry {
	e.Args = shortenArgs(e.Args)
	e.Program = shortenText(e.Program, shortText)
	e.Error = shortenText(e.Error, shortText)
	e.VMs = e.VMs[:min(len(e.VMs), shortVMs)]
	e.Targets = e.Targets[:min(len(e.Targets), shortVMs)]
	e.Writes = firstItems(e.Writes, shortPaths)
	e.Written = firstItems(e.Written, shortPaths)
	return e
}

// shortenArgs cuts the longest arguments first, so that none can push out another.
func shortenArgs(args json.RawMessage) json.RawMessage {
	if len(args) <= shortArgs {
		return args
	}
	var members op.Members
	if json.Unmarshal(args, &members) != nil {
		return nil
	}
	for limit := shortArgs - shortText; limit > 0; limit /= 2 {
		short := op.Members{}
		for name, value := range members {
			short[name] = shortenValue(value, limit)
		}
		if encoded := op.Encode(short); len(encoded) <= shortArgs {
			return encoded
		}
	}
	return omitted(args)
}

// shortenValue returns about limit bytes of an argument, which stays a text or a list.
func shortenValue(value json.RawMessage, limit int) json.RawMessage {
	var text string
	var items []json.RawMessage
	switch {
	case len(value) <= limit:
		return value
	case json.Unmarshal(value, &text) == nil:
		return op.Encode(shortenText(text, limit))
	case json.Unmarshal(value, &items) == nil:
		return op.Encode(shortenList(items, limit))
	default:
		return omitted(value)
	}
}

// shortenList keeps the start of the first item that does not fit, which may be a whole script.
func shortenList(items []json.RawMessage, limit int) []json.RawMessage {
	kept := slices.Clone(firstItems(items, limit))
	if len(kept) < len(items) {
		kept = append(kept, shortenValue(items[len(kept)], limit-len(op.Encode(kept))))
	}
	if more := len(items) - len(kept); more > 0 {
		kept = append(kept, op.Encode(fmt.Sprintf("[%d more]", more)))
	}
	return kept
}

func shortenText(text string, limit int) string {
	isTooLong := func(last int) bool { return len(op.Encode(text[:last+1])) > limit }
	length := sort.Search(min(len(text), limit), isTooLong)
	kept := strings.ToValidUTF8(text[:length], "")
	return kept + noteCut(text, len(kept))
}

// firstItems returns as many as fit into limit bytes of JSON.
func firstItems[Item string | json.RawMessage](items []Item, limit int) []Item {
	size := len("[")
	for i, item := range items {
		size += len(op.Encode(item)) + len(",")
		if size > limit {
			return items[:i]
		}
	}
	return items
}
