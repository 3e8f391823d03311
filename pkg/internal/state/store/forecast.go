package store

import (
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/mirage/mirage/pkg/internal/hostfs"
)

// Forecast says how much space purges would free, with what they would take out of the memory cache.
// It changes nothing. Each answer assumes the purges that it was asked about before, so a file that
// two things share counts for the second.
type Forecast struct {
	home Home
	gone hostfs.Tally
	// These read the home once, when they are first needed.
	baselines  func() baselineLinks
	flatImages func() []string
	templates  func() []Frozen
	scratch    func() []*VM
	items      func() []Item
}

// Forecast begins with the home as it is now.
func (h Home) Forecast() *Forecast {
	return &Forecast{
		home:       h,
		baselines:  sync.OnceValue(func() baselineLinks { return linksIn(h.baselines()) }),
		flatImages: sync.OnceValue(func() []string { return h.foldersIn(flatDir) }),
		templates:  sync.OnceValue(h.Templates().List),
		scratch:    sync.OnceValue(h.Scratch),
		items:      sync.OnceValue(h.Items),
	}
}

// Alone returns a forecast that assumes no earlier purge. It does not read the home again, so
// it suits each entry of a long list.
func (f *Forecast) Alone() *Forecast {
	alone := *f
	alone.gone = hostfs.Tally{}
	return &alone
}

// OfFolders returns the bytes that purging some folders would free.
func (f *Forecast) OfFolders(dirs ...string) int64 {
	freed := f.gone.Add(dirs...)
	names := memoryFilesUnder(dirs...)
	if len(names) == 0 {
		return freed
	}
	for _, name := range names {
		freed += f.gone.Add(f.baselines().lastLinks(name, &f.gone)...)
	}
	for _, folder := range f.flatImages() {
		if f.takesFlatImage(folder, names) {
			freed += f.gone.Add(folder)
		}
	}
	return freed
}

// takesFlatImage reports whether the purges so far have used a flat image, and leave nothing that could.
// names are the memory files of the latest.
func (f *Forecast) takesFlatImage(folder string, names []string) bool {
	isOfMemory := func(name string) bool { return strings.HasPrefix(filepath.Base(folder), name+".") }
	wasUsed := slices.ContainsFunc(names, isOfMemory) || f.gone.HasLinkTo(filepath.Join(folder, flatImageFile))
	return wasUsed && f.gone.LinksLeft(filepath.Join(folder, flatStateFile)) == 1
}

// OfSnapshot is OfFolders for a snapshot, whose templates and spares go with it.
func (f *Forecast) OfSnapshot(snapshot Frozen) int64 {
	dirs := append(f.templatesOf(snapshot.ID), snapshot.Dir)
	if snapshot.Memory == nil {
		return f.OfFolders(dirs...)
	}
	for _, v := range f.scratch() {
		if v.Role == Spare && pathExists(v.Path(snapshot.Memory.State)) {
			dirs = append(dirs, v.Dir)
		}
	}
	return f.OfFolders(dirs...)
}

// OfVM is OfFolders for a VM, whose templates and whose items in the trash go with it.
func (f *Forecast) OfVM(v *VM) int64 {
	dirs := append(f.templatesOf(v.sourceIDs()...), v.Dir)
	for _, item := range f.items() {
		if item.VMID == v.ID {
			dirs = append(dirs, item.Dir())
		}
	}
	return f.OfFolders(dirs...)
}

// OfGarbage returns the bytes that clearing some garbage would free.
func (f *Forecast) OfGarbage(garbage []Garbage) int64 {
	var paths []string
	for _, one := range garbage {
		switch {
		case one.freesNothing:
		case one.parts != nil:
			paths = append(paths, one.parts...)
		default:
			paths = append(paths, one.Path)
		}
	}
	return f.OfFolders(paths...)
}

func (f *Forecast) templatesOf(sourceIDs ...string) (dirs []string) {
	for _, template := range f.templates() {
		if template.Origin != "" && slices.Contains(sourceIDs, template.Origin) {
			dirs = append(dirs, template.Dir)
		}
	}
	return dirs
}
