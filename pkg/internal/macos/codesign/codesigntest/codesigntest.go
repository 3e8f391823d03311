// Package codesigntest makes a real Mac program for tests.
package codesigntest

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Program returns a darwin/arm64 program with the ad-hoc signature of Go's linker,
// which is what `go install` gives.
func Program(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	const source = "package main\n\nfunc main() {}\n"
	if err := os.WriteFile(filepath.Join(dir, "main.go"), []byte(source), 0o600); err != nil {
		t.Fatal(err)
	}
	build := exec.CommandContext(t.Context(), "go", "build", "-ldflags=-s -w", "-o", "program", "main.go")
	build.Dir = dir
	build.Env = append(os.Environ(), "GOOS=darwin", "GOARCH=arm64", "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return filepath.Join(dir, "program")
}
