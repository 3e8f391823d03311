package rootfs

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// packedNames packs a folder of empty files, and returns the names in the tar.
func packedNames(t *testing.T, files ...string) string {
	t.Helper()
	dir := t.TempDir()
	for _, file := range files {
		path := filepath.Join(dir, file)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, nil, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	var packed bytes.Buffer
	if err := Pack(&packed, dir); err != nil {
		t.Fatal(err)
	}
	var names []string
	entries := tar.NewReader(&packed)
	for {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return strings.Join(names, " ")
		}
		if err != nil {
			t.Fatal(err)
		}
		names = append(names, header.Name)
	}
}

func TestOnlyTheFolderLostAndFoundIsLeftOut(t *testing.T) {
	if got := packedNames(t, "lost+found/1", "usr/sh"); got != "./ usr/ usr/sh" {
		t.Errorf("with a folder of that name, got %s", got)
	}
	if got := packedNames(t, "lost+found", "usr/sh"); got != "./ lost+found usr/ usr/sh" {
		t.Errorf("with a file of that name, got %s", got)
	}
}
