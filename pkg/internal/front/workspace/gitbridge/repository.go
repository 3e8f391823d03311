package gitbridge

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/internal/filetree/gitobject"
	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo"
	"github.com/mirage/mirage/pkg/internal/filetree/gitstore"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// hostRepository is a repository on the host that the caller may read.
//
// An agent that could write the folder may have planted links and pointers in it, to have
// Mirage carry some other repository or file into a guest. So whatever is read for the guest
// passes check first.
type hostRepository struct {
	gitrepo.Repository
	place Place
	// folder is the work tree, as a path of the workspace.
	folder string
	// owner is the folder of the workspace whose history this is. It differs from folder for a
	// linked worktree of another folder in the workspace.
	owner  string
	format gitobject.Format
}

var (
	errNoRepository = errors.New("it is no Git repository")
	errForeign      = errors.New("which is not part of this repository and may not be read")
)

// knownExtensions are those that change nothing for a reader, or that this package handles.
var knownExtensions = []string{
	"noop", "noop-v1", "objectformat", "compatobjectformat", "partialclone", "preciousobjects",
	"refstorage", "relativeworktrees", "submodulepathconfig", "worktreeconfig",
}

func openRepository(place Place, folder string) (*hostRepository, error) {
	found, err := gitrepo.Open(place.hostPath(folder))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errNoRepository
	}
	if err != nil {
		return nil, err
	}
	r := &hostRepository{Repository: found, place: place, folder: folder}
	for _, dir := range []*string{&r.GitDir, &r.CommonDir} {
		*dir, err = filepath.EvalSymlinks(*dir)
		if err != nil {
			return nil, fmt.Errorf("its Git folder cannot be found: %w", err)
		}
	}
	if err := r.checkFolders(); err != nil {
		return nil, err
	}
	if err := r.checkFiles(); err != nil {
		return nil, err
	}
	if r.HasReftable() {
		return nil, errors.New("its refs are in a reftable. `git refs migrate --ref-format=files` converts them")
	}
	for _, setting := range r.OwnConfig() {
		section, _, name := setting.Split()
		if section == "extensions" && !slices.Contains(knownExtensions, name) {
			return nil, fmt.Errorf("it uses the unknown extension %q", name)
		}
	}
	r.format = r.ObjectFormat()
	return r, nil
}

// checkFolders refuses Git folders that are neither the work tree's own nor the caller's to read.
func (r *hostRepository) checkFolders() error {
	pointsBack := r.isLinkedWorkTree() || r.namedWorkTree() == r.WorkTree
	// Only a folder outside the workspace can vouch for itself: one inside may be forged.
	vouches := pointsBack && !hostfs.Within(r.GitDir, r.place.Host)
	r.owner = r.findOwner()
	if r.place.leavesOut(r.owner) || (!vouches && !r.mayRead(r.GitDir)) {
		return fmt.Errorf("its .git leads to %s, %w", r.GitDir, errForeign)
	}
	isRegistered := vouches && filepath.Dir(r.GitDir) == filepath.Join(r.CommonDir, "worktrees")
	if r.CommonDir != r.GitDir && !isRegistered && !r.mayRead(r.CommonDir) {
		return fmt.Errorf("its commondir leads to %s, %w", r.CommonDir, errForeign)
	}
	return nil
}

func (r *hostRepository) findOwner() string {
	if top, err := gitrepo.Open(r.place.Host); err == nil && gitrepo.RealPath(top.CommonDir) == r.CommonDir {
		return topFolder
	}
	main := r.namedWorkTree()
	if filepath.Base(r.CommonDir) == ".git" {
		main = filepath.Dir(r.CommonDir)
	}
	if folder, isInside := r.place.relative(main); isInside {
		return folder
	}
	return r.folder
}

// isLinkedWorkTree reports whether `git worktree` has registered the work tree in GitDir.
func (r *hostRepository) isLinkedWorkTree() bool {
	content, err := gitrepo.ReadFile(filepath.Join(r.GitDir, "gitdir"), gitrepo.MaxPointerSize)
	dotGit := gitrepo.Resolve(r.GitDir, strings.TrimSpace(string(content)))
	return err == nil && gitrepo.RealPath(filepath.Dir(dotGit)) == r.WorkTree
}

// namedWorkTree returns the work tree that the settings name, as those of a submodule do.
func (r *hostRepository) namedWorkTree() string {
	// A sparse checkout moves the setting to this file.
	content, _ := gitrepo.ReadFile(filepath.Join(r.GitDir, "config.worktree"), gitrepo.MaxConfigSize)
	perWorkTree, _ := gitrepo.ParseConfig(content)
	named := append(r.OwnConfig(), perWorkTree...).Get("core.worktree")
	if named == "" {
		return ""
	}
	return gitrepo.RealPath(gitrepo.Resolve(r.CommonDir, named))
}

// mayRead reports whether a path without links is the caller's to read.
func (r *hostRepository) mayRead(path string) bool {
	inside, isInside := r.place.relative(path)
	if !isInside {
		return r.place.MayRead != nil && r.place.MayRead(path)
	}
	// A Git folder goes with the folder that holds it.
	holder, _, _ := strings.Cut("/"+inside+"/", "/.git/")
	return !r.place.leavesOut(filepath.Clean("./" + holder))
}

// check refuses a path that leads out of the repository, to where the caller may not read.
func (r *hostRepository) check(path string) error {
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	if hostfs.Within(target, r.GitDir) || hostfs.Within(target, r.CommonDir) {
		return nil
	}
	// Another repository of the workspace has what is left out, under paths that mean nothing here.
	inside, isInside := r.place.relative(target)
	isAnothers := isInside && strings.Contains("/"+inside+"/", "/.git/")
	if isAnothers || !r.mayRead(target) {
		return fmt.Errorf("it uses %s, %w", target, errForeign)
	}
	return nil
}

// checkFiles checks what package gitrepo reads by itself.
func (r *hostRepository) checkFiles() error {
	var paths []string
	for _, name := range []string{"config", "packed-refs", "refs/heads", "refs/tags", "refs/remotes"} {
		paths = append(paths, filepath.Join(r.CommonDir, name))
	}
	entries, err := os.ReadDir(r.GitDir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		kind, _, _ := strings.Cut(entry.Name(), ".")
		if slices.Contains([]string{"HEAD", "index", "sharedindex", "config"}, kind) {
			paths = append(paths, filepath.Join(r.GitDir, entry.Name()))
		}
	}
	for _, path := range paths {
		if err := r.check(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// readOptional returns a small file, or nothing if it is missing or may not be read.
func (r *hostRepository) readOptional(path string) []byte {
	if r.check(path) != nil {
		return nil
	}
	content, _ := gitrepo.ReadFile(path, gitrepo.MaxConfigSize)
	return content
}

// copiedNames are parts of the names of the files that the guest gets as they are.
var copiedNames = []string{"ignore", "exclude", "attributes", "sparse-checkout", "merge_msg"}

// readToCopy is readOptional for such a file. A link or a setting must not put another in its
// place, such as the repository's own configuration.
func (r *hostRepository) readToCopy(path string) []byte {
	name := strings.ToLower(filepath.Base(gitrepo.RealPath(path)))
	if !slices.ContainsFunc(copiedNames, func(part string) bool { return strings.Contains(name, part) }) {
		return nil
	}
	return r.readOptional(path)
}

// readIDs returns the ids in an optional file that has one on each line.
func (r *hostRepository) readIDs(path string) (ids []gitobject.ID) {
	for line := range strings.FieldsSeq(string(r.readOptional(path))) {
		if id, ok := gitobject.ParseID(line); ok {
			ids = append(ids, id)
		}
	}
	return ids
}

// shallowCommits returns the commits whose parents a shallow clone lacks.
func (r *hostRepository) shallowCommits() []gitobject.ID {
	return r.readIDs(filepath.Join(r.CommonDir, "shallow"))
}

// sharedRefs begin the names of the refs that a guest gets.
var sharedRefs = []string{gitrepo.BranchPrefix, "refs/tags/", "refs/remotes/"}

// sharedTips returns the objects that a guest gets with all that they reach.
func (r *hostRepository) sharedTips() ([]gitobject.ID, error) {
	refs, err := r.Refs(sharedRefs...)
	if err != nil {
		return nil, err
	}
	head, err := r.Head()
	if err != nil {
		return nil, err
	}
	tips := append(idsOf(refs), head.ID)
	for _, name := range wire.GitPendingCommits {
		tips = append(tips, r.readIDs(filepath.Join(r.GitDir, name))...)
	}
	return tips, nil
}

func (r *hostRepository) openStore() (*gitstore.Store, error) {
	return gitstore.Open(filepath.Join(r.CommonDir, "objects"), r.format, r.check)
}

// leavesOut is Place.leavesOut for a path of the repository.
func (r *hostRepository) leavesOut(path string) bool { return r.asksAbout(path, r.place.leavesOut) }

// leavesOutEntry is leavesOut for a path whose folder is known not to be left out.
func (r *hostRepository) leavesOutEntry(path string) bool {
	return r.place.LeftOut != nil && r.asksAbout(path, r.place.LeftOut)
}

// asksAbout applies a rule for the workspace's paths to each place that a path stands for.
func (r *hostRepository) asksAbout(path string, rule func(string) bool) bool {
	return rule(join(r.folder, path)) || (r.owner != r.folder && rule(join(r.owner, path)))
}
