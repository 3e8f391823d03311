package main

import (
	"os"
	"path/filepath"
	"testing"
)

func TestPagesAreCurrent(t *testing.T) {
	pages, err := generate()
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range pages {
		got, err := os.ReadFile(filepath.Join("../../../../docs/reference", name))
		if err != nil || string(got) != want {
			t.Errorf("docs/reference/%s is stale or missing: run `make generate`, "+
				"and note any change to a tool in CHANGELOG.md", name)
		}
	}
}
