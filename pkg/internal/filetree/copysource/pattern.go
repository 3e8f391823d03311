package copysource

import (
	"path"
	"regexp"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// pattern has the syntax of a line in .dockerignore. Docker's own matcher would add to the size
// of the agent, so a test holds this one to it.
type pattern struct {
	text       string
	expression *regexp.Regexp
	// isException is set by a leading "!".
	isException bool
}

func compile(text string) (pattern, error) {
	if _, err := path.Match(text, ""); err != nil {
		return pattern{}, badPattern(text)
	}
	expression, err := regexp.Compile("(?s)^" + translate(text) + "$")
	if err != nil {
		return pattern{}, badPattern(text)
	}
	return pattern{text: text, expression: expression}, nil
}

func badPattern(text string) error {
	return errdefs.New(api.CodeInvalidArgument, "%.200q is not a valid pattern", text).
		WithHint("Close each [ with a ]. Write [[] for a [ that is part of a name.")
}

// translate turns a well-formed pattern into a regular expression.
func translate(text string) string {
	if suffix, ok := strings.CutPrefix(text, "**"); ok && !strings.ContainsAny(suffix, `/*?[]\`) {
		return ".*" + regexp.QuoteMeta(suffix)
	}
	var out strings.Builder
	for text != "" {
		part, used := regexp.QuoteMeta(text[:1]), 1
		switch {
		case text == "**":
			part, used = ".*", 2
		case strings.HasPrefix(text, "**/"):
			part, used = "(.*/)?", 3
		case strings.HasPrefix(text, "**"):
			part, used = "(.*/)?", 2
		case text[0] == '*':
			part = "[^/]*"
		case text[0] == '?':
			part = "[^/]"
		case text[0] == '\\' && len(text) > 1:
			part, used = regexp.QuoteMeta(text[1:2]), 2
		case text[0] == '[':
			used = classLength(text)
			part = text[:used]
		}
		out.WriteString(part)
		text = text[used:]
	}
	return out.String()
}

// classLength returns the length of the class of characters, such as [a-z], that begins text.
func classLength(text string) int {
	for i := 1; i < len(text); i++ {
		switch text[i] {
		case '\\':
			i++
		case ']':
			return i + 1
		}
	}
	return len(text)
}

// MayMatchBelow reports whether a pattern can match a path in the folder dir, which is relative.
// Where it cannot, the folder need not be read.
func MayMatchBelow(pattern, dir string) bool {
	for name := range strings.SplitSeq(dir, "/") {
		first, rest, hasMore := strings.Cut(pattern, "/")
		// A class of characters can match a slash too.
		if strings.Contains(first, "**") || strings.Contains(first, "[") {
			return true
		}
		if matches, err := path.Match(first, name); !hasMore || (err == nil && !matches) {
			return false
		}
		pattern = rest
	}
	return true
}

// excludes are the patterns of --exclude. The last that matches a path, or a folder above it, decides.
type excludes []pattern

// noMatch is the index of the deciding pattern where there is none.
const noMatch = -1

func compileExcludes(texts []string) (excludes, error) {
	var compiled excludes
	for _, text := range texts {
		text, isException := strings.CutPrefix(path.Clean(strings.TrimSpace(text)), "!")
		next, err := compile(text)
		if err != nil {
			return nil, err
		}
		next.isException = isException
		compiled = append(compiled, next)
	}
	return compiled, nil
}

// decide returns the index of the pattern that decides on a path, given that of its folder.
func (e excludes) decide(rel string, inherited int) int {
	for i := len(e) - 1; i > inherited; i-- {
		if e[i].expression.MatchString(rel) {
			return i
		}
	}
	return inherited
}

func (e excludes) leavesOut(deciding int) bool {
	return deciding != noMatch && !e[deciding].isException
}

// mayExceptBelow reports whether a later pattern can bring back a path in an excluded folder.
func (e excludes) mayExceptBelow(dir string, deciding int) bool {
	for _, later := range e[deciding+1:] {
		if later.isException && MayMatchBelow(later.text, dir) {
			return true
		}
	}
	return false
}
