package partialfile

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expectNames(t *testing.T, dir, want string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	check(t, err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	if got := strings.Join(names, " "); got != want {
		t.Errorf("the folder holds %q, want %q", got, want)
	}
}

// abandon leaves what a writer that is killed would.
func abandon(t *testing.T, dir, target string, create func(int, string) (Partial, error)) string {
	folder, err := os.Open(dir)
	check(t, err)
	defer folder.Close()
	partial, err := create(int(folder.Fd()), target)
	check(t, err)
	check(t, unix.Close(partial.FD))
	return partial.Name
}

func TestARetryClearsOnlyItsOwnPartialFile(t *testing.T) {
	for _, target := range []string{"web.mirage", "x" + strings.Repeat("é", 127)} {
		dir := t.TempDir()
		abandon(t, dir, "other", Create)
		abandon(t, dir, target, Create)
		check(t, WriteFile(dir+"/"+target, []byte("whole"), 0o600))
		expectNames(t, dir, "other.mirage-partial "+target)
	}
}

func TestARetryClearsAPartialFolder(t *testing.T) {
	dir := t.TempDir()
	partial := dir + "/" + abandon(t, dir, "tree", Mkdir)
	check(t, os.MkdirAll(partial+"/locked/inner", 0o755))
	check(t, os.Chmod(partial+"/locked", 0))
	check(t, os.Symlink(dir, partial+"/link"))
	abandon(t, dir, "tree", Mkdir)
	expectNames(t, dir, "tree.mirage-partial")
	expectNames(t, partial, "")
}

func TestAFailedWriteLeavesTheOldFile(t *testing.T) {
	dir, failure := t.TempDir(), errors.New("failed")
	check(t, os.WriteFile(dir+"/f", []byte("old"), 0o600))
	err := Replace(dir+"/f", 0o600, func(*os.File) error {
		expectNames(t, dir, "f f.mirage-partial")
		return failure
	})
	if content, _ := os.ReadFile(dir + "/f"); !errors.Is(err, failure) || string(content) != "old" {
		t.Errorf("got %v and %q", err, content)
	}
	expectNames(t, dir, "f")
}

func TestALinkWithThePartialNameIsNotFollowed(t *testing.T) {
	dir := t.TempDir()
	check(t, os.Symlink("elsewhere", dir+"/f"+Suffix))
	check(t, WriteFile(dir+"/f", nil, 0o600))
	expectNames(t, dir, "f f.mirage-partial")
}

func TestWritersOfOneTargetLeaveEachOtherAlone(t *testing.T) {
	dir := t.TempDir()
	var writers sync.WaitGroup
	for writer := range 8 {
		writers.Go(func() {
			for range 20 {
				err := WriteFile(dir+"/f", []byte(strconv.Itoa(writer)), 0o600)
				if content, _ := os.ReadFile(dir + "/f"); err != nil || len(content) != 1 {
					t.Errorf("got %v and %q", err, content)
				}
			}
		})
	}
	writers.Wait()
	expectNames(t, dir, "f")
}
