// Package pathfilter selects the files of a folder by globs and .gitignore files.
// Copies, searches and mounts share it, so a glob means the same in all three.
package pathfilter

import (
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/wildmatch"
)

// Limits on the globs of one call.
const (
	MaxGlobs      = 1000
	MaxGlobLength = 1024
	// maxAlternatives bounds the {a,b} groups of a glob, which multiply.
	maxAlternatives = 8
)

// Rules is a list of globs, read as the lines of a .gitignore file: one without
// a slash matches a name at any depth, one with a slash matches from the top, a
// final slash matches only folders, and a leading ! makes an exception.
type Rules []rule

type rule struct {
	glob                        string
	anchored, dirOnly, negative bool
}

// Compile reads globs that a user gave. They may also hold {a,b} groups.
func Compile(globs ...string) (Rules, error) {
	if len(globs) > MaxGlobs {
		return nil, errdefs.New(api.CodeLimitExceeded,
			"%d globs are more than the limit of %d", len(globs), MaxGlobs)
	}
	var rules Rules
	for _, glob := range globs {
		text := glob
		if rest, ok := strings.CutPrefix(glob, "./"); ok {
			text = "/" + rest
		}
		parsed, ok := parseRule(text)
		if !ok || strings.Count(glob, "{") > maxAlternatives {
			return nil, errdefs.New(api.CodeInvalidArgument, "%.100q is not a glob", glob).
				WithHint("Write a glob such as .env, *.log, build/ or src/**/*.{c,h}, "+
					"of at most %d bytes and %d {…} groups.", MaxGlobLength, maxAlternatives)
		}
		rules = append(rules, parsed)
	}
	return rules, nil
}

func parseRule(text string) (rule, bool) {
	var r rule
	text, r.negative = strings.CutPrefix(text, "!")
	text, r.dirOnly = strings.CutSuffix(text, "/")
	r.anchored = strings.Contains(text, "/")
	r.glob = expandClasses(strings.TrimPrefix(text, "/"))
	if strings.HasSuffix(r.glob, "/**") {
		r.glob += "/*" // the content of the folder, and not the folder
	}
	valid := r.glob != "" && len(text) <= MaxGlobLength && doublestar.ValidatePattern(r.glob)
	return r, valid
}

// expandClasses spells out the likes of [[:digit:]], which doublestar does not know.
func expandClasses(glob string) string {
	if !strings.Contains(glob, "[:") {
		return glob
	}
	for name, ranges := range wildmatch.Classes {
		var members []byte
		for _, r := range ranges {
			members = append(members, '\\', r.First, '-', '\\', r.Last)
		}
		glob = strings.ReplaceAll(glob, "[:"+name+":]", string(members))
	}
	return glob
}

// Match reports whether the rules select name, a slash-separated path from the
// top. The last rule that applies decides. Parents are not looked at.
func (rules Rules) Match(name string, isDir bool) bool {
	for _, r := range slices.Backward(rules) {
		if r.dirOnly && !isDir {
			continue
		}
		subject := name
		if !r.anchored {
			subject = path.Base(name)
		}
		if doublestar.MatchUnvalidated(r.glob, subject) {
			return !r.negative
		}
	}
	return false
}

// naming returns the rules that name a folder explicitly, as .git/hooks names .git and
// */hooks does not. The top is ".", and a rule names it by naming an entry, as /hooks does.
func (rules Rules) naming(folder string) Rules {
	return slices.DeleteFunc(slices.Clone(rules), func(r rule) bool { return !r.names(folder) })
}

func (r rule) names(folder string) bool {
	parts := strings.Split(r.glob, "/")
	if folder == "." {
		return r.anchored && !isOnlyWildcards(parts[0])
	}
	for i, part := range parts[:len(parts)-1] {
		// A {…} group that was cut in two is no pattern, and matches nothing.
		matches, _ := doublestar.Match(strings.Join(parts[:i+1], "/"), folder)
		if matches && !isOnlyWildcards(part) {
			return true
		}
	}
	return false
}

func isOnlyWildcards(glob string) bool { return strings.Trim(glob, "*?") == "" }

// Anchored reports whether a file's match can depend on the folder it is in.
func (rules Rules) Anchored() bool {
	return slices.ContainsFunc(rules, func(r rule) bool { return r.anchored })
}

var escapeGlob = strings.NewReplacer(
	`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, "{", `\{`, "}", `\}`, "!", `\!`,
)

// Quote returns a glob that matches a path to the letter.
func Quote(path string) string { return escapeGlob.Replace(path) }
