package pathfilter

import (
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

func TestMatch(t *testing.T) {
	for _, c := range []struct {
		globs, path string
		isDir, want bool
	}{
		{".env", "a/b/.env", false, true},
		{".env", "a/.envrc", false, false},
		{"/.env", "a/.env", false, false},
		{"./.env", ".env", false, true},
		{"build/", "x/build", true, true},
		{"build/", "x/build", false, false},
		{"a/*.c", "x/a/m.c", false, false},
		{"src/**/*.{c,h}", "src/m.h", false, true},
		{"out/**", "out", true, false},
		{"out/**", "out/a/b", false, true},
		{"[[:upper:]]*", "a/Makefile", false, true},
		{"[[:upper:]]*", "a/u]", false, false},
		{"x[![:digit:][:punct:]]", "x{", false, false},
		{"x[![:digit:][:punct:]]", "xa", false, true},
		{".env* !.env.example", ".env.example", false, false},
	} {
		rules, err := Compile(strings.Fields(c.globs)...)
		if err != nil || rules.Match(c.path, c.isDir) != c.want {
			t.Errorf("%q on %q: want %v (error %v)", c.globs, c.path, c.want, err)
		}
	}
}

func TestCompileRefusesBadGlobs(t *testing.T) {
	tooLong := strings.Repeat("a", MaxGlobLength+1)
	for _, glob := range []string{"", "[", "{a", "!", tooLong, strings.Repeat("{a,b}", 30)} {
		if _, err := Compile(glob); !errdefs.Is(err, api.CodeInvalidArgument) {
			t.Errorf("%.20q: got %v", glob, err)
		}
	}
}
