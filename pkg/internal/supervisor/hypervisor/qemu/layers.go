package qemu

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/internal/vm"
)

// QEMU keeps each layer of a disk as two nodes: one for the file, and one for the format on top of
// that. It can reopen only a node whose name it did not make up itself, so each top layer gets one.

// firstTopNode names the top layer that Spec.Disks[index] has at the start.
func firstTopNode(index int) string { return driveName(index) + "-top" }

// baseNodePrefix begins the names of the nodes that Rebase adds to a disk.
func baseNodePrefix(index int) string { return driveName(index) + "-base-" }

func (m *machine) Redirect(ctx context.Context, index int, overlay string) error {
	m.storageMu.Lock()
	defer m.storageMu.Unlock()
	if err := m.requirePaused(ctx); err != nil {
		return err
	}
	snapshot := struct {
		Device string `json:"device"`
		File   string `json:"snapshot-file"`
		Node   string `json:"snapshot-node-name"`
		Format string `json:"format"`
		Mode   string `json:"mode"`
	}{
		Device: driveName(index),
		File:   overlay,
		Node:   firstTopNode(index) + "-" + vm.NewID(),
		Format: "qcow2",
		Mode:   "existing",
	}
	// The caller must learn whether the disk has moved, so this is not cut short.
	return m.monitor.run(context.WithoutCancel(ctx), "blockdev-snapshot-sync", snapshot)
}

func (m *machine) Rebase(ctx context.Context, index int, base string) error {
	m.storageMu.Lock()
	defer m.storageMu.Unlock()
	if _, err := m.reclaimDisks(ctx); err != nil {
		return err
	}
	top, topFile, err := m.topNodes(ctx, index)
	if err != nil {
		return err
	}
	oldBases, err := m.baseNodes(ctx, index)
	if err != nil {
		return err
	}
	// The caller may freeze the top layer next, so no change of it may be left under way.
	ctx = context.WithoutCancel(ctx)
	baseNode := baseNodePrefix(index) + vm.NewID()
	if err := m.openChain(ctx, baseNode, base); err != nil {
		return err
	}
	if err := m.reopenOn(ctx, top.Name, topFile.Name, baseNode); err != nil {
		return errors.Join(err, m.closeNode(ctx, node{Name: baseNode}))
	}
	// A bare name keeps the folder movable.
	err = m.nameBase(ctx, index, top.Name, filepath.Base(base))
	// QEMU has closed the old layers by itself, but for those that an earlier Rebase opened.
	for _, old := range oldBases {
		err = errors.Join(err, m.closeNode(ctx, old))
	}
	return err
}

// openChain opens a frozen overlay as a node, and with it all the layers below.
func (m *machine) openChain(ctx context.Context, name, overlay string) error {
	type file struct {
		Driver string `json:"driver"`
		Path   string `json:"filename"`
	}
	return m.monitor.run(ctx, "blockdev-add", struct {
		Name     string `json:"node-name"`
		Driver   string `json:"driver"`
		ReadOnly bool   `json:"read-only"`
		File     file   `json:"file"`
	}{Name: name, Driver: "qcow2", ReadOnly: true, File: file{Driver: "file", Path: overlay}})
}

func (m *machine) closeNode(ctx context.Context, closed node) error {
	return m.monitor.run(ctx, "blockdev-del", closed)
}

// reopenOn has QEMU read from the node base what the node top lacks.
func (m *machine) reopenOn(ctx context.Context, top, topFile, base string) error {
	// An option that is left out goes back to its default, so these repeat the command line.
	type options struct {
		Name    string `json:"node-name"`
		Driver  string `json:"driver"`
		Discard string `json:"discard"`
		File    string `json:"file"`
		Backing string `json:"backing"`
	}
	reopened := options{Name: top, Driver: "qcow2", Discard: "unmap", File: topFile, Backing: base}
	return m.monitor.run(ctx, "blockdev-reopen", struct {
		Options []options `json:"options"`
	}{Options: []options{reopened}})
}

// nameBase writes the name of the layer below into the header of the node top. QEMU gives that
// layer the format of the top one, so it has to be an overlay.
func (m *machine) nameBase(ctx context.Context, index int, top, base string) error {
	return m.monitor.run(ctx, "change-backing-file", struct {
		Device string `json:"device"`
		Top    string `json:"image-node-name"`
		Base   string `json:"backing-file"`
	}{Device: driveName(index), Top: top, Base: base})
}

type node struct {
	Name string `json:"node-name"`
}

// topNodes returns the two nodes of the layer that the guest writes.
func (m *machine) topNodes(ctx context.Context, index int) (top, file node, err error) {
	// Of all queries, only that for statistics says which file belongs to a node.
	type drive struct {
		Device string `json:"device"`
		node
		File node `json:"parent"`
	}
	drives, err := query[[]drive](ctx, m.monitor, "query-blockstats", nil)
	if err != nil {
		return node{}, node{}, err
	}
	for _, d := range drives {
		if d.Device == driveName(index) {
			return d.node, d.File, nil
		}
	}
	return node{}, node{}, fmt.Errorf("QEMU does not list %s", driveName(index))
}

// baseNodes returns the nodes that Rebase has added to a disk, and has not closed.
func (m *machine) baseNodes(ctx context.Context, index int) ([]node, error) {
	nodes, err := query[[]node](ctx, m.monitor, "query-named-block-nodes", struct {
		Flat bool `json:"flat"`
	}{Flat: true})
	isOther := func(n node) bool { return !strings.HasPrefix(n.Name, baseNodePrefix(index)) }
	return slices.DeleteFunc(nodes, isOther), err
}
