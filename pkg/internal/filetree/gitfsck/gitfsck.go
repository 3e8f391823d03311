// Package gitfsck checks objects from an untrusted source, as `git fsck --strict` does.
// It refuses whatever could make a checkout write outside the work tree or run a program.
package gitfsck

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/mirage/mirage/pkg/internal/filetree/gitobject"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfold"
)

// Commit checks a commit's form.
func Commit(format gitobject.Format, content []byte) error {
	commit, err := gitobject.ParseCommit(format, content)
	if err != nil {
		return err
	}
	if bytes.IndexByte(content, 0) >= 0 {
		return errors.New("it holds a NUL byte")
	}
	header, _, hasMessage := strings.Cut(string(content), "\n\n")
	if !hasMessage && !strings.HasSuffix(header, "\n") {
		return errors.New("its header has no end")
	}
	lines := strings.Split(header, "\n")[1+len(commit.Parents):]
	if len(lines) < 2 || !isIdentity(lines[0], "author ") || !isIdentity(lines[1], "committer ") {
		return errors.New("its author or committer is malformed")
	}
	// Programs disagree on which of two such lines counts.
	for _, line := range lines[2:] {
		switch key, _, _ := strings.Cut(line, " "); key {
		case "tree", "parent", "author", "committer":
			return fmt.Errorf("it has a misplaced %s line", key)
		}
	}
	return nil
}

var identity = regexp.MustCompile(`^[^<>]* <[^<>]*> (0|[1-9][0-9]*) [+-][0-9]{4}$`)

func isIdentity(line, prefix string) bool {
	value, ok := strings.CutPrefix(line, prefix)
	parts := identity.FindStringSubmatch(value)
	if !ok || parts == nil {
		return false
	}
	_, err := strconv.ParseInt(parts[1], 10, 64)
	return err == nil
}

// Tree checks the names, modes and order of a tree's entries.
func Tree(format gitobject.Format, content []byte) error {
	entries, err := gitobject.ParseTree(format, content)
	if err != nil {
		return err
	}
	if !bytes.Equal(gitobject.EncodeTree(entries), content) {
		return errors.New("it has a mode that Git does not write")
	}
	names := make(map[string]bool, len(entries))
	previous := ""
	for _, entry := range entries {
		if err := checkEntry(entry); err != nil {
			return fmt.Errorf("its entry %.200q %w", entry.Name, err)
		}
		if names[entry.Name] {
			return fmt.Errorf("it has %.200q twice", entry.Name)
		}
		names[entry.Name] = true
		// A folder sorts as if its name ended in a slash.
		key := entry.Name
		if entry.Mode == gitobject.ModeTree {
			key += "/"
		}
		if key < previous {
			return errors.New("its entries are out of order")
		}
		previous = key
	}
	return checkLinks(entries)
}

// checkLinks refuses a link that is also a folder where case is ignored. Git accepts that, but
// some of its versions write through the link when they check such a tree out.
func checkLinks(entries []gitobject.TreeEntry) error {
	links := map[string]bool{}
	for _, entry := range entries {
		if entry.Mode == gitobject.ModeLink {
			links[pathfold.Fold(entry.Name)] = true
		}
	}
	for _, entry := range entries {
		isFolder := entry.Mode == gitobject.ModeTree || entry.Mode == gitobject.ModeSubmodule
		if isFolder && links[pathfold.Fold(entry.Name)] {
			return fmt.Errorf("its folder %.200q is also a link, where case is ignored", entry.Name)
		}
	}
	return nil
}

func checkEntry(entry gitobject.TreeEntry) error {
	isFile := entry.Mode == gitobject.ModeFile || entry.Mode == gitobject.ModeExecutable
	switch {
	case entry.Name == "." || entry.Name == ".." || strings.Contains(entry.Name, "/"):
		return errors.New("is not the name of a file")
	case spells(entry.Name, dotGit):
		return errors.New("would be taken for .git")
	case entry.ID.IsZero():
		return errors.New("names no object")
	case !isFile && spells(entry.Name, dotGitModules):
		return errors.New("is not a regular file")
	case !isFile && entry.Mode != gitobject.ModeLink && spells(entry.Name, dotGitAttributes):
		return errors.New("is not a file")
	}
	return nil
}

// specialName is a name that means something to Git.
type specialName struct {
	long string
	// short matches the 8.3 names that NTFS may give it.
	short *regexp.Regexp
}

var (
	dotGit           = specialName{".git", regexp.MustCompile(`^git~1$`)}
	dotGitModules    = specialName{".gitmodules", shortNames("gitmod", "gi7eba")}
	dotGitAttributes = specialName{".gitattributes", shortNames("gitatt", "gi7d29")}
)

// shortNames matches the first four short names, and those that NTFS makes from a hash
// once they are taken.
func shortNames(start, hashed string) *regexp.Regexp {
	choices := []string{start + "~[1-4]"}
	for length := range len(hashed) + 1 {
		choices = append(choices, fmt.Sprintf("%s~[1-9][0-9]{%d}", hashed[:length], len(hashed)-length))
	}
	return regexp.MustCompile("^(" + strings.Join(choices, "|") + ")$")
}

var nonCharacters = strings.NewReplacer("\ufffe", ":", "\uffff", ":")

// spells reports whether some file system takes a name for a special one. To Windows a
// backslash separates folders, a colon begins a stream, and final dots and spaces are nothing.
func spells(name string, special specialName) bool {
	// Git reads a name for HFS+ only as far as it is valid UTF-8.
	name = nonCharacters.Replace(strings.ToValidUTF8(name, ":"))
	for part := range strings.SplitSeq(pathfold.Fold(name), `\`) {
		part, _, _ = strings.Cut(part, ":")
		part = strings.TrimRight(part, ". ")
		if part == special.long || (strings.Contains(part, "~") && special.short.MatchString(part)) {
			return true
		}
	}
	return false
}
