package audit

import (
	"path"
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

// Each calls visit with the last entry of each matching call, oldest first. It reads only as
// far back as the query reaches, and holds one line at a time.
func (t Trail) Each(query Query, visit func(Entry) error) error {
	files, err := t.openFiles()
	if err != nil {
		return err
	}
	defer closeAll(files)
	parts, err := query.reach(files)
	if err != nil {
		return err
	}

	// A call's first line is shown only if it has no second, which takes a pass to learn.
	unfinished, finished := map[string]struct{}{}, 0
	err = eachEntry(parts, func(entry Entry) error {
		delete(unfinished, entry.ID)
		switch {
		case !query.matches(entry):
		case entry.Result == Started:
			unfinished[entry.ID] = struct{}{}
		default:
			finished++
		}
		return nil
	})
	if err != nil {
		return err
	}
	surplus := 0
	if query.Limit > 0 {
		surplus = finished + len(unfinished) - query.Limit
	}
	return eachEntry(parts, func(entry Entry) error {
		if _, open := unfinished[entry.ID]; entry.Result == Started && !open || !query.matches(entry) {
			return nil
		}
		if surplus > 0 {
			surplus--
			return nil
		}
		return visit(entry)
	})
}

// oldRun is how many lines in a row must be from before Since for the search to end. Lines
// are not in strict order of time, since writers wait for each other and clocks are set.
const oldRun = 1000

// reach returns the end of the trail that holds all of the query's calls.
func (q Query) reach(files []part) ([]part, error) {
	if q.Limit <= 0 && q.Since.IsZero() {
		return files, nil
	}
	found, old := 0, 0
	isEnough := func(entry Entry) bool {
		if entry.Result != Started && q.matches(entry) {
			found++
		}
		if entry.Time.Before(q.Since) {
			old++
		} else {
			old = 0
		}
		return q.Limit > 0 && found == q.Limit || old == oldRun
	}
	parts := slices.Clone(files)
	for i := range slices.Backward(parts) {
		offset, ok, err := parts[i].findLast(isEnough)
		if err != nil {
			return nil, err
		}
		if ok {
			parts[i].start = offset
			return parts[i:], nil
		}
	}
	return parts, nil
}

func (q Query) matches(entry Entry) bool {
	return !entry.Time.Before(q.Since) && like(q.Op, entry.Op) && like(q.Caller, entry.Caller) && like(q.Result, entry.Result) &&
		(q.VM == "" || slices.ContainsFunc(entry.VMs, func(name string) bool { return like(q.VM, name) }))
}

func like(glob, word string) bool {
	if glob == "" {
		return true
	}
	// A caller's name can hold a path, whose slashes are not special here.
	plain := func(s string) string { return strings.ReplaceAll(strings.ToLower(s), "/", "\x00") }
	matched, _ := path.Match(plain(glob), plain(word))
	return matched
}
