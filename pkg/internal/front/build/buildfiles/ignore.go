package buildfiles

import (
	"bytes"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/copysource"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

const (
	ignoreFileName    = ".dockerignore"
	maxIgnoreFileSize = 1 << 20
)

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// ignoreRules say which paths a context leaves out.
type ignoreRules struct {
	// file is the name of the .dockerignore, for messages.
	file string
	// exceptions are its patterns that begin with "!", without that.
	exceptions []string
	// isStandIn is that of the ContextOptions.
	isStandIn bool

	// mu guards hide and matcher, which compiles each pattern at its first use.
	mu      sync.Mutex
	hide    func(rel string) bool
	matcher *patternmatcher.PatternMatcher
}

// verdict is what the rules say of one path. The zero value is that of the context itself.
type verdict struct {
	isHidden, isIgnored bool
	matches             patternmatcher.MatchInfo
}

func loadIgnoreRules(dir string, options ContextOptions) (*ignoreRules, error) {
	candidates := []string{filepath.Join(dir, ignoreFileName)}
	if options.Dockerfile != "" {
		candidates = slices.Insert(candidates, 0, options.Dockerfile+ignoreFileName)
	}
	rules := &ignoreRules{hide: options.Hide, isStandIn: options.IsStandIn}
	for _, file := range candidates {
		// A link that leads nowhere is an error below. Taking it for no rules would send every file.
		if _, err := os.Lstat(file); hostfs.IsMissing(err) {
			continue
		}
		if err := rules.read(file); err != nil {
			return nil, err
		}
		break
	}
	return rules, nil
}

func (r *ignoreRules) read(file string) error {
	if info, err := os.Stat(file); err != nil || !info.Mode().IsRegular() {
		return errdefs.New(api.CodeInvalidArgument, "%q is not a file that can be read", file).
			WithHint("Make it a text file with one pattern a line, or remove it.")
	}
	text, err := textfile.ReadFile(file, maxIgnoreFileSize)
	if err != nil {
		return err
	}
	// Patterns that were misread would match nothing, and so let every file through.
	if bytes.IndexByte(text, 0) >= 0 {
		return errdefs.New(api.CodeInvalidArgument, "%q is not text", file).WithHint("Save it as UTF-8.")
	}
	var patterns []string
	for i, line := range strings.Split(lineEnds.Replace(string(text)), "\n") {
		// The line is not quoted, since the file may be a link to one that the caller must not read.
		found, err := ignorefile.ReadAll(strings.NewReader(line))
		if err != nil || !areValidPatterns(found) {
			return errdefs.New(api.CodeInvalidArgument, "line %d of %q is not a valid pattern", i+1, file).
				WithHint("Close each [ with a ], and put a path after each !.")
		}
		patterns = append(patterns, found...)
	}
	for _, pattern := range patterns {
		if exception, ok := strings.CutPrefix(pattern, "!"); ok {
			r.exceptions = append(r.exceptions, exception)
		}
	}
	r.file = filepath.Base(file)
	r.matcher, err = patternmatcher.New(patterns)
	return err
}

// areValidPatterns also uses the patterns, since some faults only show when one is compiled.
func areValidPatterns(patterns []string) bool {
	matcher, err := patternmatcher.New(append([]string{"name"}, patterns...))
	if err != nil {
		return false
	}
	// An exception is only tried on a path that is ignored so far, and another pattern on one that is not.
	_, errIgnored := matcher.MatchesOrParentMatches("name")
	_, errOther := matcher.MatchesOrParentMatches("other")
	return errIgnored == nil && errOther == nil
}

// judge returns the verdict on a path, given that on its folder.
func (r *ignoreRules) judge(rel string, folder verdict) verdict {
	r.mu.Lock()
	defer r.mu.Unlock()
	if folder.isHidden || (r.hide != nil && r.hide(rel)) {
		return verdict{isHidden: true}
	}
	return r.match(rel, folder)
}

// match is judge for .dockerignore alone. The caller holds mu.
func (r *ignoreRules) match(rel string, folder verdict) verdict {
	if r.matcher == nil {
		return verdict{}
	}
	isIgnored, matches, err := r.matcher.MatchesUsingParentResults(rel, folder.matches)
	return verdict{isIgnored: isIgnored || err != nil, matches: matches}
}

func (r *ignoreRules) ignores(rel string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	var last verdict
	reached := ""
	for name := range strings.FieldsFuncSeq(path.Join("/", rel), func(c rune) bool { return c == '/' }) {
		reached = path.Join(reached, name)
		last = r.match(reached, last)
	}
	return last.isIgnored
}

// mayExceptBelow reports whether a "!" pattern can bring back a path in an ignored folder.
func (r *ignoreRules) mayExceptBelow(rel string) bool {
	return slices.ContainsFunc(r.exceptions, func(exception string) bool {
		return copysource.MayMatchBelow(exception, rel)
	})
}
