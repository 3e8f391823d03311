package images

import (
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

func TestANameHasOneSpelling(t *testing.T) {
	for typed, want := range map[string]string{
		"app":                          "app",
		"My_App.":                      "My_App.",
		"app:latest":                   "app",
		"App:V1":                       "App:V1",
		"docker.io/library/app":        "app",
		"index.docker.io/me/app:1":     "me/app:1",
		"me/app":                       "me/app:latest",
		"ghcr.io/me/app:1":             "ghcr.io/me/app:1",
		"localhost:5000/app":           "localhost:5000/app:latest",
		"[::1]:5000/app:1":             "[::1]:5000/app:1",
		strings.Repeat("a", 64):        strings.Repeat("a", 64) + ":latest",
		"docker.io/library/app:LATEST": "app:LATEST",
	} {
		if got, err := CanonicalName(typed); got != want || err != nil {
			t.Errorf("%s: got %q and %v, want %q", typed, got, err, want)
		}
	}
	for _, typed := range []string{
		"", ":1", "app:", "app:1:2", "-app", "../app", "me/../app", "/app", "me/App", "app=1", "a+b", "app:^V",
		"default@arm64", "app:1@sha256:" + strings.Repeat("0", 64), "app 1", "app\n", "é",
		"me/" + strings.Repeat("a", 200) + ":" + strings.Repeat("A", 40),
	} {
		if got, err := CanonicalName(typed); !errdefs.Is(err, api.CodeInvalidArgument) {
			t.Errorf("%q: got %q and %v, want a refusal", typed, got, err)
		}
	}
}

func checkFolderLeadsBack(t rapid.TB, typed string) {
	canonical, err := CanonicalName(typed)
	if err != nil {
		return
	}
	folder := folderOf(canonical)
	if strings.ContainsAny(folder, "/:@\x00") || folder[0] == '.' || len(folder) > maxFolderName {
		t.Fatalf("%q gets the folder %q", typed, folder)
	}
	if back := Name(store.Frozen{Name: folder}); back != canonical {
		t.Fatalf("%q comes back as %q", canonical, back)
	}
	if again, err := CanonicalName(canonical); again != canonical {
		t.Fatalf("%q becomes %q (%v)", canonical, again, err)
	}
}

func TestFoldersDifferInMoreThanCaseWhereTagsDo(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		repository := rapid.StringMatching(`(a\.io(:50)?/)?(me/)?[ab]{2}`).Draw(t, "repository")
		tags := rapid.SliceOfN(rapid.StringMatching(`[aA_]{1,2}`), 2, 2).Draw(t, "tags")
		first, second := repository+":"+tags[0], repository+":"+tags[1]
		checkFolderLeadsBack(t, first)
		if SameName(first, second) != (first == second) {
			t.Fatalf("%s and %s are mistaken", first, second)
		}
	})
}

func FuzzCanonicalName(f *testing.F) {
	f.Add("localhost:5000/me/app:V1")
	f.Add("docker.io/library/app:latest")
	f.Fuzz(func(t *testing.T, typed string) { checkFolderLeadsBack(t, typed) })
}
