package gitobject

import (
	"errors"
	"strconv"
	"strings"
)

// Commit is the parts of a commit that Mirage uses.
type Commit struct {
	Tree    ID
	Parents []ID
	// Author is a name and an address in angle brackets.
	Author string
	// Time is when it was committed, in Unix seconds.
	Time int64
	// Subject is the first line of the message.
	Subject string
}

var (
	errBadCommit = errors.New("a commit has no valid tree or parent")
	errBadTag    = errors.New("a tag names no object")
)

// ParseCommit is as lenient as Git is with old history. Package gitfsck is strict.
func ParseCommit(format Format, content []byte) (Commit, error) {
	var commit Commit
	header, message, _ := strings.Cut(string(content), "\n\n")
	var ok bool
	commit.Tree, header, ok = cutID(format, header, "tree ")
	for ok && strings.HasPrefix(header, "parent ") {
		var parent ID
		parent, header, ok = cutID(format, header, "parent ")
		commit.Parents = append(commit.Parents, parent)
	}
	if !ok {
		return Commit{}, errBadCommit
	}
	for line := range strings.SplitSeq(header, "\n") {
		key, value, _ := strings.Cut(line, " ")
		end := strings.LastIndexByte(value, '>') + 1
		switch key {
		case "author":
			commit.Author = value[:end]
		case "committer":
			seconds, _, _ := strings.Cut(strings.TrimSpace(value[end:]), " ")
			commit.Time, _ = strconv.ParseInt(seconds, 10, 64)
		}
	}
	commit.Subject, _, _ = strings.Cut(strings.TrimLeft(message, "\n"), "\n")
	return commit, nil
}

// ParseTag returns the object that a tag points at.
func ParseTag(format Format, content []byte) (ID, error) {
	id, _, ok := cutID(format, string(content), "object ")
	if !ok {
		return ID{}, errBadTag
	}
	return id, nil
}

// cutID reads a first line that is a prefix and an id.
func cutID(format Format, text, prefix string) (id ID, rest string, ok bool) {
	line, rest, _ := strings.Cut(text, "\n")
	digits, hasPrefix := strings.CutPrefix(line, prefix)
	id, isID := ParseID(digits)
	return id, rest, hasPrefix && isID && id.Format() == format
}
