package machine

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/image/provision"
	"github.com/mirage/mirage/pkg/internal/programs"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/state/disk"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// PrepLinux installs the agent as a service on the disk of a stopped VM that
// boots by EFI. A helper VM does the mounting, on a copy of the disk, so a
// failure or a crash at any point leaves the VM as it was.
func (h *Host) PrepLinux(ctx context.Context, v *store.VM) (prepared provision.Prepared, err error) {
	err = h.whileStopped(ctx, v, func() error {
		defer v.Tidy()
		var copied string
		copied, prepared, err = h.prepLinuxDisk(ctx, v.Dir, v.Files.Disk, v.Record)
		if err != nil {
			return err
		}
		return v.Update(func(r *store.Record) {
			r.Files.Disk = copied
			r.Config.Agent = true
			r.Config.AgentPending = false
		})
	})
	return prepared, err
}

// prepLinuxDisk puts a copy that has the agent beside the disk called top, and returns
// its name. record describes the VM that the disk is for.
func (h *Host) prepLinuxDisk(ctx context.Context, dir, top string, record store.Record) (copied string, prepared provision.Prepared, err error) {
	agentPath, err := programs.Guest(api.Linux, record.Config.Arch)
	if err != nil {
		return "", prepared, err
	}
	agent, err := os.Open(agentPath)
	if err != nil {
		return "", prepared, err
	}
	defer agent.Close()
	busybox, err := h.findImage(Source{Name: DefaultImage, Arch: record.Config.Arch}, nil)
	if err != nil {
		return "", prepared, err
	}
	copied, err = h.copyDisk(ctx, record.Config.Hardware, dir, top)
	if err != nil {
		return "", prepared, err
	}
	path := filepath.Join(dir, copied)
	helper, err := h.startHelper(ctx, Blueprint{Source: busybox, Owner: record.Owner}, path)
	if err != nil {
		return "", prepared, err
	}
	defer progress.Begin(ctx, "Installing the agent on the disk of "+cmp.Or(record.Name, record.Source), 0).End()
	prepared, err = provision.Prep(ctx, helper.Client, agent)
	return copied, prepared, errors.Join(helper.Explain(err), helper.destroy(), hostfs.Sync(path))
}

// copyDisk puts a copy-on-write copy beside the disk called top, for a helper with the
// given hardware. In a VM's folder it is garbage that Tidy removes, until the record names it.
func (h *Host) copyDisk(ctx context.Context, helper vm.Hardware, dir, top string) (name string, err error) {
	host, err := h.Probe(ctx, helper)
	if err != nil {
		return "", err
	}
	if !host.Overlays {
		name = disk.NewRawName()
		return name, hostfs.Clone(filepath.Join(dir, top), filepath.Join(dir, name))
	}
	size, err := disk.Size(filepath.Join(dir, top))
	if err != nil {
		return "", err
	}
	name = disk.NewOverlayName()
	return name, disk.NewOverlay(filepath.Join(dir, name), top, size)
}

// startHelper boots the blueprint with no network, for as long as this process holds it.
// attached, if not empty, is its third disk.
func (h *Host) startHelper(ctx context.Context, b Blueprint, attached string) (*Guest, error) {
	o, err := h.open(ctx, b.Source)
	if err != nil {
		return nil, err
	}
	defer o.close()
	b.Network = api.NetNone
	record, err := h.recordFor(b, o)
	if err != nil {
		return nil, err
	}
	record.Role, record.Attached = store.Helper, attached
	defer progress.Begin(ctx, "Starting a helper VM", 0).End()
	helper, err := h.launchHeld(ctx, o, record, control.Launch{})
	if err != nil {
		return nil, err
	}
	return helper, helper.awaitReady(ctx)
}

// whileStopped runs change with the VM claimed, unless it has a memory, which
// fits only the disk as it is.
func (h *Host) whileStopped(ctx context.Context, v *store.VM, change func() error) error {
	return h.AtRest(ctx, v, "be prepared", func() error {
		if v.Memory != nil {
			return errdefs.New(api.CodeWrongState, "%s is suspended, and must be stopped to be prepared", v.Name).
				WithHint("Shut it down: `mirage start %[1]s` (vm_start), then `mirage stop %[1]s` (vm_stop).", v.Name)
		}
		return change()
	})
}
