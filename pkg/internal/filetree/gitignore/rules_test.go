package gitignore

import (
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/internal/filetree/wildmatch"
)

// Package tree compares the results with those of git.

func FuzzShortcutsChangeNoMatch(f *testing.F) {
	f.Add("*.o\n!a/**\n\\#x\\ \n[a-\n**/B.o\n[[:upper:]]]", "a/b.o", true)
	slowRules := strings.Repeat("*a", 40) + "*b*\n" + strings.Repeat("**/a*/", 40) + "b*"
	f.Add(slowRules, strings.Repeat("a", 200)+strings.Repeat("/a", 200), false)
	f.Fuzz(func(t *testing.T, content, name string, ignoreCase bool) {
		if ignoreCase {
			name = wildmatch.Lower(name)
		}
		for _, r := range parseRules(content, ignoreCase) {
			if r.matches(name, ignoreCase) != wildmatch.Compile(r.pattern, ignoreCase).Match(name) {
				t.Errorf("the prefix %q or the suffix %q of %q rules out %q", r.prefix, r.suffix, r.pattern, name)
			}
		}
	})
}
