package workspace

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Selection is the paths that a caller has named. An empty one has every file.
type Selection []selector

type selector struct {
	written string
	// path is relative to the workspace, and is "." for all of it.
	path string
	glob pathfilter.Rules
}

// Select reads the names of files and folders, and globs. They are relative to the workspace,
// or else lie in its folder on either side.
func Select(record vm.Workspace, paths []string) (Selection, error) {
	var selection Selection
	for _, written := range paths {
		s := selector{written: written, path: path.Clean(written)}
		for _, top := range []string{record.Guest, record.Host} {
			if below, found := strings.CutPrefix(s.path+"/", top+"/"); found {
				s.path = path.Clean(below)
			}
		}
		if written == "" || path.IsAbs(s.path) || strings.HasPrefix(s.path+"/", "../") {
			return nil, errdefs.New(api.CodeInvalidArgument, "%.300q is not a path in the workspace", written).
				WithHint("Write it from the top of %s, as a diff shows it.", record.Guest)
		}
		if strings.ContainsAny(s.path, "*?[{") {
			s.glob, _ = pathfilter.Compile(s.path) // What is no glob can still be a name.
		}
		selection = append(selection, s)
	}
	return selection, nil
}

func (s selector) has(name string) bool {
	for isDir := false; name != "."; isDir = true {
		if name == s.path || s.glob.Match(name, isDir) {
			return true
		}
		name = path.Dir(name)
	}
	return s.path == "."
}

func (s Selection) has(name string) bool {
	return len(s) == 0 || slices.ContainsFunc(s, func(one selector) bool { return one.has(name) })
}

// explainUnused has a notice for each path without a change, which may be a typing mistake.
func (s Selection) explainUnused(changes []change) (notices []string) {
	for _, one := range s {
		isSelected := func(c change) bool { return one.has(c.old.Path) || one.has(c.new.Path) }
		if !slices.ContainsFunc(changes, isSelected) {
			notices = append(notices, fmt.Sprintf("Nothing has changed at %.300q.", one.written))
		}
	}
	return notices
}
