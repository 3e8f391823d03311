package qemu

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/state/ram"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
)

// unlimitedBandwidth is a terabyte a second; QEMU's default is 128 MiB.
const unlimitedBandwidth = 1 << 40

// A save takes one of two routes to the same result. The fast one, in directsave.go, reads from QEMU's
// memory only the pages that the guest has written. The ordinary one is a migration, which passes
// all of RAM through a socket. It serves wherever the fast one does not.

func (m *machine) CopyAhead(ctx context.Context, to hypervisor.SaveTarget) error {
	m.storageMu.Lock()
	memory, err := m.openMemory(ctx, to)
	m.storageMu.Unlock()
	if err != nil {
		m.cacheRestoredRAM(ctx)
		return nil //nolint:nilerr // Save takes the ordinary route
	}
	defer memory.close()
	// Save is sure to meet any error of the source again, and decides what to do then.
	_ = to.RAM.CopyAhead(ctx, memory.main())
	return to.RAM.Err()
}

// cacheRestoredRAM brings the image that the machine was restored from into the page
// cache. A migration reads all of RAM, and the first read of each hole in that image
// costs more than all else that happens during the pause.
func (m *machine) cacheRestoredRAM(ctx context.Context) {
	if m.restoredRAM == nil {
		return
	}
	const chunk = 64 << 20
	size := m.ramSize()
	for offset := int64(0); offset < size && ctx.Err() == nil; offset += chunk {
		cacheRange(m.restoredRAM, offset, int(min(chunk, size-offset)))
	}
}

func (m *machine) ramSize() int64 { return int64(m.hardware.MemoryMB) << 20 }

func (m *machine) Save(ctx context.Context, to hypervisor.SaveTarget) error {
	m.storageMu.Lock()
	defer m.storageMu.Unlock()
	if err := m.requirePaused(ctx); err != nil {
		return err
	}
	directErr := writeState(to.State, func(state io.Writer) error { return m.saveDirectly(ctx, state, to) })
	if !errors.Is(directErr, errNoDirectSave) {
		return directErr
	}
	// A migration would meet these too.
	if err := cmp.Or(to.RAM.Err(), ctx.Err()); err != nil {
		return err
	}
	if to.OnSlowRoute != nil {
		to.OnSlowRoute(directErr)
	}
	return writeState(to.State, func(state io.Writer) error { return m.saveByMigration(ctx, state, to.RAM) })
}

func (m *machine) saveByMigration(ctx context.Context, state io.Writer, to *ram.Writer) error {
	return m.migrate(ctx, func(stream io.Reader) error {
		return split(stream, state, to.Put, m.ramSize())
	})
}

// writeState has write fill a new file. After an error there is none.
func writeState(path string, write func(io.Writer) error) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	writeErr := write(file)
	if err := errors.Join(writeErr, file.Close()); err != nil {
		_ = os.Remove(path)
		return err
	}
	return nil
}

// migrate passes the machine's migration stream to consume. Whatever goes
// wrong, it reads the stream to its end: QEMU closes it only when it is ready
// to resume, and gives no other sign of that.
func (m *machine) migrate(ctx context.Context, consume func(io.Reader) error) error {
	limits := struct {
		Bandwidth int64 `json:"max-bandwidth"`
	}{Bandwidth: unlimitedBandwidth}
	if err := m.monitor.run(ctx, "migrate-set-parameters", limits); err != nil {
		return err
	}
	const socket = "save"
	stream, err := m.monitor.connect(ctx, socket)
	if err != nil {
		return err
	}
	defer stream.Close()
	destination := struct {
		URI string `json:"uri"`
	}{URI: "fd:" + socket}
	if err := m.monitor.run(context.WithoutCancel(ctx), "migrate", destination); err != nil {
		return err
	}
	consumeErr := consume(cancellable{ctx, stream})
	_, _ = io.Copy(io.Discard, stream)

	outcome, err := query[status](ctx, m.monitor, "query-migrate", nil)
	if err != nil {
		return err
	}
	if outcome.Status != "completed" {
		return fmt.Errorf("QEMU could not save the memory: %s: %s", outcome.Status, outcome.Error)
	}
	return consumeErr
}

// cancellable is a reader that fails once its context is done.
type cancellable struct {
	ctx context.Context
	io.Reader
}

func (c cancellable) Read(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.Reader.Read(p)
}

func (m *machine) requirePaused(ctx context.Context) error {
	state, err := m.reclaimDisks(ctx)
	if err != nil {
		return err
	}
	if state != "paused" {
		return errdefs.New(api.CodeWrongState, "the machine is %s, not paused", state)
	}
	return nil
}

// reclaimDisks makes the disks usable again after a migration, and returns the run state.
// QEMU gives them up at the end of a migration and takes them back only on resuming, so
// the guest runs for an instant.
func (m *machine) reclaimDisks(ctx context.Context) (string, error) {
	state, err := m.runState(ctx)
	if err != nil {
		return "", err
	}
	if state != "postmigrate" {
		return state, nil
	}
	// The guest must end up paused, so neither a cancellation nor a failed resume skips that.
	ctx = context.WithoutCancel(ctx)
	resumeErr := m.Resume(ctx)
	pauseErr := m.Pause(ctx)
	return "paused", errors.Join(resumeErr, pauseErr)
}
