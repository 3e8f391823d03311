package copysource

import (
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/filetree/inroot"
	"github.com/mirage/mirage/pkg/internal/hostfs"
)

func hasWildcard(text string) bool {
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '\\':
			i++
		case '*', '?', '[':
			return true
		}
	}
	return false
}

// expand returns the paths that a clean, absolute path with wildcards matches. Links are only
// followed up to the first wildcard.
func expand(tree inroot.Tree, source string) ([]string, error) {
	parts := strings.Split(source, "/")
	first := slices.IndexFunc(parts, hasWildcard)
	start, err := inroot.Resolve(tree, strings.Join(parts[:first], "/"))
	if err != nil {
		return nil, err
	}
	found := []string{start}
	for _, part := range parts[first:] {
		if _, err := path.Match(part, ""); err != nil {
			return nil, badPattern(source)
		}
		var below []string
		for _, dir := range found {
			matches, err := matchIn(tree, dir, part)
			if err != nil {
				return nil, err
			}
			below = append(below, matches...)
		}
		found = below
	}
	return found, nil
}

// matchIn returns the paths in dir whose names match. There are none if dir is no folder.
func matchIn(tree inroot.Tree, dir, wildcard string) ([]string, error) {
	stat, err := tree.Lstat(dir)
	if hostfs.IsMissing(err) || (err == nil && inroot.Type(&stat) != unix.S_IFDIR) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	names, err := tree.Names(dir)
	if err != nil {
		return nil, err
	}
	var found []string
	for _, name := range names {
		if matches, _ := path.Match(wildcard, name); !matches {
			continue
		}
		file := path.Join(dir, name)
		_, err := tree.Lstat(file)
		if err == nil {
			found = append(found, file)
		} else if !hostfs.IsMissing(err) {
			return nil, err
		}
	}
	return found, nil
}
