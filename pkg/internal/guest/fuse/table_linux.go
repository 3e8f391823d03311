package fuse

import (
	"context"
	"errors"
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// Table holds a guest's mounts. Its methods are those of agent.Mounter.
type Table struct {
	mu      sync.Mutex
	mounted map[string]mounted

	activate sync.Once
	spawning sync.Mutex
	// active says, under spawning, that something has been mounted.
	active bool
}

type mounted struct {
	*Mount
	// spec is what the host last asked for.
	spec wire.Mount
}

// Mount mounts a folder, or finds it mounted, as it is after a restore.
func (t *Table) Mount(spec wire.Mount, uid, gid int) (attach func(io.ReadWriter), err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	m, found := t.mounted[spec.Guest]
	if found && (!m.Alive() || m.spec.Host != spec.Host) {
		m.Close()
		delete(t.mounted, spec.Guest)
		found = false
	}
	if !found {
		m.Mount, err = t.mount(Options{
			Dir:      spec.Guest,
			ReadOnly: spec.ReadOnly,
			UID:      uid,
			GID:      gid,
			CopyDir:  "/",
		})
		if err != nil {
			return nil, errdefs.New(api.CodeInvalidArgument,
				"the guest cannot mount a folder at %s: %w", spec.Guest, err).
				WithHint("Choose a path that is a folder or does not exist. " +
					"The guest's kernel needs FUSE.")
		}
	} else if m.spec.ReadOnly != spec.ReadOnly {
		// The kernel refuses while a file is open for writing. The host enforces it anyway.
		_ = m.setReadOnly(spec.ReadOnly)
	}
	if t.mounted == nil {
		t.mounted = map[string]mounted{}
	}
	m.spec = spec
	t.mounted[spec.Guest] = m
	m.host.recordOutcomes(spec.Outcomes)
	return func(stream io.ReadWriter) {
		detached := m.Attach(stream)
		go m.reopenAllFiles()
		<-detached
	}, nil
}

func (t *Table) mount(options Options) (*Mount, error) {
	t.activate.Do(t.reserveSpawnThread)
	if _, err := os.Stat(options.Dir); errors.Is(err, unix.ENOTCONN) {
		detach(options.Dir) // An earlier agent left it.
	}
	if err := os.MkdirAll(options.Dir, 0o755); err != nil {
		return nil, err
	}
	return New(options)
}

// KeepMounts unmounts every folder but those at dirs.
func (t *Table) KeepMounts(dirs []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for dir, m := range t.mounted {
		if !slices.Contains(dirs, dir) {
			m.Close()
			delete(t.mounted, dir)
		}
	}
}

// HoldMounts calls Hold on the mounts at dirs.
func (t *Table) HoldMounts(ctx context.Context, dirs []string) error {
	for _, dir := range dirs {
		t.mu.Lock()
		m, found := t.mounted[dir]
		t.mu.Unlock()
		if !found {
			continue
		}
		if err := m.Hold(ctx); err != nil {
			return err
		}
	}
	return nil
}

// RefreshMounts calls Refresh on every mount.
func (t *Table) RefreshMounts() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, m := range t.mounted {
		m.Refresh()
	}
}

// BeginSpawn must be called before this process starts a program, and done after that.
//
// Go starts a program with vfork, and the thread keeps its share of GOMAXPROCS
// until the child has called exec. A child whose directory or program is in a
// mount waits for this process, which must be able to run meanwhile. So there
// is one start at a time, a processor to spare, and no garbage collection, which
// would stop every goroutine to wait for that thread.
func (t *Table) BeginSpawn() (done func()) {
	t.spawning.Lock()
	if !t.active {
		return t.spawning.Unlock
	}
	percent := debug.SetGCPercent(-1)
	return func() {
		debug.SetGCPercent(percent)
		t.spawning.Unlock()
	}
}

func (t *Table) reserveSpawnThread() {
	t.spawning.Lock()
	defer t.spawning.Unlock()
	// Setting the number also stops the runtime from adjusting it, which stops the world too.
	runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + 1)
	t.active = true
}
