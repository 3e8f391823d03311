package store

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
)

const (
	recordFile = "vm.json"
	claimFile  = "claim.lock"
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

// Reload reads the record again. A state that only a supervisor can keep up
// reads as crashed once no process holds the VM.
func (v *VM) Reload() error {
	if err := v.read(); err != nil || !v.Status.State.Live() || hostfs.Held(v.Path(claimFile)) {
		return err
	}
	// The supervisor may have written its last word since the first read.
	if err := v.read(); err != nil || !v.Status.State.Live() || hostfs.Held(v.Path(claimFile)) {
		return err
	}
	v.Status = abandoned()
	return nil
}

func abandoned() Status {
	return Status{State: api.StateCrashed, Reason: "its supervisor was killed, or the host restarted"}
}

// read loads the record, with the path at which this process can reach its socket.
func (v *VM) read() error {
	defer v.locateSocket()
	return v.readStored()
}

func (v *VM) locateSocket() {
	if v.Status.Socket == "" {
		return
	}
	v.Status.Socket = v.home.ownSocket(v.Status.Socket)
	if len(v.Status.Socket) > maxSocketPath && hostfs.Held(v.Path(claimFile)) {
		v.Status.Socket = v.home.dialable(v.Status.Socket)
	}
}

func (v *VM) readStored() error {
	record, err := hostfs.ReadJSON[Record](v.Path(recordFile), newestRecordFormat)
	if err == nil && (record.ID != filepath.Base(v.Dir) || record.Name == "") {
		err = errdefs.New(api.CodeCorrupt, "%s is not this VM's record", v.Path(recordFile))
	}
	if err != nil {
		if _, gone := os.Stat(v.Dir); gone != nil {
			return errdefs.New(api.CodeNotFound, "the VM %s has been deleted", v.Name)
		}
		id := filepath.Base(v.Dir)
		record = Record{ID: id, Name: v.home.nameOf(id), Status: Status{State: api.StateBroken, Reason: err.Error()}}
	}
	v.Record, v.Err = record, err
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

func (v *VM) update(change func(*Record) error) error {
	return v.withRecordLock(func() error {
		defer v.locateSocket()
		if err := errors.Join(v.readStored(), v.Err); err != nil {
			return err
		}
		before := v.copy()
		err := change(&v.Record)
		if err == nil && v.HasOlderSupervisor() && hostfs.Held(v.Path(claimFile)) {
			err = v.checkSupervisorKnows(before.newFields())
		}
		if err == nil {
			err = v.write(v.Dir)
		}
		if err != nil {
			v.Record = before
		}
		return err
	})
}

func (v *VM) write(dir string) error {
	if v.Lifetime.TTLSeconds == 0 || !v.Lifetime.Expires.IsZero() {
		v.Lifetime.Unstarted = time.Time{}
	}
	if !v.Lifetime.Deadline().IsZero() && v.Role == Kept {
		if err := v.markExpiry(); err != nil {
			return err
		}
	}
	path := filepath.Join(dir, recordFile)
	if v.Role == Kept {
		v.Format = v.neededFormat()
		return hostfs.RewriteJSON(path, v.Record)
	}
	// A scratch VM does not survive a power cut, so its record need not.
	data, err := hostfs.EncodeOver(path, v.Record)
	if err != nil {
		return err
	}
	if err := os.WriteFile(path+".new", data, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// markExpiry tells sweeps to look at the VM. The mark must survive a power cut whenever
// the record does.
func (v *VM) markExpiry() error {
	mark := v.home.path("expiry", v.ID)
	if _, err := os.Stat(mark); err == nil {
		return nil
	}
	if err := os.WriteFile(mark, nil, 0o600); err != nil {
		return err
	}
	return hostfs.Sync(filepath.Dir(mark))
}

// ErrLive says that a supervisor holds the VM.
var ErrLive = errors.New("the VM is live")

// Claim takes the VM for the caller alone, until the result is closed. A
// supervisor inherits the claim and keeps it for as long as the VM lives, so
// the one lock gives both exclusion and liveness. Claim waits for another front
// to finish, but returns ErrLive rather than wait for a supervisor.
func (v *VM) Claim(ctx context.Context) (*os.File, error) {
	ctx, done := v.home.bound(ctx)
	defer done()
	// A caller without a turn must not wait for ever either.
	ctx, cancel := context.WithTimeoutCause(ctx, lockWait, heldUp(v.Name))
	defer cancel()
	for {
		if err := v.CheckTurn(); err != nil {
			return nil, err
		}
		claim, err := hostfs.TryLock(v.Path(claimFile))
		if err == nil {
			if err := v.settle(); err != nil {
				_ = claim.Close()
				return nil, err
			}
			return claim, nil
		}
		if reloadErr := v.Reload(); reloadErr != nil {
			return nil, reloadErr
		}
		if !errors.Is(err, hostfs.ErrLocked) {
			return nil, err
		}
		if v.Status.State.Live() || v.Status.State == api.StateBroken {
			return nil, ErrLive
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(2 * time.Millisecond):
		}
	}
}

// LockInput waits for the caller's turn at the VM's keyboard and pointer, so that the
// keys of two calls do not mix. Closing the result ends the turn.
func (v *VM) LockInput(ctx context.Context) (*os.File, error) {
	return hostfs.Lock(ctx, v.Path("input.lock"))
}

// settle tidies after a supervisor that died, on behalf of the VM's new holder.
func (v *VM) settle() error {
	if err := v.readStored(); err != nil || !v.Status.State.Live() {
		return err
	}
	v.home.removeDeadSocket(v.home.ownSocket(v.Status.Socket))
	v.Tidy()
	// On a full disk the record stays stale, and the VM can still be deleted.
	_ = v.Update(func(r *Record) { r.Status = abandoned() })
	v.Status = abandoned()
	return nil
}

// Freeze makes the disk of a claimed VM fit to be linked elsewhere.
func (v *VM) Freeze() error {
	if v.Err != nil || !v.Files.Writable {
		return v.Err
	}
	return v.Update(func(r *Record) { r.Files.Writable = false })
}

// bundleFile matches the names that Mirage gives to layers, stores, memories and initramfs archives.
var bundleFile = regexp.MustCompile(`^([0-9a-f]{16}\.(raw|qcow2|nvram|state|ram|iso)|[0-9a-f]{24}\.initrd|\.partial-.*)$`)

// Tidy removes the bundle files of a claimed VM that its record no longer names.
func (v *VM) Tidy() {
	// The record's lock keeps out an Update that is adding a file.
	_ = v.withRecordLock(func() error {
		if err := errors.Join(v.CheckTurn(), v.read(), v.Err); err != nil {
			return err
		}
		needed, err := FilesOf(v.Dir, v.Bundle)
		if err != nil {
			return err // what is needed is unknown, so everything stays
		}
		present, err := os.ReadDir(v.Dir)
		for _, file := range present {
			if bundleFile.MatchString(file.Name()) && !slices.Contains(needed, file.Name()) {
				_ = os.Remove(v.Path(file.Name()))
			}
		}
		return err
	})
}
