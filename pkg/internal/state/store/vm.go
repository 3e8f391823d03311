package store

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/disk"
)

// VM is a VM's folder and its record as last read. It is not safe for
// concurrent use.
type VM struct {
	Record
	Dir string
	// Err is why a VM is api.StateBroken.
	Err error

	home Home
}

// Load reads the VM in dir. A record that cannot be read gives a broken VM;
// only a folder that is gone gives an error.
func (h Home) Load(dir string) (*VM, error) {
	v := &VM{Dir: dir, home: h}
	return v, v.Reload()
}

// Path returns the path of a file of the VM, or "" for the name "".
func (v *VM) Path(name string) string {
	if name == "" {
		return ""
	}
	return filepath.Join(v.Dir, name)
}

// Reload reads the record again. A VM whose record says that it is live reads as crashed
// if no process holds it.
func (v *VM) Reload() error {
	// It reads twice, since a supervisor may record an orderly end and exit just after a read.
	for range 2 {
		if err := v.read(); err != nil {
			return err
		}
		if !v.Status.State.Live() || v.Claimed() {
			return nil
		}
	}
	v.Status = crashedStatus()
	return nil
}

func crashedStatus() Status {
	return Status{State: api.StateCrashed, Reason: "its supervisor was killed, or the host restarted"}
}

// read loads the record, with the path at which this process can reach its socket.
func (v *VM) read() error {
	defer v.locateSocket()
	return v.readStored()
}

// locateSocket corrects the recorded path of the socket, for a home that has moved.
func (v *VM) locateSocket() {
	if v.Status.Socket == "" {
		return
	}
	v.Status.Socket = v.home.ownSocket(v.Status.Socket)
	if len(v.Status.Socket) > maxSocketPath && v.Claimed() {
		v.Status.Socket = v.home.dialable(v.Status.Socket)
	}
}

// readStored loads the record as it is on disk. If it cannot, the VM is broken.
func (v *VM) readStored() error {
	id, path := filepath.Base(v.Dir), v.Path(recordFile)
	record, err := hostfs.ReadJSON[Record](path, newestRecordFormat)
	if err == nil && (record.ID != id || record.Name == "") {
		err = errdefs.New(api.CodeCorrupt, "%s is not this VM's record", path)
	}
	if err != nil {
		if !pathExists(v.Dir) {
			return deletedError(v.Name, "")
		}
		broken := Status{State: api.StateBroken, Reason: err.Error()}
		record = Record{ID: id, Name: v.home.nameOf(id), Status: broken}
	}
	v.Record = record
	v.Err = err
	return nil
}

// Update changes the record as it now is on disk, and commits it.
func (v *VM) Update(change func(*Record)) error {
	return v.update(func(r *Record) error {
		if err := v.CheckTurn(); err != nil {
			return err
		}
		change(r)
		return nil
	})
}

// update is Update for a change that can fail, and without the check of the turn.
func (v *VM) update(change func(*Record) error) error {
	return v.withRecordLock(func() error {
		defer v.locateSocket()
		if err := v.readStored(); err != nil {
			return err
		}
		if v.Err != nil {
			return v.Err
		}
		before := v.deepCopy()
		if err := v.changeAndWrite(change, before); err != nil {
			v.Record = before
			return err
		}
		return nil
	})
}

func (v *VM) changeAndWrite(change func(*Record) error, before Record) error {
	if err := change(&v.Record); err != nil {
		return err
	}
	if v.HasOlderSupervisor() && v.Claimed() {
		if err := v.checkSupervisorKnows(before); err != nil {
			return err
		}
	}
	return v.write(v.Dir)
}

// write puts the record in dir, which is the VM's folder or the stage that becomes it.
func (v *VM) write(dir string) error {
	v.clearSpentTimes()
	path := filepath.Join(dir, recordFile)
	if v.Role != Kept {
		// A scratch VM does not survive a power cut anyway.
		return hostfs.RewriteJSONWithoutSync(path, v.Record)
	}
	if !v.Lifetime.Deadline().IsZero() {
		if err := v.markExpiry(); err != nil {
			return err
		}
	}
	v.Format = v.neededFormat()
	return hostfs.RewriteJSON(path, v.Record)
}

// Freeze makes the disk of a claimed VM fit to be linked elsewhere: its next start writes to
// a private copy.
func (v *VM) Freeze() error {
	if v.Err != nil || !v.Files.Writable {
		return v.Err
	}
	return v.Update(func(r *Record) { r.Files.Writable = false })
}

// bundleFile matches the names that Mirage gives to disk layers, NVRAMs, memories, ISOs, merge
// bases and initramfs archives, and to unfinished files.
var bundleFile = regexp.MustCompile(
	`^([0-9a-f]{16}\.(raw|qcow2|nvram|state|ram|pages|sums|iso|base|pack)|[0-9a-f]{24}\.initrd|\.partial-.*)$`)

// RemoveUnusedFiles removes the bundle files of a claimed VM that its record no longer names. If it
// cannot tell which those are, all stay.
func (v *VM) RemoveUnusedFiles() {
	// The record's lock keeps out an Update that is adding a file.
	_ = v.withRecordLock(v.removeUnusedFiles)
}

func (v *VM) removeUnusedFiles() error {
	if err := v.read(); err != nil {
		return err
	}
	if v.Err != nil {
		return v.Err
	}
	if err := v.CheckTurn(); err != nil {
		return err
	}
	needed, err := FilesOf(v.Dir, v.Bundle)
	if err != nil {
		return err
	}
	return removeBundleFilesBut(v.Dir, needed)
}

func removeBundleFilesBut(dir string, needed []string) error {
	present, err := os.ReadDir(dir)
	var unused []string
	for _, file := range present {
		if bundleFile.MatchString(file.Name()) && !slices.Contains(needed, file.Name()) {
			unused = append(unused, file.Name())
		}
	}
	if slices.ContainsFunc(unused, disk.IsOverlay) {
		// A merge that was cut short may have left the header of a top layer unflushed. After a
		// power cut, that layer would rest on the old ones again.
		isOther := func(name string) bool { return !disk.IsOverlay(name) }
		if hostfs.SyncAll(dir, slices.DeleteFunc(slices.Clone(needed), isOther)) != nil {
			unused = slices.DeleteFunc(unused, disk.IsOverlay)
		}
	}
	for _, name := range unused {
		_ = os.Remove(filepath.Join(dir, name))
	}
	return err
}
