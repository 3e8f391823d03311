package busybox

import (
	"bytes"
	"slices"
	"strings"
)

// This file changes a few bytes of text in Debian's program. Its size and its code stay the same.

// lacksWgetTimeout reports whether busybox was built without FEATURE_WGET_TIMEOUT, as Debian 12's
// static one was. Its wget still takes -T, and stores the number through a null pointer.
func lacksWgetTimeout(program []byte) bool {
	return !bytes.Contains(program, []byte("download timed out"))
}

// withoutWgetCrash has wget take the value of -T for text and not for a number. The parser of
// options discards text that has no place to go.
func withoutWgetCrash(program []byte) []byte {
	// The list of options goes on past a NUL, with the rules for them, so all of that moves up.
	before, after, found := bytes.Cut(program, []byte("U:T:+t:n::\x00"))
	if !found {
		return program
	}
	rules, rest, _ := bytes.Cut(after, []byte{0})
	return slices.Concat(before, []byte("U:T:t:n::\x00"), rules, []byte{0, 0}, rest)
}

// withoutApplets returns a program whose shell looks for some commands on the PATH. Debian's
// shell otherwise runs its own applet, whatever file has that name. The applets are only renamed,
// with a capital letter that keeps their list in order.
func withoutApplets(program []byte, hidden []string) []byte {
	program = slices.Clone(program)
	at := bytes.Index(program, []byte(listStart))
	for _, name := range applets(program) {
		if slices.Contains(hidden, name) {
			lastLetter := len(strings.TrimRight(name, "0123456789")) - 1
			copy(program[at+lastLetter:], strings.ToUpper(name[lastLetter:]))
		}
		at += len(name) + 1
	}
	return program
}
