package workspace

import (
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/manifest"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
	"github.com/mirage/mirage/pkg/internal/front/workspace/gitbridge"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/supervisor/fileserver"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// GuestCache is where an agent keeps the hashes of its workspace's files.
const GuestCache = "/var/cache/mirage/workspace"

// Options say which workspace a call is about, and what its caller may see of the host.
type Options struct {
	Home store.Home
	// Record has no Base if the workspace is new. Dir is the folder of its bundle.
	Record vm.Workspace
	Dir    string
	// Config is that of its VM.
	Config vm.Config
	// Hidden has globs that are hidden from this caller, besides the record's.
	Hidden []string
	// Credentials has the globs of credential files, and Project is as in credential.Finder.Scan.
	Credentials []string
	Project     string
	// MayRead says whether the caller may read a Git folder outside the workspace.
	MayRead func(hostPath string) bool
	// GuestCache is the constant of that name, unless a test's own system plays the guest.
	GuestCache string
}

// Workspace is a workspace during one call. It is not safe for concurrent use.
type Workspace struct {
	Options
	base base

	// exclude is matched to the letter, and hides in any letter case.
	exclude pathfilter.Rules
	hides   func(path string) bool
	// excludeGlobs and hiddenGlobs are what those two were made from.
	excludeGlobs, hiddenGlobs []string
	// aboveMounts has the folders on the way to each mount. A file or a link of that name could
	// take its place only by deleting the mounted files.
	aboveMounts manifest.Folders

	// stage holds the content that the call reads, in scratch.
	stage   *store.Stage
	scratch *pack
	packs   packSet
}

// Open returns a workspace, which the caller closes. The files of changes can be read until then.
func Open(options Options) (*Workspace, error) {
	w := &Workspace{Options: options, aboveMounts: manifest.Folders{}}
	if err := w.compileRules(); err != nil {
		return nil, err
	}
	var err error
	w.stage, err = w.Home.Stage()
	if err != nil {
		return nil, err
	}
	if err := w.load(); err != nil {
		w.Close()
		return nil, err
	}
	return w, nil
}

func (w *Workspace) load() (err error) {
	w.scratch, err = w.packs.create(w.stage.Dir)
	if err != nil || w.Record.Base == "" {
		return err
	}
	w.base, err = w.packs.readList(filepath.Join(w.Dir, w.Record.Base))
	return err
}

// Close deletes what the call has read and has not kept.
func (w *Workspace) Close() {
	w.packs.close()
	w.stage.Discard()
}

// compileRules also hides the mounts, volumes and local folders in the guest's folder, and
// Mirage's own state in the host's.
func (w *Workspace) compileRules() (err error) {
	w.hiddenGlobs = slices.Concat(w.Record.Hidden, w.Hidden)
	for _, mount := range w.Config.ForeignPaths() {
		if vm.GuestWithin(w.Record.Guest, mount) {
			const format = "the workspace %s lies in the mount %s, so it would not be a copy"
			return errdefs.New(api.CodeInvalidArgument, format, w.Record.Guest, mount).
				WithHint("Give the two different folders in the guest.")
		}
	}
	for _, mount := range w.Config.GuestPaths() {
		w.hideIfBelow(w.Record.Guest, mount)
		if below, found := cutFolder(mount, w.Record.Guest); found {
			w.aboveMounts.AddAbove(below)
		}
	}
	for _, private := range w.Home.PrivateDirs() {
		if resolved, err := filepath.EvalSymlinks(private); err == nil {
			w.hideIfBelow(w.Record.Host, resolved)
		}
	}
	w.excludeGlobs = expandExclude(w.Record)
	w.exclude, err = pathfilter.Compile(w.excludeGlobs...)
	if err != nil || len(w.hiddenGlobs) == 0 {
		return err
	}
	w.hides, err = fileserver.Hides(w.hiddenGlobs)
	return err
}

// expandExclude returns a workspace's globs. One that begins with the folder of either side would
// match nothing, so it is also added relative to that.
func expandExclude(record vm.Workspace) (globs []string) {
	for _, glob := range record.Exclude {
		globs = append(globs, glob)
		for _, top := range []string{record.Host, record.Guest} {
			if below, found := cutFolder(glob, top); found {
				globs = append(globs, "/"+below)
			}
		}
	}
	return globs
}

// cutFolder returns the way from top to a path, if that lies below it.
func cutFolder(path, top string) (below string, found bool) {
	below, found = strings.CutPrefix(path, strings.TrimSuffix(top, "/")+"/")
	return below, found && below != ""
}

func (w *Workspace) hideIfBelow(top, folder string) {
	if below, found := cutFolder(folder, top); found {
		w.hiddenGlobs = append(w.hiddenGlobs, "/"+pathfilter.Quote(below))
	}
}

// leavesOut is for a walk, which has asked about the folders above the path already.
func (w *Workspace) leavesOut(name string, isDir bool) bool {
	return (!isDir && w.aboveMounts[name]) || w.matchesGlob(name, isDir)
}

// isLeftOut reports whether a file goes neither way.
func (w *Workspace) isLeftOut(name string) bool {
	return w.aboveMounts[name] || w.isExcludedOrHidden(name)
}

// isExcludedOrHidden reports whether a glob names a path, or a folder above it.
func (w *Workspace) isExcludedOrHidden(name string) bool {
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		if w.exclude.Match(dir, true) {
			return true
		}
	}
	return w.matchesGlob(name, false)
}

func (w *Workspace) matchesGlob(name string, isDir bool) bool {
	return w.exclude.Match(name, isDir) || (w.hides != nil && w.hides(name))
}

// GitPlace returns the two sides for package gitbridge.
func (w *Workspace) GitPlace(agent *agentclient.Client) gitbridge.Place {
	place := gitbridge.Place{
		Host:    w.Record.Host,
		Guest:   w.Record.Guest,
		Agent:   agent,
		TempDir: w.stage.Dir,
		MayRead: w.MayRead,
	}
	if len(w.exclude) > 0 || w.hides != nil {
		place.LeftOut = w.isExcludedOrHidden
	}
	return place
}
