package tree

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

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
		{".env* !.env.example", ".env.example", false, false},
	} {
		rules, err := Compile(strings.Fields(c.globs)...)
		if err != nil || rules.Match(c.path, c.isDir) != c.want {
			t.Errorf("%q on %q: want %v (error %v)", c.globs, c.path, c.want, err)
		}
	}
}

func TestCompileRefusesBadGlobs(t *testing.T) {
	for _, glob := range []string{"", "[", "{a", "!", strings.Repeat("a", MaxGlobLength+1), strings.Repeat("{a,b}", 30)} {
		if _, err := Compile(glob); !errdefs.Is(err, errdefs.InvalidArgument) {
			t.Errorf("%.20q: got %v", glob, err)
		}
	}
}

func TestGitignoreFromAnotherEditor(t *testing.T) {
	if got, want := parseGitignore("\ufeff*.o  \r\n# note\r\n\r\nout/\r\n", ""), parseGitignore("*.o\nout/", ""); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestWalkIgnoresWhatGitIgnores(t *testing.T) {
	repo := t.TempDir()
	git := func(dir string, args ...string) string {
		cmd := exec.CommandContext(t.Context(), "git", args...)
		cmd.Dir, cmd.Env = dir, []string{"HOME=" + repo, "GIT_CONFIG_NOSYSTEM=1"}
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("git %v: %v", args, err)
		}
		return string(out)
	}
	write := func(name, content string) {
		path := filepath.Join(repo, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	git(repo, "init", "-q")
	for _, name := range strings.Fields("a/x.o a/x.c a/b/x.o a/b/y a/b/c/y a/c a/{y} a/b.o/z b/y c") {
		write(name, "")
	}
	lines := rapid.SliceOfN(rapid.SampledFrom(strings.Fields("*.o !x.o b/ /b c c/ !c a/b **/y b/** !y * !*/ {y} x.[co] a/**/y ?")), 0, 4)
	rapid.Check(t, func(t *rapid.T) {
		for _, file := range []string{".git/info/exclude", ".gitignore", "a/.gitignore", "a/b/.gitignore"} {
			write(file, strings.Join(lines.Draw(t, file), "\n")+"\n!/a/")
		}
		var got []string
		err := Walk(filepath.Join(repo, "a"), Filter{Gitignore: true}, func(entry Entry) error {
			if !entry.IsDir() {
				got = append(got, entry.Path)
			}
			return nil
		})
		want := strings.Fields(git(filepath.Join(repo, "a"), "ls-files", "--others", "--exclude-standard"))
		slices.SortFunc(want, Compare)
		if err != nil || !slices.Equal(got, want) {
			t.Fatalf("got %v (%v), git has %v", got, err, want)
		}
	})
}

func FuzzGitignore(f *testing.F) {
	f.Add("*.o\n!a/**\n\\#x\\ \n[a-", "a/b.o")
	f.Fuzz(func(t *testing.T, content, name string) {
		if rules := parseGitignore(content, "sub/"); !strings.HasPrefix(name, "sub/") && rules.Match(name, true) {
			t.Errorf("the rules of sub/ match %q", name)
		}
	})
}
