package qemu

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
)

func (m *machine) Redirect(ctx context.Context, overlay string) error {
	m.storage.Lock()
	defer m.storage.Unlock()
	if err := m.requirePaused(ctx); err != nil {
		return err
	}
	// The caller must learn whether the disk has moved, so this is not cut short.
	return m.monitor.run(context.WithoutCancel(ctx), "blockdev-snapshot-sync", struct {
		Device string `json:"device"`
		File   string `json:"snapshot-file"`
		Format string `json:"format"`
		Mode   string `json:"mode"`
	}{rootDisk, overlay, "qcow2", "existing"})
}

func (m *machine) Shorten(ctx context.Context) error {
	m.storage.Lock()
	defer m.storage.Unlock()
	if _, err := m.reclaim(ctx); err != nil {
		return err
	}
	lowest, depth, err := m.lowestLayer(ctx)
	if err != nil || depth < 2 {
		return err
	}
	finished, stop := m.monitor.watch("BLOCK_JOB_COMPLETED", "BLOCK_JOB_CANCELLED")
	defer stop()
	type job struct {
		Device string `json:"device"`
		Base   string `json:"base-node,omitempty"`
		// Backing goes into the header. A bare name keeps the folder movable.
		Backing string `json:"backing-file,omitempty"`
	}
	// Once the job has begun, only its end says what the chain looks like.
	steady := context.WithoutCancel(ctx)
	if err := m.monitor.run(steady, "block-stream", job{rootDisk, lowest.Name, filepath.Base(lowest.File)}); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = m.monitor.run(steady, "block-job-cancel", job{Device: rootDisk}) })()
	event, err := receive(steady, m.monitor, finished)
	switch {
	case err != nil:
		return err
	case event.Event == "BLOCK_JOB_CANCELLED":
		return context.Canceled
	case strings.EqualFold(event.Data.Error, syscall.ENOSPC.Error()):
		return fmt.Errorf("merge the disk's layers: %w", syscall.ENOSPC)
	case event.Data.Error != "":
		return fmt.Errorf("merge the disk's layers: %s", event.Data.Error)
	}
	return nil
}

// node is one open file, or one format on top of a file.
type node struct {
	Name   string `json:"node-name"`
	Format string `json:"drv"`
	File   string `json:"file"`
}

type layer struct {
	File   string `json:"filename"`
	Format string `json:"format"`
	Below  *layer `json:"backing-image"`
}

// lowestLayer finds the bottom of the root disk, and how many layers lie on it.
func (m *machine) lowestLayer(ctx context.Context) (lowest node, depth int, err error) {
	type drive struct {
		Name     string `json:"device"`
		Inserted struct {
			Top layer `json:"image"`
		} `json:"inserted"`
	}
	drives, err := query[[]drive](ctx, m.monitor, "query-block", nil)
	if err != nil {
		return node{}, 0, err
	}
	var bottom layer
	for _, d := range drives {
		if d.Name == rootDisk {
			for bottom = d.Inserted.Top; bottom.Below != nil; bottom = *bottom.Below {
				depth++
			}
		}
	}
	nodes, err := query[[]node](ctx, m.monitor, "query-named-block-nodes", struct {
		Flat bool `json:"flat"`
	}{true})
	if err != nil {
		return node{}, 0, err
	}
	for _, n := range nodes {
		if n.File == bottom.File && n.Format == bottom.Format {
			return n, depth, nil
		}
	}
	return node{}, 0, errors.New("QEMU does not list the lowest layer of the root disk")
}
