package qemu

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
)

func (m *machine) Redirect(ctx context.Context, index int, overlay string) error {
	m.storageMu.Lock()
	defer m.storageMu.Unlock()
	if err := m.requirePaused(ctx); err != nil {
		return err
	}
	snapshot := struct {
		Device string `json:"device"`
		File   string `json:"snapshot-file"`
		Format string `json:"format"`
		Mode   string `json:"mode"`
	}{Device: driveName(index), File: overlay, Format: "qcow2", Mode: "existing"}
	// The caller must learn whether the disk has moved, so this is not cut short.
	return m.monitor.run(context.WithoutCancel(ctx), "blockdev-snapshot-sync", snapshot)
}

func (m *machine) Shorten(ctx context.Context, index int) error {
	m.storageMu.Lock()
	defer m.storageMu.Unlock()
	if _, err := m.reclaimDisks(ctx); err != nil {
		return err
	}
	lowest, depth, err := m.lowestLayer(ctx, driveName(index))
	if err != nil {
		return err
	}
	if depth < 2 {
		return nil // nothing lies between the top layer and the lowest
	}
	return m.mergeAbove(ctx, driveName(index), lowest)
}

// blockJob is the arguments of block-stream and of block-job-cancel.
type blockJob struct {
	Device string `json:"device"`
	Base   string `json:"base-node,omitempty"`
	// Backing goes into the top layer's header. A bare name keeps the folder movable.
	Backing string `json:"backing-file,omitempty"`
}

// mergeAbove copies all layers above base into the top one.
func (m *machine) mergeAbove(ctx context.Context, device string, base node) error {
	finished, stopWatching := m.monitor.watch("BLOCK_JOB_COMPLETED", "BLOCK_JOB_CANCELLED")
	defer stopWatching()
	// Once the job has begun, only its end says what the chain looks like. So when ctx
	// ends, this asks QEMU to cancel the job, and still waits for it.
	uncancelled := context.WithoutCancel(ctx)
	job := blockJob{Device: device, Base: base.Name, Backing: filepath.Base(base.File)}
	if err := m.monitor.run(uncancelled, "block-stream", job); err != nil {
		return err
	}
	stopCancelling := context.AfterFunc(ctx, func() {
		_ = m.monitor.run(uncancelled, "block-job-cancel", blockJob{Device: device})
	})
	defer stopCancelling()

	event, err := receive(uncancelled, m.monitor, finished)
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

// node is a part of QEMU's block graph: one open file, or one format on top of a file.
type node struct {
	Name   string `json:"node-name"`
	Format string `json:"drv"`
	File   string `json:"file"`
}

// layer is one image in a disk's chain.
type layer struct {
	File   string `json:"filename"`
	Format string `json:"format"`
	Below  *layer `json:"backing-image"`
}

// lowestLayer finds the bottom of a disk, and how many layers lie on it.
func (m *machine) lowestLayer(ctx context.Context, device string) (lowest node, depth int, err error) {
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
		if d.Name != device {
			continue
		}
		bottom = d.Inserted.Top
		for bottom.Below != nil {
			bottom = *bottom.Below
			depth++
		}
	}
	options := struct {
		Flat bool `json:"flat"`
	}{Flat: true}
	nodes, err := query[[]node](ctx, m.monitor, "query-named-block-nodes", options)
	if err != nil {
		return node{}, 0, err
	}
	for _, n := range nodes {
		if n.File == bottom.File && n.Format == bottom.Format {
			return n, depth, nil
		}
	}
	return node{}, 0, errors.New("QEMU does not list the lowest layer of the disk")
}
