package alias

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
	"github.com/mirage/mirage/tests/rig"
)

func TestGuestDir(t *testing.T) {
	mounts := []vm.Mount{{Host: "/home/me/src/deep", Guest: "/deep"}, {Host: "/home/me/src", Guest: "/src"}}
	for host, want := range map[string]string{
		"/home/me/src":        "/src",
		"/home/me/src/a/b":    "/src/a/b",
		"/home/me/src/deep/c": "/deep/c",
		"/home/me/src2":       "",
		"/home/me":            "",
	} {
		if got := GuestDir(mounts, host); got != want {
			t.Errorf("%s: got %q, want %q", host, got, want)
		}
	}
}

func TestScriptKeepsWordsApart(t *testing.T) {
	folder := Folder(t.TempDir())
	launcher := []string{"printf", "[%s]", "it's $HOME"}
	if err := folder.Set(Alias{Name: "py", VM: "dev", Command: []string{"python"}}, launcher); err != nil {
		t.Fatal(err)
	}
	got, err := exec.CommandContext(t.Context(), folder.Script("py"), "a b", "").Output()
	if string(got) != "[it's $HOME][py][a b][]" {
		t.Fatalf("got %q, %v", got, err)
	}
}

func TestScriptFindsTheHomeThatHoldsIt(t *testing.T) {
	parent, err := filepath.EvalSymlinks(t.TempDir())
	rig.Must(t, err)
	first, moved := filepath.Join(parent, "it's first"), filepath.Join(parent, "moved $HOME")
	printHome := []string{"sh", "-c", `printf %s "$MIRAGE_HOME"`}
	rig.Must(t, In(store.Home{Dir: first}).Set(Alias{Name: "py", Command: []string{"python"}}, printHome))
	rig.Must(t, os.WriteFile(filepath.Join(first, "home.json"), nil, 0o600))
	rig.Must(t, os.Rename(first, moved))

	link, loose := filepath.Join(parent, "link"), filepath.Join(parent, "loose")
	rig.Must(t, os.Symlink(In(store.Home{Dir: moved}).Script("py"), link))
	rig.Must(t, os.Link(In(store.Home{Dir: moved}).Script("py"), loose))
	inMovedHome := In(store.Home{Dir: moved}).Script("py")
	for script, want := range map[string]string{inMovedHome: moved, link: moved, loose: first} {
		home, err := exec.CommandContext(t.Context(), script).Output()
		rig.Must(t, err)
		rig.Equal(t, "the home of "+script, string(home), want)
	}
}

func TestOtherFilesAreLeftAlone(t *testing.T) {
	folder := Folder(t.TempDir())
	if err := os.WriteFile(folder.Script("mine"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]api.Code{"mine": api.CodeAlreadyExists, "../up": api.CodeInvalidArgument} {
		if err := folder.Set(Alias{Name: name, Command: []string{"true"}}, nil); !errdefs.Is(err, want) {
			t.Errorf("setting %s: got %v", name, err)
		}
	}
	err := folder.Remove("mine")
	if !errdefs.Is(err, api.CodeNotFound) || !exists(folder.Script("mine")) || len(folder.Names()) != 0 {
		t.Errorf("removing a file that is no alias: got %v", err)
	}
}
