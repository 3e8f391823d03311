package rig

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"
)

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Equal ends the test unless got is want.
func Equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// Contains ends the test unless text holds all that is wanted.
func Contains(t testing.TB, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Fatalf("want %q in:\n%s", want, text)
		}
	}
}

// Glob returns the paths that match a pattern.
func Glob(t testing.TB, pattern string) []string {
	t.Helper()
	paths, err := filepath.Glob(pattern)
	Must(t, err)
	return paths
}

// AssertEmpty checks that no process, VM, temporary folder, name or socket is left. It reads
// the folders itself, since a mirage command would first clear leftovers away.
func (h *Home) AssertEmpty() {
	h.t.Helper()
	h.AwaitQuiet()
	dirs := []string{"vms", "scratch", "trash", "tmp", "names", "trash-items", "expiry", "run", "baselines"}
	for _, dir := range dirs {
		if left := Glob(h.t, h.Path(dir, "*")); len(left) > 0 {
			h.t.Fatalf("left behind: %q", left)
		}
	}
}

// Decode ends the test unless text is JSON for a T.
func Decode[T any](t testing.TB, text []byte) (value T) {
	t.Helper()
	if err := json.Unmarshal(text, &value); err != nil {
		t.Fatalf("%v in %.500s", err, text)
	}
	return value
}
