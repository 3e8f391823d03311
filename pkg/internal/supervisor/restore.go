package supervisor

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/ram"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// checkMemory refuses a saved memory that a hypervisor would misread.
func (s *Supervisor) checkMemory(memory *vm.Memory) error {
	compatible := memory.Fingerprint == s.driverInfo.Fingerprint ||
		slices.Contains(s.driverInfo.OtherFingerprints, memory.Fingerprint)
	if !compatible {
		return fmt.Errorf("%w: the hypervisor or the host has changed since it was saved",
			hypervisor.ErrRestore)
	}
	if memory.Network.Bridged != (s.uplink.bridge != "") {
		return fmt.Errorf("%w: the VM has joined or left a bridge since it was saved",
			hypervisor.ErrRestore)
	}
	return asRestoreError(ram.Check(s.life, s.launch.Dir, memory))
}

// asRestoreError turns damage into the error on which a VM boots from its disk. Any other failure
// may pass, so it must not cost the memory.
func asRestoreError(err error) error {
	if errors.Is(err, ram.ErrDamaged) {
		return fmt.Errorf("%w: %w", hypervisor.ErrRestore, err)
	}
	return err
}

// openMemory gets a saved memory ready for the driver, and notes it as the origin of the
// machine's RAM. For a boot, memory and the result are nil.
func (s *Supervisor) openMemory(memory *vm.Memory) (*hypervisor.SavedMemory, error) {
	live := s.liveMemory()
	live.Remove() // of a restore that has failed
	s.history = ramHistory{}
	if memory == nil {
		return nil, nil //nolint:nilnil // a boot restores nothing
	}
	restore := &hypervisor.SavedMemory{
		State:       s.path(memory.State),
		Fingerprint: memory.Fingerprint,
		Disposable:  s.launch.FromTemplate,
	}
	switch {
	case memory.Pages != nil:
		return restore, s.mapPages(memory, restore)
	case memory.RAM != "":
		s.history.origin.Unknown = true
		restore.RAM = s.path(memory.RAM)
		return restore, live.AddMapped(s.launch.Dir, []string{memory.RAM})
	default:
		return restore, nil
	}
}

// mapPages chooses the file that the hypervisor maps: a flat image of the whole memory, or else the
// memory's own image, with its layers loaded on top.
func (s *Supervisor) mapPages(memory *vm.Memory, restore *hypervisor.SavedMemory) error {
	saved := ram.Saved{Dir: s.launch.Dir, Pages: *memory.Pages}
	live := s.liveMemory()
	restore.RAM = s.path(saved.Pages.Image.Data)
	s.history.baseline = memory.Pages
	s.history.origin = ram.Origin{Dir: saved.Dir, Stack: saved.Pages.Stack()}
	if s.keepsRestoredFiles() && len(saved.Pages.Layers) == 0 {
		return nil
	}

	s.setBaseline(saved.Dir, memory.Pages)
	var indexes []string
	for _, file := range saved.Pages.Stack() {
		indexes = append(indexes, file.Index)
	}
	if err := live.AddMapped(saved.Dir, indexes); err != nil {
		return err
	}
	s.history.origin.Dir = live.Mapped

	if len(saved.Pages.Layers) > 0 {
		flat := filepath.Join(live.Mapped, "flat.ram")
		if isFlat, err := s.linkFlatImage(memory, saved, flat); isFlat || err != nil {
			restore.RAM = flat
			return err
		}
		restore.Patches = func(apply func(int64, []byte) error) error { return asRestoreError(saved.Patches(apply)) }
		s.history.origin.Stack = []vm.PageFile{saved.Pages.Image}
	}
	return live.AddMapped(saved.Dir, []string{saved.Pages.Image.Data})
}

// keepsRestoredFiles reports whether the files of the restored memory stay in the VM's folder. A
// scratch VM is never tidied, so a warm run need not make further links to them and remove those again.
func (s *Supervisor) keepsRestoredFiles() bool { return s.record().Role != store.Kept }

// linkFlatImage puts a flat image of a memory at path, if there is one or it is worth making.
func (s *Supervisor) linkFlatImage(memory *vm.Memory, saved ram.Saved, path string) (bool, error) {
	images := s.home.FlatImages()
	if images.Link(saved.Dir, memory, path) {
		return true, nil
	}
	if !isWorthFlattening(memory.Reuse, saved) {
		return false, nil
	}
	settings, err := config.Load(s.home)
	if err == nil {
		err = images.Build(s.life, s.launch.Dir, memory, path, int64(settings.TemplateCacheMB)<<20)
	}
	if errors.Is(err, ram.ErrDamaged) {
		return false, asRestoreError(err)
	}
	if err != nil {
		s.log.Warn("the VM does not share its memory's layers with others", zap.Error(err))
	}
	return err == nil, nil
}

// isWorthFlattening weighs one copy of the whole memory against loading its layers at each restore.
// A VM that loads them also has them to itself, where forks of a flat image share every page.
func isWorthFlattening(reuse vm.Reuse, saved ram.Saved) bool {
	switch reuse {
	case vm.ReusedByForks:
		return saved.LayerBytes() > 1<<20
	case vm.ReusedByRevert:
		return saved.LayerBytes() > saved.ImageBytes()/8
	default:
		return false
	}
}
