package audit

import (
	"path"
	"slices"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/internal/front/op"
)

// Query selects calls. Its text fields are globs, and empty ones match all.
type Query struct {
	VM, Op, Caller, Result string
	// Identified adds to VM the calls that these VMs had under other names.
	Identified *VMSet
	// Kind is empty for both.
	Kind  Kind
	Since time.Time
	// Limit keeps only the newest. Zero keeps all.
	Limit int
}

// Kind tells the calls that only read from all others.
type Kind string

// The kinds. A call whose effect is not known counts as a change.
const (
	Changes Kind = "changes"
	Reads   Kind = "reads"
)

// Each calls visit with the last entry of each matching call, oldest first. It reads only as
// far back as the query reaches, and holds one line at a time.
func (t Trail) Each(query Query, visit func(Entry) error) error {
	files, err := t.openFiles()
	if err != nil {
		return err
	}
	defer closeAll(files)
	parts, err := t.partsToRead(query, files)
	if err != nil {
		return err
	}
	return t.eachCall(query, parts, visit)
}

func (t Trail) eachCall(query Query, parts []part, visit func(Entry) error) error {
	// A call's first line is shown only if it has no second, which takes a pass to learn.
	finished, unfinished, err := t.countCalls(query, parts)
	if err != nil {
		return err
	}
	toSkip := 0
	if query.Limit > 0 {
		toSkip = finished + len(unfinished) - query.Limit
	}
	return eachEntry(parts, func(entry Entry) error {
		isLastOfCall := entry.Result != Started || unfinished[entry.ID]
		entry = t.complete(entry)
		if !isLastOfCall || !query.matches(entry) {
			return nil
		}
		if toSkip > 0 {
			toSkip--
			return nil
		}
		return visit(entry)
	})
}

// countCalls returns how many matching calls have ended, and the ids of those that have not.
func (t Trail) countCalls(q Query, parts []part) (finished int, unfinished map[string]bool, err error) {
	unfinished = map[string]bool{}
	err = eachEntry(parts, func(entry Entry) error {
		delete(unfinished, entry.ID)
		if !q.matches(t.complete(entry)) {
			return nil
		}
		if entry.Result == Started {
			unfinished[entry.ID] = true
		} else {
			finished++
		}
		return nil
	})
	return finished, unfinished, err
}

// maxOldLines is how many lines in a row must be from before Since for the search to end. Lines
// are not in strict order of time, since writers wait for each other and clocks are set.
const maxOldLines = 1000

// partsToRead returns the end of the trail that holds all of the query's calls.
func (t Trail) partsToRead(q Query, files []part) ([]part, error) {
	if q.Limit <= 0 && q.Since.IsZero() {
		return files, nil
	}
	var found, oldInARow int
	isEnough := func(entry Entry) bool {
		if entry.Result != Started && q.matches(t.complete(entry)) {
			found++
		}
		if entry.Time.Before(q.Since) {
			oldInARow++
		} else {
			oldInARow = 0
		}
		return (q.Limit > 0 && found == q.Limit) || oldInARow == maxOldLines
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
	return !entry.Time.Before(q.Since) &&
		matchesGlob(q.Op, entry.Op) &&
		matchesGlob(q.Caller, entry.Caller) &&
		matchesGlob(q.Result, entry.Result) &&
		(q.Kind == "" || (q.Kind == Reads) == (entry.Effect == op.Read)) &&
		(q.VM == "" || entry.namesVM(q.VM) || q.Identified.concerns(entry))
}

// matchesGlob ignores letter case. An empty glob matches everything.
func matchesGlob(glob, word string) bool {
	if glob == "" {
		return true
	}
	// A caller's name can hold a path, whose slashes are not special here.
	plain := func(s string) string { return strings.ReplaceAll(strings.ToLower(s), "/", "\x00") }
	matched, _ := path.Match(plain(glob), plain(word))
	return matched
}
