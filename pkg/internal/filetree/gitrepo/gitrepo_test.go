package gitrepo

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo/gittest"
)

// listedByGit returns what git reads in a file, and whether it accepts the file.
func listedByGit(t gittest.T, file string) (Config, bool) {
	cmd := gittest.Command(t, "/", "git", "config", "--file=-", "--list", "--null", "--no-includes")
	cmd.Stdin = strings.NewReader(file)
	output, err := cmd.Output()
	var config Config
	for entry := range strings.SplitSeq(string(output), "\x00") {
		key, value, hasValue := strings.Cut(entry, "\n")
		if !hasValue {
			value = "true"
		}
		if key != "" {
			config = append(config, Setting{Key: key, Value: value})
		}
	}
	return config, err == nil
}

func TestConfigReadsAsGitReadsIt(t *testing.T) {
	value := rapid.SliceOfN(rapid.SampledFrom([]string{
		"x", "x", "y", " ", `"`, `"a;b"`, `\`, "\\\n", "\\\r\n", `\n`, `\"`, `\\`, "#", ";", "[b]", "=", "é",
	}), 0, 4)
	line := rapid.OneOf(
		rapid.SampledFrom([]string{
			"[a]", "[A.B]", `[a "S.t"]`, `[a  "q\"\x"]`, `[a ""]`, "[b] k = v", "[a][b]k", "[ a]", "[a b]",
			"", "# c \\", " ; c", "flag", "Flag-2 ", "\rk=1",
		}),
		rapid.Map(value, func(parts []string) string { return " Key = " + strings.Join(parts, "") }),
	)
	accepted := 0
	rapid.Check(t, func(t *rapid.T) {
		file := rapid.SampledFrom([]string{"", "\ufeff"}).Draw(t, "mark") + "[top]\n" +
			strings.Join(
				rapid.SliceOfN(line, 0, 4).Draw(t, "lines"),
				rapid.SampledFrom([]string{"\n", "\r\n"}).Draw(t, "end"),
			)
		want, ok := listedByGit(t, file)
		got, err := ParseConfig([]byte(file))
		if ok != (err == nil) || ok && !slices.Equal(got, want) {
			t.Fatalf("%q: got %q and %v; git reads %q and accepts it: %t", file, got, err, want, ok)
		}
		if !ok {
			return
		}
		accepted++
		if again, _ := listedByGit(t, string(got.Encode())); !slices.Equal(again, want) {
			t.Fatalf("git reads %q in %q", again, got.Encode())
		}
	})
	if accepted == 0 {
		t.Error("git accepted no file, so nothing was compared")
	}
}

func FuzzParseConfig(f *testing.F) {
	f.Add("[core]\n\tbare = false # no\n[remote \"a.b\"]\n\turl = \"x \\\n y\"\n\tmirror\n")
	f.Fuzz(func(t *testing.T, file string) {
		config, err := ParseConfig([]byte(file))
		if err != nil {
			return
		}
		again, err := ParseConfig(config.Encode())
		if err != nil || !slices.Equal(again, config) {
			t.Fatalf("%q became %q: %v", config, again, err)
		}
	})
}

const manyFiles = `mkdir -p a/deep b
for n in $(seq 200); do echo $n > a/deep/file-$n; done
echo one > b/.env; echo two > untracked; git add a b
`

func TestIndexListsWhatGitTracks(t *testing.T) {
	for name, script := range map[string]string{
		"version 2": "git init -q;" + manyFiles,
		"version 3": "git init -q;" + manyFiles + "touch later; git add -N later",
		"version 4": "git init -q;" + manyFiles + "git update-index --index-version 4",
		"sha256":    "git init -q --object-format=sha256;" + manyFiles,
		"split": "git init -q; git config splitIndex.maxPercentChange 100;" + manyFiles +
			"echo old > b/.env; git add b; git update-index --split-index; " +
			"git rm -qf a/deep/file-7 a/deep/file-150; echo one > b/.env; touch new; git add b new",
		"linked worktree": "git init -q ../main-$$; git -C ../main-$$ commit -q --allow-empty -m first; " +
			`git -C ../main-$$ worktree add -q "$PWD" -b linked;` + manyFiles,
	} {
		t.Run(name, func(t *testing.T) {
			dir := gittest.Folder(t, t.TempDir(), script)
			repository, err := Find(filepath.Join(dir, "a", "deep"))
			if err != nil {
				t.Fatal(err)
			}
			index, err := repository.ReadIndex()
			if err != nil {
				t.Fatal(err)
			}
			got, want := slices.Sorted(maps.Keys(index.blobs)), strings.Fields(gittest.Sh(t, dir, "git ls-files"))
			if !slices.Equal(got, want) {
				t.Errorf("got %q, want %q", got, want)
			}
			if !index.Holds("b/.env", []byte("one\n")) || index.Holds("b/.env", []byte("old\n")) {
				t.Error("b/.env does not have its content")
			}
		})
	}
}

func FuzzParseIndex(f *testing.F) {
	dir := gittest.Folder(f, f.TempDir(), `git init -q; touch a ab; git add .; cp .git/index 2
		git update-index --index-version 4 --split-index; git rm -qf a; cp .git/index 4`)
	for _, name := range []string{"2", "4"} {
		seed, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil {
			f.Fatal(err)
		}
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		file, err := parseIndex(bytes.NewReader(data), int64(len(data)), 20)
		if err == nil && file.split != nil {
			if merged := file.split.merge(file.entries, file.entries); len(merged) > 2*len(file.entries) {
				t.Fatalf("%d entries became %d", len(file.entries), len(merged))
			}
		}
	})
}

func TestLoadConfigFollowsIncludesOnce(t *testing.T) {
	dir := gittest.Folder(t, t.TempDir(), `git init -q
		git config include.path ../common; git config includeIf.onbranch:x.path ../absent
		printf '[core]\nhooksPath = hooks\n[include]\npath = common\n' > common`)
	t.Setenv("GIT_CONFIG_GLOBAL", "/dev/null")
	repository, err := Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	loaded, err := repository.LoadConfig()
	want := []string{filepath.Join(dir, "common"), filepath.Join(dir, "absent")}
	if err != nil || loaded.Get("core.hookspath") != "hooks" || !slices.Equal(loaded.Included, want) {
		t.Errorf("got %+v and %v", loaded, err)
	}
}
