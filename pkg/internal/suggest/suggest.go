// Package suggest finds what a mistyped name probably meant.
package suggest

import (
	"cmp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

const maxMatches = 3

// Matches returns the few candidates that word could be a typo of, closest
// first.
func Matches(word string, candidates []string) []string {
	distance := func(candidate string) int {
		return levenshtein.ComputeDistance(looks(word), looks(candidate))
	}
	allowed := 1 + len(word)/6
	var matches []string
	for _, candidate := range candidates {
		edits := distance(candidate)
		if edits <= allowed || (edits == 2 && sameLetters(word, candidate)) {
			matches = append(matches, candidate)
		}
	}
	slices.SortFunc(matches, func(a, b string) int {
		return cmp.Or(cmp.Compare(distance(a), distance(b)), cmp.Compare(a, b))
	})
	return matches[:min(len(matches), maxMatches)]
}

// Name returns a sentence that offers the matches, followed by a space, or
// nothing when there are none.
func Name(word string, candidates []string) string {
	matches := Matches(word, candidates)
	for i, match := range matches {
		matches[i] = show(word, match)
	}
	return Offer(matches)
}

// Argument is Name for a name that was guessed rather than mistyped.
// It prefers those that word is short for, as cmd is for command.
func Argument(word string, candidates []string) string {
	var longer []string
	for _, candidate := range candidates {
		if abbreviates(word, candidate) {
			longer = append(longer, candidate)
		}
	}
	if len(longer) == 0 || len(longer) > maxMatches {
		return Name(word, candidates)
	}
	return Offer(longer)
}

// abbreviates reports whether long begins as short does and has its letters in order.
func abbreviates(short, long string) bool {
	if short == "" || !strings.HasPrefix(long, short[:1]) {
		return false
	}
	for _, letter := range short {
		_, rest, found := strings.Cut(long, string(letter))
		if !found {
			return false
		}
		long = rest
	}
	return true
}

// Offer returns a question that names the matches and ends in a space, or "" for none.
func Offer(matches []string) string {
	if len(matches) == 0 {
		return ""
	}
	return "Did you mean " + strings.Join(matches, " or ") + "? "
}

// sameLetters recognises swapped letters, which count as two edits.
func sameLetters(a, b string) bool {
	lettersA, lettersB := []byte(a), []byte(b)
	slices.Sort(lettersA)
	slices.Sort(lettersB)
	return slices.Equal(lettersA, lettersB)
}
