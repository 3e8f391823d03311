// Package hideglob rewrites the globs that a mount hides for another folder, and joins lists of them.
package hideglob

import (
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfold"
)

// glob is one of a mount's globs, in its parts.
type glob struct {
	// mark is "!" for an exception.
	mark    string
	pattern string
	// anchored says that the pattern starts at the top, and not at any depth.
	anchored bool
}

// parse drops a final slash, since a mount hides a file of that name as well as a folder.
func parse(text string) glob {
	if rest, ok := strings.CutPrefix(text, "./"); ok {
		text = "/" + rest
	}
	var parsed glob
	if isException(text) {
		parsed.mark = "!"
		text = text[1:]
	}
	text = strings.TrimSuffix(text, "/")
	parsed.anchored = strings.Contains(text, "/")
	parsed.pattern = strings.TrimPrefix(text, "/")
	return parsed
}

func isException(text string) bool { return strings.HasPrefix(text, "!") }

// FromParent rewrites a folder's globs for a folder above it. names lead back down.
func FromParent(globs, names []string) (moved []string) {
	prefix := "/" + pathfilter.Quote(strings.Join(names, "/")) + "/"
	for _, text := range globs {
		parsed := parse(text)
		if !parsed.anchored {
			parsed.pattern = "**/" + parsed.pattern
		}
		moved = append(moved, parsed.mark+prefix+parsed.pattern)
	}
	return moved
}

// FromChild rewrites a folder's globs for the folder below it to which names lead.
func FromChild(globs, names []string) (moved []string) {
	for _, text := range globs {
		parsed := parse(text)
		if !parsed.anchored {
			moved = append(moved, text)
			continue
		}
		for _, pattern := range expandGroups(parsed.pattern) {
			segments := strings.Split(pattern, "/")
			if slices.ContainsFunc(segments, isInvalid) {
				// A slash inside a [class] cannot be followed down, so everything is hidden.
				return []string{"*"}
			}
			for _, rest := range remainders(segments, names) {
				moved = append(moved, parsed.mark+"/"+rest)
			}
		}
	}
	return moved
}

func isInvalid(pattern string) bool { return !doublestar.ValidatePattern(pattern) }

// remainders returns what can be left of a pattern's segments once they have matched names.
func remainders(segments, names []string) []string {
	switch {
	case len(segments) == 0:
		return nil
	case len(names) == 0:
		return []string{strings.Join(segments, "/")}
	case segments[0] == "**":
		// ** either takes this name, or ends here.
		both := append(remainders(segments, names[1:]), remainders(segments[1:], names)...)
		slices.Sort(both)
		return slices.Compact(both)
	case doublestar.MatchUnvalidated(pathfold.Fold(segments[0]), pathfold.Fold(names[0])):
		return remainders(segments[1:], names[1:])
	default:
		return nil
	}
}

// expandGroups writes out the {a,b} groups that can span folders, so that each slash in
// the results separates two segments.
func expandGroups(pattern string) []string {
	// start and commas are offsets in the outermost open group.
	var start, depth int
	var commas []int
	for i := 0; i < len(pattern); i++ {
		c := pattern[i]
		switch {
		case c == '\\':
			i++
		case c == '{':
			if depth == 0 {
				start = i
				commas = nil
			}
			depth++
		case c == ',' && depth == 1:
			commas = append(commas, i)
		case c == '}' && depth > 0:
			depth--
			group := pattern[start:i]
			if depth == 0 && (strings.Contains(group, "/") || strings.Contains(group, "**")) {
				return expandGroup(pattern, start, append(commas, i))
			}
		}
	}
	return []string{pattern}
}

// expandGroup writes out the group that opens at start, and whose choices end at ends.
func expandGroup(pattern string, start int, ends []int) (patterns []string) {
	before := pattern[:start]
	after := pattern[ends[len(ends)-1]+1:]
	for _, end := range ends {
		patterns = append(patterns, expandGroups(before+pattern[start+1:end]+after)...)
		start = end
	}
	return patterns
}

// Merge joins lists of globs into one that hides whatever any of them does. An exception
// undoes all that comes before it, so one list with exceptions goes first, and the others
// lose theirs.
func Merge(lists [][]string) (merged []string) {
	first := slices.IndexFunc(lists, func(list []string) bool {
		return slices.ContainsFunc(list, isException)
	})
	if first >= 0 {
		merged = slices.Clone(lists[first])
	}
	for i, list := range lists {
		if i != first {
			merged = append(merged, slices.DeleteFunc(slices.Clone(list), isException)...)
		}
	}
	return withoutRepeats(merged)
}

// Join adds an agent's own globs to those that its mount has to have, so that none of its
// exceptions can undo them.
func Join(own, required []string) []string {
	if slices.ContainsFunc(own, isException) {
		return withoutRepeats(slices.Concat(own, required))
	}
	own = slices.DeleteFunc(slices.Clone(own), func(text string) bool {
		return slices.Contains(required, text)
	})
	return slices.Concat(required, own)
}

// withoutRepeats keeps the last of equal globs, which is the one that decides.
func withoutRepeats(globs []string) (unique []string) {
	for i, text := range globs {
		if !slices.Contains(globs[i+1:], text) {
			unique = append(unique, text)
		}
	}
	return unique
}
