package supervisor

import (
	"context"
	"path/filepath"
	"runtime/debug"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/ram"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// ramHistory is what lets a save store only the pages that have changed. Once the machine
// runs, only a transition uses it.
type ramHistory struct {
	// origin is what the machine started with.
	origin ram.Origin
	// baseline is its latest save, or else the one that it was restored from. It is nil if there is neither.
	baseline *vm.Pages
}

func (s *Supervisor) liveMemory() store.LiveMemory { return store.LiveMemoryIn(s.launch.Dir) }

// memorySave is one save of the machine's memory into a folder. Its steps are beginSave while the
// guest runs, write during the pause, and finish afterwards. The caller defers close.
type memorySave struct {
	supervisor *Supervisor
	saver      hypervisor.Saver
	dir        string
	// target has no RAM if the driver keeps that in its state file.
	target hypervisor.SaveTarget
	memory *vm.Memory
}

// beginSave does all that can be done before the pause. Without copyAhead it leaves the RAM for then,
// which is less work in all.
func (s *Supervisor) beginSave(
	ctx context.Context, saver hypervisor.Saver, dir string, copyAhead bool,
) (*memorySave, error) {
	save := &memorySave{supervisor: s, saver: saver, dir: dir, memory: &vm.Memory{
		State:       vm.NewID() + ".state",
		Fingerprint: s.driverInfo.Fingerprint,
		Hardware:    s.record().Status.Hardware,
	}}
	save.target.State = filepath.Join(dir, save.memory.State)
	pageSaver, isPageSaver := saver.(hypervisor.PageSaver)
	if !isPageSaver {
		return save, nil
	}
	if err := s.linkBaseline(dir); err != nil {
		return nil, err
	}
	save.target.RAM = ram.NewWriter(dir, save.memory.RAMSize(), s.history.baseline, s.history.origin)
	// Settings that cannot be read must not keep a VM from being saved.
	settings, err := config.Load(s.home)
	save.target.NoDirectRead = err != nil || !settings.DirectSave
	save.target.OnSlowRoute = func(reason error) { s.log.Warn("saving the slow way", zap.Error(reason)) }
	if !copyAhead {
		return save, nil
	}
	if err := pageSaver.CopyAhead(ctx, save.target); err != nil {
		save.close()
		return nil, err
	}
	return save, nil
}

// write saves the paused machine.
func (m *memorySave) write(ctx context.Context) (err error) {
	m.memory.Network = m.supervisor.uplink.memory()
	m.memory.Services = m.supervisor.services.Save()
	m.memory.Jobs, err = m.supervisor.saveJobs()
	if err != nil {
		return err
	}
	return m.saver.Save(ctx, m.target)
}

// finish completes the files, and makes them the baseline of the next save.
func (m *memorySave) finish(ctx context.Context) (_ *vm.Memory, err error) {
	if err := ram.SealState(ctx, m.dir, m.memory); err != nil {
		return nil, err
	}
	if m.target.RAM == nil {
		return m.memory, nil
	}
	m.memory.Pages, err = m.target.RAM.Finish()
	if err != nil {
		return nil, err
	}
	m.supervisor.setBaseline(m.dir, m.memory.Pages)
	return m.memory, nil
}

// close removes the pages of a save that did not finish.
func (m *memorySave) close() {
	if m.target.RAM == nil {
		return
	}
	m.target.RAM.Discard()
	m.target.RAM = nil
	// A save has a table of all pages, and an idle supervisor would keep that space for minutes.
	go debug.FreeOSMemory()
}

// linkBaseline links into dir what is left of the files that a save builds on.
func (s *Supervisor) linkBaseline(dir string) error {
	names := s.history.baseline.Files()
	if s.keepsRestoredFiles() {
		if err := store.LinkExisting(s.launch.Dir, dir, names); err != nil {
			return err
		}
	}
	return store.LinkExisting(s.liveMemory().Baseline, dir, names)
}

// setBaseline has the next save build on pages, whose files are in dir. A failure only makes that save larger.
func (s *Supervisor) setBaseline(dir string, pages *vm.Pages) {
	s.history.baseline = pages
	if err := s.liveMemory().SetBaseline(dir, pages.Files()); err != nil {
		s.log.Warn("the next save cannot build on this memory", zap.Error(err))
	}
}
