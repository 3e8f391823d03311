package buildfiles

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/guest/agenttest"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

func pathsOf(t *testing.T, files *Context, words string) ([]string, error) {
	t.Helper()
	prepared, err := Prepare(t.Context(), files, Downloader{}, copyOf(words))
	if err != nil {
		return nil, err
	}
	var paths []string
	for _, file := range prepared.items {
		if file.Type() != unix.S_IFDIR {
			paths = append(paths, file.location[1:])
		}
	}
	return paths, nil
}

func TestIgnoreFileAsPeopleSaveIt(t *testing.T) {
	const rules = "*.txt\n# a comment\n\n /src/ \n!src/sub/*.go\n.dockerignore\n"
	saved := map[string][]byte{
		"plain":  []byte(rules),
		"CRLF":   []byte(strings.ReplaceAll(rules, "\n", "\r\n")),
		"CR":     []byte(strings.ReplaceAll(rules, "\n", "\r")),
		"BOM":    textfile.UTF8.Encode([]byte(rules)),
		"UTF-16": textfile.UTF16LE.Encode([]byte(strings.ReplaceAll(rules, "\n", "\r\n"))),
	}
	guest := agenttest.Start(t)
	for name, content := range saved {
		t.Run(name, func(t *testing.T) {
			dir, root := slices.Concat(project, tree{"src/empty/"}).create(t), t.TempDir()
			must(t, os.WriteFile(filepath.Join(dir, ".dockerignore"), content, 0o644))
			must(t, upload(t, guest, dir, root, copyOf(". /")))
			wantTree(t, root, tree{"a.go=a", "src/sub/e.go=e"})
		})
	}
}

func TestBadIgnoreFiles(t *testing.T) {
	for file, words := range map[string]string{
		".dockerignore=a\r\n[b\r\n": "line 2",
		".dockerignore=!\n":         "line 1",
		".dockerignore=![z-a]\n":    "line 1",
		".dockerignore=a\x00b\x00":  "UTF-8",
		".dockerignore/":            "not a file",
		".dockerignore->gone":       "not a file",
	} {
		_, err := OpenContext(tree{file}.create(t), ContextOptions{})
		wantError(t, err, api.CodeInvalidArgument, words)
	}
}

func TestTheDockerfilesOwnIgnoreFileWins(t *testing.T) {
	dir := tree{".dockerignore=a", "ci/Own.dockerignore=b"}.create(t)
	own := open(t, dir, ContextOptions{Dockerfile: dir + "/ci/Own"})
	other := open(t, dir, ContextOptions{Dockerfile: dir + "/ci/Other"})
	if own.Ignores("a") || !own.Ignores("b/below") || !other.Ignores("a") || other.Ignores("b") || own.Ignores(".") {
		t.Error("the wrong rules are in force")
	}
}

func TestNothingReachesWhatIsLeftOut(t *testing.T) {
	dir := tree{
		".dockerignore=.*\nprivate\n!keys/id\n", ".env=x", "private/a=x", "keys/id=x", "ok=x",
		"links/env->../.env", "links/dir->/private", "links/key->../keys/id", "links/ok->../ok",
	}.create(t)
	files := open(t, dir, ContextOptions{Hide: func(rel string) bool { return rel == "keys" }})
	for _, source := range []string{".env", "private", "private/a", "links/env", "links/dir/a", "--parents private/a"} {
		_, err := pathsOf(t, files, source+" /")
		wantError(t, err, api.CodeNotFound, "is left out by .dockerignore")
	}
	for _, source := range []string{"keys", "keys/id", "links/key"} {
		_, err := pathsOf(t, files, source+" /")
		wantError(t, err, api.CodeDenied, "is hidden")
	}
	_, err := pathsOf(t, files, ".absent /")
	wantError(t, err, api.CodeNotFound, "is not in the build context")
	paths, err := pathsOf(t, files, ".e* private/* */a */id links/dir/* links/ok /")
	if err != nil || !slices.Equal(paths, []string{"ok"}) {
		t.Errorf("got %q, %v", paths, err)
	}
}

func TestIgnoredFoldersAreNotWalked(t *testing.T) {
	dir := tree{".dockerignore=node_modules\nvendor\n!vendor/keep\n", "node_modules/a/b=x", "vendor/other/c=x"}.create(t)
	var seen []string
	digestOf(t, dir, ContextOptions{Hide: func(rel string) bool {
		seen = append(seen, rel)
		return false
	}})
	slices.Sort(seen)
	if want := []string{".dockerignore", "node_modules", "vendor", "vendor/other"}; !slices.Equal(slices.Compact(seen), want) {
		t.Errorf("looked at %q", seen)
	}
}

func TestWhatChangesADigest(t *testing.T) {
	guest := agenttest.Start(t)
	for _, c := range []struct {
		name               string
		change             func(dir string) error
		inContext, inStage bool
	}{
		{"time", func(dir string) error { return os.Chtimes(dir+"/a", longAgo, longAgo) }, false, false},
		{"mode of the source folder", func(dir string) error { return os.Chmod(dir, 0o711) }, false, false},
		{"owner", func(dir string) error { return os.Chown(dir+"/a", 1, 0) }, false, true},
		{"capability", func(dir string) error {
			return unix.Setxattr(dir+"/a", "security.capability", []byte(netRaw), 0)
		}, false, true},
		{"content", func(dir string) error { return os.WriteFile(dir+"/a", []byte("y"), 0) }, true, true},
		{"zeros at the end", func(dir string) error { return os.Truncate(dir+"/empty", 1) }, true, true},
		{"mode", func(dir string) error { return os.Chmod(dir+"/a", 0o755) }, true, true},
		{"name", func(dir string) error { return os.Rename(dir+"/a", dir+"/b") }, true, true},
		{"empty folder", func(dir string) error { return os.Mkdir(dir+"/d", 0o755) }, true, true},
		{"target", func(dir string) error {
			_ = os.Remove(dir + "/link")
			return os.Symlink("b", dir+"/link")
		}, true, true},
	} {
		dir := tree{"a=x", "empty=", "link->a"}.create(t)
		digests := func() (string, string) {
			ofStage, err := DigestFrom(t.Context(), guest, dir, copyOf(". /"))
			must(t, err)
			return digestOf(t, dir, ContextOptions{}), ofStage
		}
		context1, stage1 := digests()
		must(t, c.change(dir))
		context2, stage2 := digests()
		if (context1 != context2) != c.inContext || (stage1 != stage2) != c.inStage {
			t.Errorf("%s: the context's changed: %t; the stage's: %t", c.name, context1 != context2, stage1 != stage2)
		}
	}
}

func TestSendNoticesAChange(t *testing.T) {
	guest := agenttest.Start(t)
	for _, after := range []tree{{"a=new"}, {"a=longer"}, {"a="}, {"a->b", "b=old"}, {"a/"}, {}} {
		dir := tree{"a=old"}.create(t)
		prepared, err := Prepare(t.Context(), open(t, dir, ContextOptions{}), Downloader{}, copyOf("a /"))
		must(t, err)
		must(t, os.Remove(dir+"/a"))
		after.createIn(t, dir)
		wantError(t, prepared.Send(t.Context(), guest, t.TempDir()), api.CodeConflict, `"a" in the build context changed`)
	}
}

func TestDigestCache(t *testing.T) {
	dir := tree{"a=old"}.create(t)
	options := ContextOptions{DigestCache: filepath.Join(t.TempDir(), "new/digests")}
	must(t, os.Chtimes(dir+"/a", longAgo, longAgo))
	stat := lstat(t, dir, "a")
	for !isSettled(&stat, time.Now()) {
		time.Sleep(10 * time.Millisecond)
	}
	right := digestOf(t, dir, options)

	// A false record shows that the file is not read again. Sending it finds the record out.
	cache := loadDigestCache(options.DigestCache)
	if _, found := cache.find(fingerprintOf(&stat)); !found {
		t.Fatal("the file's sum was not saved")
	}
	cache.add(fingerprintOf(&stat), contentSum{1})
	must(t, cache.save())
	files, err := OpenContext(dir, options)
	must(t, err)
	prepared, err := Prepare(t.Context(), files, Downloader{}, copyOf(". /"))
	must(t, err)
	wantError(t, prepared.Send(t.Context(), agenttest.Start(t), t.TempDir()), api.CodeConflict, "changed")
	must(t, files.Close())
	if prepared.Digest == right || digestOf(t, dir, options) != right {
		t.Error("the record was not used, or not dropped")
	}

	saved, err := os.ReadFile(options.DigestCache)
	must(t, err)
	saved[len(saved)-10]++
	for _, damaged := range [][]byte{saved, saved[:20], nil} {
		must(t, os.WriteFile(options.DigestCache, damaged, 0o600))
		if digestOf(t, dir, options) != right {
			t.Error("a damaged cache was believed")
		}
	}

	must(t, os.WriteFile(dir+"/a", []byte("new"), 0))
	must(t, os.Chtimes(dir+"/a", longAgo, longAgo))
	if digestOf(t, dir, options) == right {
		t.Error("an edit that kept the size and the mtime was missed")
	}
}

func TestAFileIsSettledAfterATickOfItsClock(t *testing.T) {
	now := time.Unix(1000, 500_000_000)
	for age, want := range map[time.Duration]bool{
		-time.Hour:              false,
		10 * time.Millisecond:   false,
		200 * time.Millisecond:  true,
		1500 * time.Millisecond: false, // a whole second, as on FAT
		3500 * time.Millisecond: true,
	} {
		stat := unix.Stat_t{Ctim: unix.NsecToTimespec(now.Add(-age).UnixNano())}
		if isSettled(&stat, now) != want {
			t.Errorf("at the age of %v, want %t", age, want)
		}
	}
}
