package cache

import (
	"context"
	"io/fs"
	"os"
	"syscall"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/progress"
)

func fillWith(ctx context.Context, folder Folder, before func()) error {
	return folder.Fill(ctx, func() bool { return folder.Has("file") }, func() error {
		before()
		return folder.PutBytes("file", []byte("content"))
	})
}

func TestDeletedWhileFilling(t *testing.T) {
	folder, tries := Folder{t.TempDir(), "folder"}, 0
	err := fillWith(t.Context(), folder, func() {
		if tries++; tries == 1 {
			_ = os.RemoveAll(folder.Root)
		}
	})
	if err != nil || !folder.Has("file") {
		t.Fatalf("after %d tries: %v", tries, err)
	}
}

func TestWaitingIsShownAndCanBeCancelled(t *testing.T) {
	folder := Folder{t.TempDir(), "folder"}
	err := fillWith(t.Context(), folder, func() {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		ctx = progress.With(ctx, func(progress.Event) { cancel() })
		err := fillWith(ctx, folder, func() { t.Error("two fills ran at once") })
		if !errdefs.Is(err, api.CodeCancelled) {
			t.Errorf("the second fill gave %v", err)
		}
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestSharedWhateverTheUmask(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o077))
	folder := Folder{t.TempDir(), "folder"}
	if err := os.Chmod(folder.Root, 0o775); err != nil {
		t.Fatal(err)
	}
	if err := fillWith(t.Context(), folder, func() {}); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]fs.FileMode{".": 0o775, "file": 0o444} {
		if info, err := os.Stat(folder.Path(name)); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s: %v, %v; want mode %v", name, info, err, want)
		}
	}
}

func TestGarbageOfAKilledFillIsRemoved(t *testing.T) {
	folder := Folder{t.TempDir(), "folder"}
	if err := os.MkdirAll(folder.Path(".partial-1"), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := fillWith(t.Context(), folder, func() {}); err != nil || folder.Has(".partial-1") {
		t.Fatalf("garbage remains, or %v", err)
	}
}
