package copysource

import (
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/moby/patternmatcher"
)

// FuzzPattern holds a pattern to Docker's matcher, and MayMatchBelow to the pattern.
func FuzzPattern(f *testing.F) {
	for _, text := range []string{
		"*.go", "**/*.go", "**.go", "a/**", "a/**/c.go", "a**", "**", "?/b", "[^b]/*", `a\*`, "[", "a.+(b)", "é/*",
	} {
		for _, file := range []string{"a", "a/b", "a/b/c.go", "c.go", "a*", "a.+(b)", "é/x"} {
			f.Add(text, file)
		}
	}
	// Docker hands some characters to its regular expression unescaped, and misreads ***.
	misread := regexp.MustCompile(`[^ -~é]|\\[^*?]|\*\*\*|(^|[^[])\^|\[.*[.+()|{}$*?]|^!|^ | $`)
	f.Fuzz(func(t *testing.T, text, file string) {
		compiled, err := compile(text)
		if err != nil || misread.MatchString(text) || text != path.Clean(text) || strings.Contains(file, "\n") ||
			file == "" || "/"+file != path.Clean("/"+file) {
			return
		}
		matches := compiled.expression.MatchString(file)
		if dir := path.Dir(file); matches && dir != "." && !MayMatchBelow(text, dir) {
			t.Errorf("%q matches %q, but its folder would be skipped", text, file)
		}
		dockers, err := patternmatcher.New([]string{text})
		if err != nil {
			return
		}
		want, err := dockers.MatchesOrParentMatches(file)
		for dir := path.Dir(file); dir != "."; dir = path.Dir(dir) {
			matches = matches || compiled.expression.MatchString(dir)
		}
		if err == nil && matches != want {
			t.Errorf("%q on %q: got %t, want %t", text, file, matches, want)
		}
	})
}
