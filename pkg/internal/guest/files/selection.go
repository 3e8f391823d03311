package files

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
)

// selection is a walk over the entries of a folder that match a glob and a filter. It can start
// in the middle, for a later page.
type selection struct {
	top    string
	filter pathfilter.Filter
	gitEnv gitrepo.Environment
	// readNames is User.ReadNames, and realTop is top as that needs it.
	readNames func(dir, after string, limit int) (entries []Name, more, ok bool)
	realTop   string
	// globs are what the caller's glob can mean, and wanted is their compiled form.
	globs  []string
	wanted pathfilter.Rules
	// from is the first path to visit.
	from string
	// depth is how many levels to visit, or 0 for all.
	depth int
	// skip is told of each folder that the walk does not enter although it should.
	skip func(path, reason string)
}

// newSelection selects in the folder top. written is that path as the caller gave it.
func (u User) newSelection(top, written, glob string, filter pathfilter.Filter) (selection, error) {
	s := selection{top: top, filter: filter, gitEnv: u.Env, readNames: u.ReadNames}
	if s.readNames != nil {
		s.realTop = resolveExisting(top)
	}
	s.filter.SkipUnreadable = true
	s.filter.Exclude = nil
	for _, exclude := range filter.Exclude {
		s.filter.Exclude = append(s.filter.Exclude, globVariants(exclude, top, written)...)
	}
	if glob == "" {
		return s, nil
	}
	s.globs = globVariants(glob, top, written)
	var err error
	s.wanted, err = pathfilter.Compile(s.globs...)
	return s, err
}

// globVariants returns what a glob can mean below top. It may begin with the path of
// top, in full or as written: in /src, /src/*.c is /*.c. If /src/src exists, it
// means the files there as well.
func globVariants(glob, top, written string) []string {
	pattern, isException := strings.CutPrefix(glob, "!")
	for _, prefix := range []string{top, filepath.Clean(written)} {
		rest, ok := strings.CutPrefix(strings.TrimPrefix(pattern, "./"), prefix+"/")
		rest = strings.TrimLeft(rest, "/")
		if !ok || rest == "" {
			continue
		}
		shortened := "/" + rest
		if isException {
			shortened = "!" + shortened
		}
		if _, err := os.Lstat(filepath.Join(top, prefix)); err == nil {
			return []string{glob, shortened}
		}
		return []string{shortened}
	}
	return []string{glob}
}

// globDepth returns how many levels the glob spells out.
func (s selection) globDepth() int {
	depth := 1
	for _, glob := range s.globs {
		inner := strings.Trim(strings.TrimPrefix(glob, "./"), "/")
		depth = max(depth, 1+strings.Count(inner, "/"))
	}
	return depth
}

// each visits the selected entries until visit returns false, and reports whether it did.
func (s selection) each(
	ctx context.Context, visit func(pathfilter.Entry) bool,
) (stopped bool, err error) {
	walker := pathfilter.Walker{
		Filter:     s.filter,
		GitEnv:     s.gitEnv,
		From:       s.from,
		Names:      s.names,
		Wants:      s.wants,
		Unreadable: func(path string, err error) { s.skip(path, unreadable(err)) },
	}
	err = walker.Walk(s.top, func(entry pathfilter.Entry) error {
		if s.selects(entry.Path, entry.IsDir()) && !visit(entry) {
			stopped = true
			return fs.SkipAll
		}
		if !entry.IsDir() {
			return ctx.Err()
		}
		if s.isDeepest(entry.Path) {
			return fs.SkipDir
		}
		if slices.Contains(kernelFolders, filepath.Join(s.top, entry.Path)) {
			s.skip(entry.Path+"/", "entered only when it is the path")
			return fs.SkipDir
		}
		return ctx.Err()
	})
	return stopped, err
}

// wants reports whether the walk has to look at an entry, to select it or to enter it.
func (s selection) wants(path string, isDir bool) bool {
	return (isDir && !s.isDeepest(path)) || s.selects(path, isDir)
}

func (s selection) isDeepest(path string) bool { return strings.Count(path, "/")+1 == s.depth }

func (s selection) selects(path string, isDir bool) bool {
	if pathfilter.Compare(path, s.from) < 0 {
		return false // An earlier page had it.
	}
	return s.wanted == nil || s.wanted.Match(path, isDir)
}

// kernelFolders are entered only by a walk that starts there.
var kernelFolders = []string{"/proc", "/sys", "/dev"}
