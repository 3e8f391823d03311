package audit

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Query selects calls. Its text fields are globs, and empty ones match all.
type Query struct {
	VM, Op, Caller, Result string
	Since                  time.Time
	// Limit keeps only the newest. Zero keeps all.
	Limit int
}

// Read returns the last entry of each matching call, oldest first.
func (t Trail) Read(query Query) ([]Entry, error) {
	entries, seen := []Entry{}, map[string]bool{}
	enough := func() bool { return query.Limit > 0 && len(entries) == query.Limit }
	for _, file := range slices.Backward(append(t.fullFiles(), filepath.Join(t.dir, currentFile))) {
		if enough() {
			break
		}
		text, err := os.ReadFile(file)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for _, line := range slices.Backward(bytes.Split(text, []byte("\n"))) {
			var entry Entry
			if enough() || json.Unmarshal(line, &entry) != nil || seen[entry.ID] {
				continue
			}
			seen[entry.ID] = true
			if query.matches(entry) {
				entries = append(entries, entry)
			}
		}
	}
	slices.Reverse(entries)
	return entries, nil
}

func (q Query) matches(entry Entry) bool {
	return !entry.Time.Before(q.Since) && like(q.Op, entry.Op) && like(q.Caller, entry.Caller) && like(q.Result, entry.Result) &&
		(q.VM == "" || slices.ContainsFunc(entry.VMs, func(name string) bool { return like(q.VM, name) }))
}

func like(glob, word string) bool {
	// A caller's name can hold a path, whose slashes are not special here.
	plain := func(s string) string { return strings.ReplaceAll(strings.ToLower(s), "/", "\x00") }
	matched, _ := path.Match(plain(glob), plain(word))
	return glob == "" || matched
}
