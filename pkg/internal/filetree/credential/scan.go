package credential

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
)

const (
	// maxScanned bounds the time of a scan. Past it files are still kept from the
	// guest, but go unnamed.
	maxScanned = 300_000
	// maxAliases keeps Found.AliasGlobs well within the number of globs that a finder accepts.
	maxAliases = 400
)

// Found is what a scan has found. Its paths are absolute.
type Found struct {
	// Files and GitConfigs are those of the two kinds. Files includes the Aliases.
	Files, GitConfigs []string
	// Tracked would be among Files, but Git tracks them.
	Tracked []string
	// Aliases are the ordinary names that credential files also have, through a link.
	Aliases []string
}

// AliasGlobs returns the globs with which another finder knows the aliases too.
func (f Found) AliasGlobs() []string {
	globs := make([]string, len(f.Aliases))
	for i, path := range f.Aliases {
		globs[i] = pathfilter.Quote(path)
	}
	return globs
}

// Scan finds the credentials at or under top. A file there may also be a link to a credential
// elsewhere in the project. The project is top's repository, or else the folder around, if
// that holds top.
func (f *Finder) Scan(top, around string) Found {
	s := scan{Finder: f, top: top}
	root := top
	if repository, err := gitrepo.Find(top); err == nil {
		root = repository.WorkTree
	} else if around != "" && within(top, around) {
		root = around
	}
	if len(f.names) > 0 {
		// The top comes first, so that the bound cannot be used up elsewhere.
		s.walk(top, "")
		s.walk(root, top)
		s.addHardLinks()
	}
	return s.found
}

// scan is a Scan under way.
type scan struct {
	*Finder
	top     string
	found   Found
	visited int
	// linked are the credential files with several names.
	linked []fs.FileInfo
	// ordinary has the other files with several names, by path.
	ordinary map[string]fs.FileInfo
}

// walk passes over the folder skip, and over what cannot be read.
func (s *scan) walk(root, skip string) {
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		s.visited++
		switch {
		case s.visited > maxScanned:
			return fs.SkipAll
		case err != nil:
			// Pass over it.
		case entry.IsDir() && (path == skip || s.canSkip(path)):
			return fs.SkipDir
		case entry.Type() == fs.ModeSymlink && s.Named(path):
			s.addLinkTarget(path)
		case entry.Type().IsRegular() && path != skip && s.needsCheck(path):
			if info, err := entry.Info(); err == nil {
				s.addFile(path, info)
			}
		}
		return nil //nolint:nilerr // A guest cannot read it either.
	})
}

// needsCheck reports whether a regular file has to be classified. One outside the top matters
// only as another name of a file inside.
func (s *scan) needsCheck(path string) bool {
	return within(path, s.top) || (len(s.ordinary) > 0 && s.Named(path))
}

// canSkip recognises the large folders that can hold no credential.
func (s *scan) canSkip(dir string) bool {
	if inGitFolder(dir) && slices.Contains([]string{"objects", "refs", "logs"}, filepath.Base(dir)) {
		return true
	}
	// A made-up name is an exception only if the whole folder is one, as node_modules is.
	return s.Excepted(filepath.Join(dir, "any file"))
}

func (s *scan) addFile(path string, info fs.FileInfo) {
	kind, tracked := s.classify(path, Describe(info))
	hasOtherNames := info.Sys().(*syscall.Stat_t).Nlink > 1
	if kind == File && !tracked && hasOtherNames {
		s.linked = append(s.linked, info)
	}
	if !within(path, s.top) {
		return
	}
	switch {
	case tracked:
		s.found.Tracked = append(s.found.Tracked, path)
	case kind == File:
		s.found.Files = append(s.found.Files, path)
	case kind == GitConfig:
		s.found.GitConfigs = append(s.found.GitConfigs, path)
	case hasOtherNames:
		if s.ordinary == nil {
			s.ordinary = map[string]fs.FileInfo{}
		}
		s.ordinary[path] = info
	}
}

// addLinkTarget adds the file to which a link with the name of a credential leads.
func (s *scan) addLinkTarget(link string) {
	target, err := filepath.EvalSymlinks(link)
	if err != nil || !within(target, s.top) || s.Named(target) || s.Excepted(target) {
		return
	}
	content, err := gitrepo.ReadFile(target, maxFileSize)
	if err == nil && !isOnlyPublic(content) && !s.tracked(target, content) {
		s.addAlias(target)
	}
}

func (s *scan) addHardLinks() {
	for path, info := range s.ordinary {
		isSame := func(other fs.FileInfo) bool { return os.SameFile(info, other) }
		if slices.ContainsFunc(s.linked, isSame) {
			s.addAlias(path)
		}
	}
	slices.Sort(s.found.Aliases)
	slices.Sort(s.found.Files)
}

func (s *scan) addAlias(path string) {
	if len(s.found.Aliases) < maxAliases && !slices.Contains(s.found.Files, path) {
		s.found.Aliases = append(s.found.Aliases, path)
		s.found.Files = append(s.found.Files, path)
	}
}

func within(path, folder string) bool {
	return path == folder || strings.HasPrefix(path, strings.TrimSuffix(folder, "/")+"/")
}
