// Package protect keeps a guest from writing the host files that the host's own
// tools run or obey: Git's hooks and settings, and the project settings of editors
// and MCP clients. Mounts and copies both ask it, so the two cannot disagree.
//
// It judges the state that a change would leave, not the change alone. A guest can
// reach the same state in many ways: it can build a Git folder under another name
// and rename it, or add the one file that turns a plain folder into a repository.
//
// Every path here is absolute and clean, and has no link before its last name.
package protect

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfold"
	"github.com/mirage/mirage/pkg/internal/hostfs"
)

// Guard judges the changes to one host folder. It is not safe for concurrent use.
type Guard struct {
	// top is the folder that is mounted, or that a copy lands in.
	top string
	// writable has the folded globs of what a person has lifted the protection from.
	writable pathfilter.Rules
	// made holds the project settings below the top that this guest made itself.
	made map[string]bool
	// references caches what the repositories and settings in each folder point to.
	references       map[string]references
	nestedReferences func() references
}

// New returns the guard of a folder, which need not exist yet.
func New(top string, writable []string) (*Guard, error) {
	if err := CheckGlobs(writable); err != nil {
		return nil, err
	}
	rules, err := pathfilter.Compile(pathfold.FoldAll(writable)...)
	if err != nil {
		return nil, err
	}
	g := &Guard{
		top:        top,
		writable:   rules,
		made:       map[string]bool{},
		references: map[string]references{},
	}
	g.nestedReferences = sync.OnceValue(g.findNestedReferences)
	return g, nil
}

// CheckGlobs refuses globs that cannot say what is writable.
func CheckGlobs(writable []string) error {
	for _, glob := range writable {
		if strings.HasPrefix(glob, "!") {
			return errdefs.New(api.CodeInvalidArgument,
				"%.100q is an exception, and what is writable takes none", glob).
				WithHint("Name only the paths that the guest may change.")
		}
	}
	_, err := pathfilter.Compile(writable...)
	return err
}

// LiftsAll reports whether the globs leave nothing protected.
func LiftsAll(writable []string) bool {
	return slices.ContainsFunc(writable, func(glob string) bool {
		return slices.Contains([]string{"*", "**", "**/*"}, strings.TrimLeft(glob, "./"))
	})
}

// Refusal is the error for a change that protection forbids.
type Refusal struct {
	// Path is the protected file, relative to the top if it lies under it.
	Path string
	// Reason says what the file is, as in "a Git hook".
	Reason string
	// Glob makes the file writable.
	Glob string
}

func (r *Refusal) Error() string {
	return fmt.Sprintf("%.300q is protected: it is %s", r.Path, r.Reason)
}

// WritableFlags returns the flags that make the globs writable, as a hint shows them.
func WritableFlags(globs ...string) string {
	return "`--writable " + WritableValues(globs...) + "` (writable)"
}

// WritableValues returns the words for a shell that follow a first --writable.
func WritableValues(globs ...string) string {
	var words []string
	for _, glob := range globs {
		words = append(words, shellWord(glob))
	}
	return strings.Join(words, " --writable ")
}

// shellWord quotes a guest's file name, since people paste hints into a shell.
func shellWord(word string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._/-"
	if strings.Trim(word, plain) == "" {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// refuse returns the error for path, or nil if a person has made it writable.
// root is where the protection of path begins: its Git folder, for example.
func (g *Guard) refuse(path, root, reason string) error {
	if g.lifted(path, root) {
		return nil
	}
	// The agent writes a file under a random name first. That name would tell a person
	// nothing, and the next try has another, so it is the folder that must be writable.
	if strings.HasPrefix(filepath.Base(path), hostfs.PartialPrefix) {
		path = filepath.Dir(path)
	}
	refusal := &Refusal{Path: path, Reason: reason}
	if relative, below := cutFolder(path, g.top); below {
		refusal.Path = relative
	}
	relative, _ := cutFolder(path, g.basesFor(root)[0])
	refusal.Glob = pathfilter.Quote(relative)
	// A linked worktree needs many such files, in two places, so the hint names them all.
	if reason == reasonRedirection {
		refusal.Glob = dotGit
	}
	return refusal
}

// basesFor returns the folders from which a writable glob may start, the outermost
// first. That is the top alone, unless the top itself lies in what is protected. A
// copy to .git/hooks/pre-commit is then allowed by that same path.
func (g *Guard) basesFor(root string) []string {
	bases := []string{g.top}
	for dir := g.top; within(dir, root) && dir != "/"; dir = filepath.Dir(dir) {
		bases = slices.Insert(bases, 0, filepath.Dir(dir))
	}
	return bases
}

// lifted reports whether a writable glob matches path or a folder that holds it.
func (g *Guard) lifted(path, root string) bool {
	if len(g.writable) == 0 {
		return false
	}
	for _, base := range g.basesFor(root) {
		for _, covering := range withParents(path) {
			relative, below := cutFolder(covering, base)
			if below && g.writable.Match(pathfold.Fold(relative), true) {
				return true
			}
		}
	}
	return false
}

// cutFolder returns the way from folder to a path that lies below it.
func cutFolder(path, folder string) (relative string, below bool) {
	relative, below = strings.CutPrefix(path, strings.TrimSuffix(folder, "/")+"/")
	return relative, below && relative != ""
}

// within reports whether path is folder or lies below it.
func within(path, folder string) bool {
	_, below := cutFolder(path, folder)
	return below || path == folder
}

// withParents returns path and each folder that holds it, ending with the root.
func withParents(path string) []string {
	paths := []string{path}
	for path != filepath.Dir(path) {
		path = filepath.Dir(path)
		paths = append(paths, path)
	}
	return paths
}

// IsGitName reports whether some file system takes a name for .git.
func IsGitName(name string) bool { return nameOf(name) == dotGit }

// nameOf returns the last name of a path in the spelling that the rules use. FAT
// and NTFS drop dots and spaces at the end, and know .git by a short name too.
func nameOf(path string) string {
	name := strings.TrimRight(pathfold.Fold(filepath.Base(path)), ". ")
	if name == "git~1" {
		return dotGit
	}
	return name
}
