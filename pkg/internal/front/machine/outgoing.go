package machine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/byterange"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/macos"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/sanitize"
	"github.com/mirage/mirage/pkg/internal/state/disk"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const (
	// helperMemoryMB leaves room for the map of a disk with millions of files.
	helperMemoryMB = 1024
	// scrubTimeout ends a helper whose kernel a damaged file system has hung.
	scrubTimeout = 2 * time.Hour
)

// outgoing is a disk on its way to a file or a registry. It lies in a stage, and is a
// copy-on-write copy from the moment that anything is removed from it.
type outgoing struct {
	stage  *store.Stage
	bundle vm.Bundle
	// publish is set for a push, which leaves out more than an export does.
	publish bool
	// asFiles is set for a container image, which has no free space.
	asFiles bool

	wire.Scrubbed
	// used is the part of the disk that is known to be in use.
	used    byterange.Set
	notices []string
}

func (o *outgoing) path() string { return o.stage.Path(o.bundle.Files.Disk) }

// cleanWholeDisk returns the ranges of the disk that are to be sent.
func (h *Host) cleanWholeDisk(ctx context.Context, o *outgoing, withFreeSpace bool) (byterange.Set, error) {
	if o.bundle.Config.OS == api.MacOS {
		if err := o.cleanMac(ctx, withFreeSpace); err != nil {
			return nil, err
		}
	} else {
		helper, err := h.cleanInHelper(ctx, o)
		if err != nil {
			return nil, err
		}
		if err := helper.destroy(); err != nil {
			return nil, err
		}
	}
	opaque, err := o.opaqueRanges(ctx, withFreeSpace)
	if err != nil {
		return nil, err
	}
	o.noteKept()
	if o.bundle.Files.Unsynced {
		o.notices = append(o.notices, vm.UnsyncedBootNotice)
	}
	return byterange.Union(o.used, opaque), nil
}

// cleanInHelper leaves the file systems to a helper VM, because a guest wrote them. The
// helper has the host's architecture, whatever the disk is for. The caller destroys it.
func (h *Host) cleanInHelper(ctx context.Context, o *outgoing) (*Guest, error) {
	busybox, err := h.findImage(Source{Name: DefaultImage, Arch: vm.HostArch}, nil)
	if err != nil {
		return nil, err
	}
	blueprint := Blueprint{Source: busybox, Adjust: func(config *vm.Config) error {
		config.CPUs, config.MemoryMB = 1, helperMemoryMB
		return nil
	}}
	hardware := vm.Hardware{OS: api.Linux, Arch: vm.HostArch, Boot: vm.BootKernel, CPUs: 1, MemoryMB: helperMemoryMB}
	if o.bundle.Files.Disk, err = h.copyDisk(ctx, hardware, o.stage.Dir, o.bundle.Files.Disk); err != nil {
		return nil, err
	}
	helper, err := h.startHelper(ctx, blueprint, o.path())
	if err != nil {
		return nil, err
	}
	if err := o.scrub(ctx, helper); err != nil {
		return nil, errors.Join(helper.Explain(err), helper.destroy())
	}
	return helper, nil
}

// scrub has the helper read every file only if the authority is still on the disk once
// the usual folders are clean. The host finds that out much faster than a guest could.
func (o *outgoing) scrub(ctx context.Context, helper *Guest) (err error) {
	ctx, cancel := context.WithTimeout(ctx, scrubTimeout)
	defer cancel()
	request := wire.Scrub{Publish: o.publish, NoAgent: !o.bundle.Config.Agent}
	step := progress.Begin(ctx, "Finding what is in use on the disk", 0)
	o.Scrubbed, o.used, err = helper.Scrub(ctx, request)
	step.End()
	if err != nil {
		return err
	}
	found, err := findAuthority(ctx, o.path(), o.used)
	if unsearched := o.asFiles && len(o.Opaque) > 0; err != nil || !found.Traces && !unsearched {
		return err
	}

	defer progress.Begin(ctx, "Searching every file for Mirage's certificate authority", 0).End()
	first := o.Scrubbed
	request.Everywhere = true
	o.Scrubbed, o.used, err = helper.Scrub(ctx, request)
	o.Removed = append(first.Removed, o.Removed...)
	o.MoreRemoved += first.MoreRemoved
	return err
}

// cleanMac edits the guest's data volume on a Mac. Nothing can tell what APFS has free.
func (o *outgoing) cleanMac(ctx context.Context, withFreeSpace bool) error {
	size, err := disk.Size(o.path())
	if err != nil {
		return err
	}
	o.Opaque = []wire.OpaqueVolume{{Name: "the macOS partition", Cause: "it holds APFS", Pieces: []byterange.Range{{End: size}}}}
	if !withFreeSpace {
		return errFreeSpace(o.Opaque)
	}
	frozen := o.path()
	o.bundle.Files.Disk = disk.NewRawName()
	if err := hostfs.Clone(frozen, o.path()); err != nil {
		return err
	}
	cleaner := sanitize.Cleaner{Publish: o.publish}
	err = macos.Sanitize(ctx, o.path(), &cleaner)
	switch {
	case errors.Is(err, macos.ErrEncrypted):
		o.Opaque[0].Cause = "it is encrypted with FileVault"
	case errdefs.Is(err, api.CodeMissingDependency):
		return errdefs.New(api.CodeUnsupported, "only a Mac can take private files out of a macOS disk: %w", err).
			WithHint("Do this on a Mac. To copy an image between registries as it is, use skopeo.")
	case err != nil:
		return err
	}
	for _, item := range cleaner.Removed {
		o.Removed = append(o.Removed, wire.PrivateFile{Kind: item.Kind, Path: wire.Printable(item.Path)})
	}
	for _, item := range cleaner.Kept {
		o.Kept = append(o.Kept, wire.PrivateFile{Kind: item.Kind, Path: wire.Printable(item.Path)})
	}
	return nil
}

// opaqueRanges returns what to send of the volumes whose free space is not known. One that
// holds only zeros has nothing to hide.
func (o *outgoing) opaqueRanges(ctx context.Context, withFreeSpace bool) (byterange.Set, error) {
	var volumes []wire.OpaqueVolume
	var ranges byterange.Set
	for _, volume := range o.Opaque {
		pieces := byterange.Union(volume.Pieces)
		blank, err := isBlank(ctx, o.path(), pieces)
		if err != nil {
			return nil, err
		}
		if !blank {
			volumes = append(volumes, volume)
			ranges = byterange.Union(ranges, pieces)
		}
	}
	if len(volumes) == 0 {
		return nil, nil
	}
	if !withFreeSpace {
		return nil, errFreeSpace(volumes)
	}
	o.notices = append(o.notices, "Free space was not left out of "+describeOpaque(volumes)+
		". Deleted files may be there, and so may host keys, passwords and whatever else Mirage removes or could not see.")
	found, err := findAuthority(ctx, o.path(), ranges)
	if err != nil {
		return nil, err
	}
	certificates := byterange.Union(found.PEM, found.DER)
	if len(certificates) > 0 {
		o.notices = append(o.notices, fmt.Sprintf(
			"Zeros replaced the %d copies of Mirage's certificate authority that were there.", len(certificates)))
	}
	return ranges.Minus(certificates), nil
}

func describeOpaque(volumes []wire.OpaqueVolume) string {
	var parts []string
	for _, volume := range volumes {
		parts = append(parts, volume.Name+", because "+volume.Cause)
	}
	return wire.Printable(strings.Join(parts, "; and of "))
}

func errFreeSpace(volumes []wire.OpaqueVolume) error {
	return errdefs.New(api.CodeUnsupported, "Mirage cannot leave out the free space of %s", describeOpaque(volumes)).
		WithHint("Free space can hold deleted files. To send it all the same, pass --with-free-space (with_free_space).")
}

// noteKept names the credentials that an export holds, since it is a backup of the VM.
func (o *outgoing) noteKept() {
	var held []string
	for _, credential := range []struct {
		kind sanitize.Kind
		name string
	}{
		{sanitize.HostKey, "SSH host keys"},
		{sanitize.CloudInit, "cloud-init data"},
		{sanitize.LoginPassword, "login password"},
	} {
		if slices.ContainsFunc(o.Kept, func(file wire.PrivateFile) bool { return file.Kind == credential.kind }) {
			held = append(held, credential.name)
		}
	}
	if len(held) > 0 {
		o.notices = append(o.notices, "The file holds the guest's "+strings.Join(held, " and ")+
			". To share a VM without them, commit it and push the image.")
	}
}
