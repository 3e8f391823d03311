package supervisor

import (
	"errors"
	"path/filepath"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/internal/state/store"
)

// notify adds a notice to the VM's status, which the front shows after a start.
func (s *Supervisor) notify(notice string) {
	s.log.Warn("notice", zap.String("text", notice))
	_ = s.update(func(r *store.Record) { r.Status.Notices = append(r.Status.Notices, notice) })
}

// record returns the VM's record as last read or written here.
func (s *Supervisor) record() store.Record {
	s.vmMu.Lock()
	defer s.vmMu.Unlock()
	return s.vm.Record
}

// update changes the record and writes it.
func (s *Supervisor) update(change func(*store.Record)) error {
	return s.withVM(func(v *store.VM) error { return v.Update(change) })
}

// reload reads the record again, after a front has changed it.
func (s *Supervisor) reload() error {
	return s.withVM(func(v *store.VM) error {
		// Reload reports a record that it cannot parse in v.Err.
		err := v.Reload()
		return errors.Join(err, v.Err)
	})
}

func (s *Supervisor) withVM(use func(*store.VM) error) error {
	s.vmMu.Lock()
	defer s.vmMu.Unlock()
	return use(s.vm)
}

// tidy frees the files that the record has stopped naming.
func (s *Supervisor) tidy() {
	_ = s.withVM(func(v *store.VM) error {
		v.RemoveUnusedFiles()
		return nil
	})
}

// path returns the path of one of the VM's files, or "" for the name "". The path is
// relative to the working folder, which is the home. So it stays valid if the home is moved,
// which matters because QEMU opens a disk again by its path at each save.
func (s *Supervisor) path(name string) string {
	if name == "" {
		return ""
	}
	return filepath.Join(s.launch.Dir, name)
}

func (s *Supervisor) logDir() string {
	s.vmMu.Lock()
	defer s.vmMu.Unlock()
	return s.vm.LogDir()
}
