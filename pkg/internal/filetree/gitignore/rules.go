package gitignore

import (
	"path"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/internal/filetree/wildmatch"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

// ruleFile is the rules of one ignore file.
type ruleFile struct {
	// base leads from the top of the work tree to the folder that the rules are about.
	// It is empty, or has a final slash.
	base string
	// way is Outside.Way, for rules from above the top.
	way string
	// inTree says that it is a .gitignore.
	inTree  bool
	content []byte
	rules   []rule
	// outer is the file that decides where this one says nothing.
	outer *ruleFile
}

type rule struct {
	pattern                     string
	anchored, dirOnly, negative bool
	// Whatever matches has this prefix and suffix. They rule out most paths, so that
	// few patterns of a large file are ever compiled.
	prefix, suffix string
	compiled       *wildmatch.Pattern
}

// parseRules reads an ignore file as bytes, as Git does.
func parseRules(content string, ignoreCase bool) []rule {
	var rules []rule
	for line := range strings.SplitSeq(textfile.TrimUTF8Mark(content), "\n") {
		line = strings.TrimSuffix(line, "\r")
		line, _, _ = strings.Cut(line, "\x00") // Git reads a line as a C string.
		line = trimFinalSpaces(line)
		if line != "" && line[0] != '#' {
			rules = append(rules, parseRule(line, ignoreCase))
		}
	}
	return rules
}

// trimFinalSpaces keeps a space that a backslash escapes.
func trimFinalSpaces(line string) string {
	trimmed := strings.TrimRight(line, " ")
	backslashes := len(trimmed) - len(strings.TrimRight(trimmed, `\`))
	if backslashes%2 == 1 && trimmed != line {
		return line[:len(trimmed)+1]
	}
	return trimmed
}

func parseRule(line string, ignoreCase bool) rule {
	var r rule
	line, r.negative = strings.CutPrefix(line, "!")
	line, r.dirOnly = strings.CutSuffix(line, "/")
	r.anchored = strings.Contains(line, "/")
	r.pattern = strings.TrimPrefix(line, "/")

	const special = `*?[]\`
	plain := r.pattern
	if ignoreCase {
		plain = wildmatch.Lower(plain)
	}
	r.prefix = plain
	if first := strings.IndexAny(plain, special); first >= 0 {
		r.prefix = plain[:first]
	}
	// The slash after ** need not be in the path.
	afterLastSpecial := plain[strings.LastIndexAny(plain, special)+1:]
	r.suffix = strings.TrimPrefix(afterLastSpecial, "/")
	return r
}

// ignores reports whether the last rule that matches ignores a path from the top of the
// work tree. With ignoreCase the path is in lower case. The file may be nil.
func (f *ruleFile) ignores(name string, isDir, ignoreCase bool) bool {
	baseName := path.Base(name)
	for file := f; file != nil; file = file.outer {
		for i := range slices.Backward(file.rules) {
			r := &file.rules[i]
			subject := baseName
			if r.anchored {
				subject = file.way + name[len(file.base):]
			}
			if (isDir || !r.dirOnly) && r.matches(subject, ignoreCase) {
				return !r.negative
			}
		}
	}
	return false
}

func (r *rule) matches(subject string, ignoreCase bool) bool {
	if !strings.HasPrefix(subject, r.prefix) || !strings.HasSuffix(subject, r.suffix) {
		return false
	}
	if r.compiled == nil {
		r.compiled = new(wildmatch.Compile(r.pattern, ignoreCase))
	}
	return r.compiled.Match(subject)
}
