// Package wildmatch matches paths against Git's patterns, as gitignore(5) describes them.
//
// The glob libraries for Go differ from Git in ways that change which files are ignored:
// they lack [[:upper:]], match characters where Git matches bytes, and read {a,b} as a group.
package wildmatch

import "strings"

// Pattern is a compiled pattern. The zero value matches nothing.
type Pattern struct {
	segments   []segment
	ignoreCase bool
}

// segment is a part of a pattern between slashes.
type segment struct {
	// anyDepth marks **, which stands for any number of names.
	anyDepth bool
	tokens   []token
}

// token is a star, or else stands for one byte.
type token struct {
	star    bool
	literal byte
	// set, unless nil, takes the place of literal.
	set *byteSet
}

var anyName = segment{tokens: []token{{star: true}}}

// Compile reads a pattern. As in Git, one that is malformed matches nothing.
func Compile(text string, ignoreCase bool) Pattern {
	pattern := Pattern{ignoreCase: ignoreCase}
	var tokens []token
	for text != "" {
		next, rest, ok := cutToken(text, ignoreCase)
		if !ok {
			return Pattern{}
		}
		text = rest
		if next.literal == '/' {
			pattern.segments = append(pattern.segments, newSegment(tokens))
			tokens = nil
		} else {
			tokens = append(tokens, next)
		}
	}
	last := newSegment(tokens)
	if last.anyDepth {
		// A final ** matches the content of a folder, and not the folder.
		pattern.segments = append(pattern.segments, anyName)
	}
	pattern.segments = append(pattern.segments, last)
	return pattern
}

func newSegment(tokens []token) segment {
	anyDepth := len(tokens) > 1
	for _, t := range tokens {
		anyDepth = anyDepth && t.star
	}
	return segment{anyDepth: anyDepth, tokens: tokens}
}

func cutToken(text string, ignoreCase bool) (next token, rest string, ok bool) {
	switch text[0] {
	case '*':
		return token{star: true}, text[1:], true
	case '?':
		return token{set: &everyByte}, text[1:], true
	case '[':
		next.set, rest, ok = cutSet(text[1:], ignoreCase)
		return next, rest, ok
	}
	next.literal, rest, ok = cutByte(text)
	if ignoreCase && text[0] != '\\' {
		next.literal = lower(next.literal)
	}
	return next, rest, ok
}

// cutByte takes one byte, which a backslash may precede.
func cutByte(text string) (c byte, rest string, ok bool) {
	text = strings.TrimPrefix(text, `\`)
	if text == "" {
		return 0, "", false
	}
	return text[0], text[1:], true
}

// Match reports whether the pattern matches all of a slash-separated path.
func (p Pattern) Match(path string) bool {
	if p.ignoreCase {
		path = Lower(path)
	}
	return matchSequence(p.segments, strings.Split(path, "/"))
}

// element is a part of a pattern that matches one item, or if it is a wildcard any number.
type element[Item any] interface {
	isWildcard() bool
	matches(Item) bool
}

func (s segment) isWildcard() bool         { return s.anyDepth }
func (s segment) matches(name string) bool { return matchSequence(s.tokens, []byte(name)) }

func (t token) isWildcard() bool { return t.star }

func (t token) matches(c byte) bool {
	if t.set != nil {
		return t.set.has(c)
	}
	return c == t.literal
}

// matchSequence matches the names of a path, or the bytes of a name. After a mismatch it lets
// the latest wildcard take one more item. It never has to go back further, so no pattern
// takes exponential time.
func matchSequence[Item any, E element[Item]](pattern []E, items []Item) bool {
	at := 0          // the next element of pattern
	wildcardAt := -1 // the latest wildcard in pattern
	wildcardEnd := 0 // the first item that this wildcard has not taken
	for i := 0; i < len(items); {
		switch {
		case at < len(pattern) && pattern[at].isWildcard():
			wildcardAt = at
			wildcardEnd = i
			at++
		case at < len(pattern) && pattern[at].matches(items[i]):
			at++
			i++
		case wildcardAt >= 0:
			wildcardEnd++
			at = wildcardAt + 1
			i = wildcardEnd
		default:
			return false
		}
	}
	for at < len(pattern) && pattern[at].isWildcard() {
		at++
	}
	return at == len(pattern)
}

// Lower folds letter case as Git does: in ASCII only, and whatever the encoding.
func Lower(text string) string {
	folded := []byte(text)
	for i, c := range folded {
		folded[i] = lower(c)
	}
	return string(folded)
}

func lower(c byte) byte {
	if 'A' <= c && c <= 'Z' {
		return c + 'a' - 'A'
	}
	return c
}
