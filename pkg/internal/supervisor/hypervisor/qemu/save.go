package qemu

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
)

// unlimitedBandwidth is a terabyte a second; QEMU's default is 128 MiB.
const unlimitedBandwidth = 1 << 40

// PrepareSave brings the image that the machine was restored from into the page
// cache. A save reads all of RAM, and the first read of each hole in that image
// costs more than all else that happens during the pause.
func (m *machine) PrepareSave(ctx context.Context) {
	const chunk = 64 << 20
	for offset, size := int64(0), m.ramSize(); m.image != nil && offset < size && ctx.Err() == nil; offset += chunk {
		cacheRange(m.image, offset, int(min(chunk, size-offset)))
	}
}

func (m *machine) ramSize() int64 { return int64(m.hardware.MemoryMB) << 20 }

func (m *machine) Save(ctx context.Context, to hypervisor.SavedMemory) (err error) {
	m.storage.Lock()
	defer m.storage.Unlock()
	if err := m.requirePaused(ctx); err != nil {
		return err
	}
	var files [2]*os.File
	for i, path := range []string{to.State, to.RAM} {
		if files[i], err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err != nil {
			return err
		}
		defer func() {
			if err = errors.Join(err, files[i].Close()); err != nil {
				_ = os.Remove(path)
			}
		}()
	}
	state, ram := files[0], files[1]
	if err := ram.Truncate(m.ramSize()); err != nil {
		return err
	}
	return m.migrate(ctx, func(stream io.Reader) error { return split(stream, state, ram, m.ramSize()) })
}

// migrate passes the machine's migration stream to consume. Whatever goes
// wrong, it reads the stream to its end: QEMU closes it only when it is ready
// to resume, and gives no other sign of that.
func (m *machine) migrate(ctx context.Context, consume func(io.Reader) error) error {
	limits := struct {
		Bandwidth int64 `json:"max-bandwidth"`
	}{unlimitedBandwidth}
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
	}{"fd:" + socket}
	if err := m.monitor.run(context.WithoutCancel(ctx), "migrate", destination); err != nil {
		return err
	}
	consumeErr := consume(cancellable{ctx, stream})
	_, _ = io.Copy(io.Discard, stream)

	outcome, err := query[status](ctx, m.monitor, "query-migrate", nil)
	if err == nil && outcome.Status != "completed" {
		err = fmt.Errorf("QEMU could not save the memory: %s: %s", outcome.Status, outcome.Error)
	}
	if err != nil {
		return err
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
	state, err := m.reclaim(ctx)
	if err == nil && state != "paused" {
		return errdefs.New(api.CodeWrongState, "the machine is %s, not paused", state)
	}
	return err
}

// reclaim returns the run state, after taking back the disks that a save gave
// up. QEMU does so only on resuming, so the guest runs for an instant.
func (m *machine) reclaim(ctx context.Context) (string, error) {
	state, err := m.runState(ctx)
	if err != nil || state != "postmigrate" {
		return state, err
	}
	ctx = context.WithoutCancel(ctx)
	return "paused", errors.Join(m.Resume(ctx), m.Pause(ctx))
}
