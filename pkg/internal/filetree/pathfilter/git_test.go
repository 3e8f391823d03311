package pathfilter

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/gitignore"
	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo/gittest"
)

// newHome returns a folder in which a script has run. It is also the user's home.
func newHome(t gittest.T, base, script string) string {
	t.Helper()
	return gittest.Folder(t, base, "export HOME=$PWD; unset GIT_CONFIG_GLOBAL XDG_CONFIG_HOME\n"+script)
}

func userEnv(home string) []string {
	return []string{"HOME=" + home, "GIT_CONFIG_SYSTEM=" + home + "/system-config"}
}

func write(t gittest.T, path, content string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatalf("%v", err)
	}
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		t.Fatalf("%v", err)
	}
}

// walked returns the files that a filter leaves.
func walked(t gittest.T, home, top string, filter Filter) (files []string) {
	t.Helper()
	err := Walker{Filter: filter, GitEnv: userEnv(home)}.Walk(top, func(entry Entry) error {
		if !entry.IsDir() {
			files = append(files, entry.Path)
		}
		return nil
	})
	if err != nil {
		t.Fatalf("%v", err)
	}
	return files
}

// listedByGit asks git in dir, and again in each repository that it lists.
func listedByGit(t gittest.T, home, dir string) (files []string) {
	t.Helper()
	cmd := gittest.Command(t, dir, "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard")
	cmd.Env = userEnv(home)
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("git ls-files: %v", err)
	}
	for name := range strings.FieldsFuncSeq(string(output), func(r rune) bool { return r == 0 }) {
		path := filepath.Join(dir, name)
		if info, err := os.Lstat(path); err != nil || !info.IsDir() {
			files = append(files, name)
			continue
		}
		for _, inner := range listedByGit(t, home, path) {
			files = append(files, filepath.Join(name, inner))
		}
	}
	slices.SortFunc(files, Compare)
	return files
}

// compareWithGit returns the files that both keep.
func compareWithGit(t gittest.T, home, dir string) []string {
	t.Helper()
	got := walked(t, home, dir, Filter{Gitignore: true, Exclude: []string{".git"}})
	if want := listedByGit(t, home, dir); !slices.Equal(got, want) {
		t.Fatalf("in %s:\n got %q\ngit has %q", dir, got, want)
	}
	return got
}

func TestGitignoreKeepsWhatGitLists(t *testing.T) {
	home := newHome(t, t.TempDir(), `
		git init -q repo; cd repo
		for name in nested module; do git init -q a/$name; git -C a/$name commit -q --allow-empty -m first; done
		git update-index --add a/module; mv .git/index .git/first-index`)
	repo := home + "/repo"
	own := strings.Split("a/x.o a/x.c a/B/x.o a/B/y a/B/c/y a/c a/{y} a/b.o/z b/y b/Y.O c é #y !y", " ")
	for _, name := range slices.Concat(own, []string{"a/nested/x.o", "a/nested/b/y", "a/module/x.o", "a/module/c"}) {
		write(t, filepath.Join(repo, name), "")
	}
	lines := rapid.SliceOfN(rapid.SampledFrom(strings.Split(
		`*.o,!x.o,b/,/b,B/,c,c/,!c,a/B,a/b/y,**/y,B/**,!y,*,!*/,{y},x.[co],a/**/y,?,??,/a,!/a/,.*,[[:upper:]]*,`+
			`nested,module/,#y,\#y,\!y,y  ,c`+"\r"+`,*/c,**/,a/*,!B,/*,**/c/**`, ",")), 0, 3)
	ignoreFiles := []string{
		"../.config/git/ignore", ".git/info/exclude", ".gitignore", "a/.gitignore", "a/B/.gitignore",
		"a/nested/.gitignore", "a/module/.git/info/exclude",
	}

	rapid.Check(t, func(t *rapid.T) {
		for _, file := range ignoreFiles {
			start := rapid.SampledFrom([]string{"", "\ufeff"}).Draw(t, "start")
			write(t, filepath.Join(repo, file), start+strings.Join(lines.Draw(t, file), "\n"))
		}
		tracked := rapid.SliceOfN(rapid.SampledFrom(own), 0, 3).Draw(t, "tracked")
		script := "cp .git/first-index .git/index; git update-index --add --"
		for _, name := range tracked {
			script += " '" + name + "'"
		}
		write(t, repo+"/.git/config", fmt.Sprintf("[core]\nignoreCase = %t\n", rapid.Bool().Draw(t, "ignoreCase")))
		gittest.Sh(t, repo, script)
		top := rapid.SampledFrom([]string{".", ".", "a", "a/B", "a/nested/b"}).Draw(t, "top")
		compareWithGit(t, home, filepath.Join(repo, top))
	})
}

func TestGitignoreReadsPatternsAsGitDoes(t *testing.T) {
	home := newHome(t, t.TempDir(), "git init -q repo")
	repo := home + "/repo"
	const names = "a,b,A,ab,aB,a b,a ,1,-,],[,!,^,:,\\,*,é,\xe9,\t,\v,d/a,d/A,d/d/a,d/d/d/b,D2/a"
	for name := range strings.SplitSeq(names, ",") {
		write(t, filepath.Join(repo, name), "")
	}
	member := rapid.SampledFrom(strings.Split(
		`a b A - ] [ ! ^ : \ \] / é a-c A-Z c-a --a [:upper:] [:lower:] [:alpha:] [:digit:] [:punct:] [:space:] `+
			`[:blank:] [:cntrl:] [:graph:] [:print:] [:alnum:] [:xdigit:] [:nope:] [:a`, " "))
	set := rapid.Map(rapid.SliceOfN(member, 1, 3), func(members []string) string {
		return "[" + strings.Join(members, "") + "]"
	})
	// Versions of git disagree on a ** that follows a letter, so there is none.
	const choices = `a,b,A,d,d/,/,?,*?,?*,a*,*/,/**/,/**,\, ,\ ,[,\*,\A,é`
	piece := rapid.OneOf(set, rapid.SampledFrom(strings.Split(choices, ",")))
	pieces := rapid.Map(rapid.SliceOfN(piece, 1, 3), func(pieces []string) string { return strings.Join(pieces, "") }).
		Filter(func(pattern string) bool { return strings.Count(pattern, "**") == strings.Count(pattern, "/**") })

	rapid.Check(t, func(t *rapid.T) {
		write(t, repo+"/.git/info/exclude", strings.Join(rapid.SliceOfN(pieces, 3, 3).Draw(t, "patterns"), "\n"))
		write(t, repo+"/.git/config", fmt.Sprintf("[core]\nignoreCase = %t\n", rapid.Bool().Draw(t, "ignoreCase")))
		compareWithGit(t, home, repo)
	})
}

func TestGitignoreFindsEveryIgnoreFile(t *testing.T) {
	const include = `printf '[core]\nexcludesFile = ~/list\n' > ~/part; git config --global `
	for name, c := range map[string]struct{ script, want string }{
		"the default file":   {"mkdir -p ~/.config/git; cp ~/list ~/.config/git/ignore", "a"},
		"a linked one":       {"mkdir -p ~/.config/git; ln -s ~/list ~/.config/git/ignore", "a"},
		"the user's setting": {"git config --global core.excludesFile '~/list'", "a"},
		"the system's":       {"git config -f ~/system-config core.excludesFile ~/list", "a"},
		"a relative path":    {"git config core.excludesFile ../list", "a"},
		"an empty setting": {
			"git config --global core.excludesFile ~/list; git config core.excludesFile ''", ".env a",
		},
		"a missing file": {"git config core.excludesFile /missing/list", ".env a"},
		"an include":     {include + "include.path part", "a"},
		"this folder":    {include + "'includeIf.gitdir:~/repo/.path' part", "a"},
		"in any case":    {include + "includeIf.gitdir/i:REPO/.path part", "a"},
		"another folder": {include + "'includeIf.gitdir:~/work/.path' part", ".env a"},
		"this branch":    {include + "'includeIf.onbranch:ma*.path' part", "a"},
		"another branch": {include + "includeIf.onbranch:next.path part", ".env a"},
		"a remote": {
			include + "'includeIf.hasconfig:remote.*.url:https://a.test/**.path' part; " +
				"git remote add o https://a.test/x/y", "a",
		},
		"a worktree's setting": {
			"git config extensions.worktreeConfig true; git config --worktree core.excludesFile ~/list", "a",
		},
		"a linked worktree": {
			`git add a; git commit -qm first; cd ..; mv repo main; git -C main worktree add -q ../repo
			touch repo/.env; printf '.env\na\n' > main/.git/info/exclude`, "a",
		},
		"a .gitignore that is a link": {"ln -s ~/list .gitignore", ".env .gitignore a"},
		"a large file": {
			"seq -f 'generated/%g.*' 200000 > .gitignore; cat ~/list >> .gitignore", ".gitignore a",
		},
		"a long line":   {"printf '[%05000d.]env' 0 > .gitignore", ".gitignore a"},
		"an empty .git": {"mkdir -p d/.git; touch d/.env; cp ~/list .git/info/exclude", "a"},
		"a split index": {"git add a; git update-index --split-index; echo '*' > .gitignore", "a"},
	} {
		t.Run(name, func(t *testing.T) {
			home := newHome(t, t.TempDir(), "echo .env > list; git init -q repo; cd repo; touch .env a\n"+c.script)
			if got := strings.Join(compareWithGit(t, home, home+"/repo"), " "); got != c.want {
				t.Errorf("got %s, want %s", got, c.want)
			}
		})
	}
}

func TestGitignoreOutsideARepository(t *testing.T) {
	home := newHome(t, t.TempDir(), `mkdir -p .config/git plain/d; echo .env > .config/git/ignore
		cd plain; echo '*.o' > .gitignore; touch .env d/a.o d/a.c; ln -s plain/d ../link`)
	got := walked(t, home, home+"/plain", Filter{Gitignore: true})
	if want := []string{".gitignore", "d/a.c"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	gittest.Sh(t, home, "git init -q plain")
	compareWithGit(t, home, home+"/link")
}

func TestGitignoreDoesNotGuess(t *testing.T) {
	for script, want := range map[string]api.Code{
		"echo damaged > .git/index":                                       api.CodeInvalidArgument,
		"echo damaged > .git/config":                                      api.CodeInvalidArgument,
		"git config include.path config":                                  api.CodeInvalidArgument,
		fmt.Sprintf("truncate -s %d .gitignore", gitignore.MaxFileSize+1): api.CodeLimitExceeded,
	} {
		home := newHome(t, t.TempDir(), "git init -q; echo '*' > .gitignore; "+script)
		walker := Walker{Filter: Filter{Gitignore: true}, GitEnv: userEnv(home)}
		err := walker.Walk(home, func(Entry) error { return nil })
		if !errdefs.Is(err, want) {
			t.Errorf("%s: got %v, want %s", script, err, want)
		}
	}
}

func TestRulesStayOutOfGitFolders(t *testing.T) {
	home := newHome(t, t.TempDir(), `
		git init -q repo; cd repo; git commit -q --allow-empty -m first; git gc -q; git branch build/faster
		git clone -q . nested; git -C nested branch build/nested
		git submodule -q add "$PWD" module; git -C module branch build/module
		git clone -q --bare . vendor/bare; git -C vendor/bare branch build/bare
		git -C vendor/bare worktree add -q tree
		mkdir build vendor/bare/tree/build; touch build/out vendor/bare/tree/build/out
		mkdir -p ~/.config/git; printf 'build\n*.idx\n**/heads\nHEAD\n.*\n' > ~/.config/git/ignore`)
	repo := home + "/repo"
	for _, c := range []struct {
		top    string
		filter Filter
		// leftOut has a part of the path of each file that the filter leaves out.
		leftOut string
	}{
		{".", Filter{Gitignore: true}, "build/out"},
		{".", Filter{Exclude: []string{"build", "*.idx", "**/heads", "*/HEAD", "vendor/**/config"}}, "build/out"},
		{".", Filter{Exclude: []string{".git"}}, ".git/ module/.git tree/.git"},
		{".", Filter{Exclude: []string{"nested/.git/hooks"}}, "nested/.git/hooks/"},
		{".", Filter{Exclude: []string{"**/.git/**/*.idx", "!.git/**"}}, "nested/.git/objects/pack/*.idx"},
		{".", Filter{Exclude: []string{"vendor/{bare,other}/hooks/"}}, "bare/hooks/"},
		{".git", Filter{Gitignore: true, Exclude: []string{"build", "**/*.idx"}}, ""},
		{".git/refs", Filter{Gitignore: true, Exclude: []string{"build"}}, "build/faster"},
		{"vendor/bare", Filter{Gitignore: true, Exclude: []string{"*.idx", "/hooks"}}, "hooks/ build/out"},
	} {
		top := filepath.Join(repo, c.top)
		want := slices.DeleteFunc(walked(t, home, top, Filter{}), func(path string) bool {
			return slices.ContainsFunc(strings.Fields(c.leftOut), func(part string) bool {
				before, after, _ := strings.Cut(part, "*")
				return strings.Contains(path, before) && strings.HasSuffix(path, after)
			})
		})
		if got := walked(t, home, top, c.filter); !slices.Equal(got, want) {
			t.Errorf("%s with %+v:\n got %q\nwant %q", c.top, c.filter, got, want)
		}
	}
}
