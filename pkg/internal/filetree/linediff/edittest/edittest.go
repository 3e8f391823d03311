// Package edittest makes up source files and edits to them, for tests of diffs and merges.
package edittest

import (
	"fmt"
	"math/rand/v2"
	"slices"
)

// Author writes lines like those of a program, where many repeat.
type Author struct {
	random *rand.Rand
	names  int
}

// NewAuthor returns an author who writes the same for the same seed.
func NewAuthor(seed uint64) *Author { return &Author{random: rand.New(rand.NewPCG(seed, 0))} }

// Source returns the lines of a file with some functions.
func (a *Author) Source(functions int) []string {
	var lines []string
	for range functions {
		lines = append(lines, a.function()...)
	}
	return lines
}

// Edit returns a copy of lines with some random edits.
func (a *Author) Edit(lines []string, edits int) []string {
	lines = slices.Clone(lines)
	for range edits {
		start := a.random.IntN(len(lines) + 1)
		end := min(len(lines), start+1+a.random.IntN(6))
		chosen := slices.Clone(lines[start:end])
		switch a.random.IntN(7) {
		case 0:
			lines = slices.Insert(lines, start, a.statement()...)
		case 1:
			lines = slices.Insert(lines, start, a.function()...)
		case 2:
			lines = slices.Delete(lines, start, end)
		case 3:
			lines = slices.Replace(lines, start, end, a.statement()...)
		case 4:
			lines = slices.Replace(lines, start, end, a.Source(2)...)
		case 5:
			lines = slices.Insert(lines, start, chosen...)
		case 6:
			lines = slices.Delete(lines, start, end)
			lines = slices.Insert(lines, a.random.IntN(len(lines)+1), chosen...)
		}
	}
	return lines
}

// name returns a word that no other line has. All such words begin with "name".
func (a *Author) name() string {
	a.names++
	return fmt.Sprint("name", a.names)
}

func (a *Author) function() []string {
	lines := []string{"func " + a.name() + "() error {\n"}
	for range 1 + a.random.IntN(6) {
		lines = append(lines, a.statement()...)
	}
	return append(lines, "\treturn nil\n", "}\n", "\n")
}

func (a *Author) statement() []string {
	switch a.random.IntN(6) {
	case 0:
		return []string{"\n"}
	case 1:
		return []string{"\tif err != nil {\n", "\t\treturn err\n", "\t}\n"}
	case 2:
		return []string{"\tfor range " + a.name() + " {\n", "\t\tcount++\n", "\t}\n"}
	}
	return []string{"\terr = " + a.name() + "()\n"}
}
