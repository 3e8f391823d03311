package export

import (
	"context"
	"errors"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/byterange"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/blueprint"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/macos"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/sanitize"
	"github.com/mirage/mirage/pkg/internal/state/disk"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const (
	// helperMemoryMB leaves room for the map of a disk with millions of files.
	helperMemoryMB = 1024
	// scrubTimeout ends a helper whose kernel a damaged file system has hung.
	scrubTimeout = 2 * time.Hour
)

// cleanWholeDisk returns the ranges of the disk that are to be sent.
func (s *Service) cleanWholeDisk(ctx context.Context, out *outgoing, withFreeSpace bool) (byterange.Set, error) {
	if err := s.removePrivateFiles(ctx, out, withFreeSpace); err != nil {
		return nil, err
	}
	return out.rangesToSend(ctx, withFreeSpace)
}

// rangesToSend is for a disk that has been cleaned. It notes what those ranges may still hold.
func (o *outgoing) rangesToSend(ctx context.Context, withFreeSpace bool) (byterange.Set, error) {
	opaque, err := o.opaqueRanges(ctx, withFreeSpace)
	if err != nil {
		return nil, err
	}
	o.noteKeptCredentials()
	return byterange.Union(o.used, opaque), nil
}

func (s *Service) removePrivateFiles(ctx context.Context, out *outgoing, withFreeSpace bool) error {
	if out.bundle.Config.System().DiskEditedOnHost {
		return out.cleanMac(ctx, withFreeSpace)
	}
	helper, err := s.cleanInHelper(ctx, out)
	if err != nil {
		return err
	}
	return helper.Destroy()
}

// cleanInHelper leaves the file systems to a helper VM, because a guest wrote them. The
// helper has the host's architecture, whatever the disk is for. The caller destroys it.
func (s *Service) cleanInHelper(ctx context.Context, out *outgoing) (*machine.Guest, error) {
	source, err := s.Blueprints.DefaultSource(vm.HostArch)
	if err != nil {
		return nil, err
	}
	hardware := vm.Hardware{OS: api.Linux, Arch: vm.HostArch, Boot: vm.BootKernel, CPUs: 1, MemoryMB: helperMemoryMB}
	out.bundle.Files.Disk, err = s.Helpers.CopyDisk(ctx, hardware, out.stage.Dir, out.bundle.Files.Disk)
	if err != nil {
		return nil, err
	}
	attached := []string{out.diskPath()}
	if out.baseDisk != "" {
		baseCopy, err := s.Helpers.CopyDisk(ctx, hardware, out.stage.Dir, out.baseDisk)
		if err != nil {
			return nil, err
		}
		attached = append(attached, out.stage.Path(baseCopy))
	}
	setSize := func(config *vm.Config) error {
		config.CPUs = hardware.CPUs
		config.MemoryMB = hardware.MemoryMB
		return nil
	}
	helper, err := s.Helpers.Start(ctx, blueprint.Blueprint{Source: source, Adjust: setSize}, attached...)
	if err != nil {
		return nil, err
	}
	if err := out.scrub(ctx, helper); err != nil {
		return nil, errors.Join(helper.Explain(err), helper.Destroy())
	}
	return helper, nil
}

// scrub has the helper clean the usual folders. Only if Mirage's certificate authority may
// then still be on the disk does it read every file. The host finds that out much faster
// than a guest could.
func (o *outgoing) scrub(ctx context.Context, helper *machine.Guest) (err error) {
	ctx, cancel := context.WithTimeout(ctx, scrubTimeout)
	defer cancel()
	request := wire.Scrub{Publish: o.publish, NoAgent: !o.bundle.Config.Agent, HasBase: o.baseDisk != ""}
	step := progress.Begin(ctx, "Finding what is in use on the disk", 0)
	o.scrubbed, o.used, err = helper.Scrub(ctx, request)
	step.End()
	if err != nil {
		return err
	}
	found, err := findAuthority(ctx, o.diskPath(), o.used)
	if err != nil {
		return err
	}
	// The host's search has not covered an opaque volume, whose files a container image has.
	hasUnsearchedFiles := o.asFiles && len(o.scrubbed.Opaque) > 0
	if !found.Traces && !hasUnsearchedFiles {
		return nil
	}

	step = progress.Begin(ctx, "Searching every file for Mirage's certificate authority", 0)
	defer step.End()
	first := o.scrubbed
	request.Everywhere = true
	o.scrubbed, o.used, err = helper.Scrub(ctx, request)
	o.scrubbed.Removed = append(first.Removed, o.scrubbed.Removed...)
	o.scrubbed.MoreRemoved += first.MoreRemoved
	return err
}

// cleanMac edits the guest's data volume on a Mac. Nothing can tell what APFS has free, so
// the whole disk is opaque.
func (o *outgoing) cleanMac(ctx context.Context, withFreeSpace bool) error {
	original := o.diskPath()
	size, err := disk.Size(original)
	if err != nil {
		return err
	}
	o.scrubbed.Opaque = []wire.OpaqueVolume{{
		Name:   "the macOS partition",
		Cause:  "it holds APFS",
		Pieces: []byterange.Range{{End: size}},
	}}
	if !withFreeSpace {
		return freeSpaceError(o.scrubbed.Opaque)
	}
	o.bundle.Files.Disk = disk.NewRawName()
	if err := hostfs.Clone(original, o.diskPath()); err != nil {
		return err
	}
	cleaner := sanitize.Cleaner{Publish: o.publish}
	err = macos.Sanitize(ctx, o.diskPath(), &cleaner)
	switch {
	case errors.Is(err, macos.ErrEncrypted):
		o.scrubbed.Opaque[0].Cause = "it is encrypted with FileVault"
	case errdefs.Is(err, api.CodeMissingDependency):
		return errdefs.New(api.CodeUnsupported, "only a Mac can take private files out of a macOS disk: %w", err).
			WithHint("Do this on a Mac. To copy an image between registries as it is, use skopeo.")
	case err != nil:
		return err
	}
	for _, item := range cleaner.Removed {
		file := wire.PrivateFile{Kind: item.Kind, Path: wire.Printable(item.Path)}
		o.scrubbed.Removed = append(o.scrubbed.Removed, file)
	}
	for _, item := range cleaner.Kept {
		file := wire.PrivateFile{Kind: item.Kind, Path: wire.Printable(item.Path)}
		o.scrubbed.Kept = append(o.scrubbed.Kept, file)
	}
	return nil
}
