package busybox

import (
	"bytes"
	"regexp"
	"slices"
)

const listStart = "[\x00[[\x00"

// applets lists the commands of a busybox program without running it, which a
// host of another system or architecture could not. The program holds their
// names as one sorted run of C strings that starts with "[" and "[[".
func applets(program []byte) []string {
	start := bytes.Index(program, []byte(listStart))
	if start < 0 {
		return nil
	}
	var names []string
	namePattern := regexp.MustCompile(`^[\[a-z][\[\w.-]{0,31}$`)
	for name := range bytes.SplitSeq(program[start:], []byte{0}) {
		// Nothing marks the list's end. It is over at the first string that does not fit in.
		inOrder := len(names) == 0 || string(name) > names[len(names)-1]
		if !inOrder || !namePattern.Match(name) {
			break
		}
		names = append(names, string(name))
	}
	if !slices.Contains(names, "sh") {
		return nil
	}
	return names
}
