package ops

import (
	"cmp"
	"context"
	"os"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/image/oci"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// ImagePull is image_pull.
var ImagePull = &def[ImagePullArgs, ImagePullResult]{
	Info: op.Info{
		Name: "image_pull", Title: "Pull an image", Toolset: op.Images, Effect: op.Change, Overwrites: true, Idempotent: true, OpenWorld: true,
		Description: "Download a container image, a Tart image or a pushed VM from an OCI registry, with the host's Docker credentials. vm_run and vm_create pull " +
			"by themselves the first time, so use this to fetch ahead or to update a tag. Existing VMs keep the old content. After a failure, " +
			"a second call fetches only what is missing. Returns the image, or a job if it takes long.",
	},
	Resolve: resolvePull,
	Run: func(ctx context.Context, c *call, in ImagePullArgs) (ImagePullResult, error) {
		if in.upToDate != nil {
			return ImagePullResult{Image: describeImage(c, *in.upToDate)}, nil
		}
		ref, err := oci.ParseReference(in.Reference)
		if err != nil {
			return ImagePullResult{}, err
		}
		if atTerminal(c) {
			ctx = asJobOnceBusy(ctx, "", "pull "+in.Reference)
		}
		image, changed, err := c.Host.Pull(ctx, ref, cmp.Or(in.Arch, vm.HostArch))
		if err != nil {
			return ImagePullResult{}, err
		}
		return ImagePullResult{describeImage(c, image), changed}, nil
	},
}

// ImagePullArgs are the arguments of image_pull.
type ImagePullArgs struct {
	Reference string `json:"reference" desc:"An OCI reference such as python:3.13 or ghcr.io/owner/image:v1." min:"1" max:"512"`
	ArchArg

	// upToDate is the local image, if the gate was told that the call replaces nothing.
	upToDate *store.Frozen
}

func resolvePull(ctx context.Context, c *call, in *ImagePullArgs) (op.Needs, error) {
	ref, err := oci.ParseReference(in.Reference)
	if err != nil {
		return op.Needs{}, err
	}
	in.Reference = ref.String() // so that the audit trail has one spelling for it
	if atTerminal(c) {
		return op.Needs{}, nil
	}
	local, outdated, err := c.Host.PulledCopy(ctx, ref, cmp.Or(in.Arch, vm.HostArch))
	if !outdated {
		in.upToDate = local
		return op.Needs{}, err
	}
	return op.Needs{Implies: []string{"image_delete"}}, pinBundle(c, op.ImageTarget, in.Reference, *local)
}

// ImagePullResult is the result of image_pull.
type ImagePullResult struct {
	Image
	Changed bool `json:"changed" desc:"False if the local copy was up to date."`
}

// ImagePush is image_push.
var ImagePush = &def[ImagePushArgs, ImagePushResult]{
	Info: op.Info{
		Name: "image_push", Title: "Push an image", Toolset: op.Images, Effect: op.Destroy, Idempotent: true, OpenWorld: true,
		Description: "Publish a local image to an OCI registry with the host's Docker credentials, overwriting that tag there. To publish a VM, " +
			"image_commit it first. A Linux image becomes a container image that Docker can run; macOS and EFI images travel as whole disks, " +
			"without their free space. SSH host keys, cloud-init data, machine ids, the login password and Mirage's certificate authority " +
			"are left out. Returns the digest and what was removed, or a job if it takes long.",
	},
	Resolve: resolvePush,
	Run: func(ctx context.Context, c *call, in ImagePushArgs) (ImagePushResult, error) {
		image, findErr := findImage(c, in.Image, in.Arch)
		ref, err := oci.ParseReference(in.Reference)
		if err := cmp.Or(findErr, image.Err, err); err != nil {
			return ImagePushResult{}, err
		}
		result := ImagePushResult{Reference: in.Reference, Disk: machine.PushesDisk(image, in.Disk), DryRun: in.DryRun}
		if in.DryRun {
			return result, nil
		}
		sent, err := c.Host.Push(ctx, image, ref, machine.PushOptions{WholeDisk: in.Disk, WithFreeSpace: in.WithFreeSpace})
		result.Digest, result.Bytes, result.LeftOut = sent.Digest, sent.Size, leftOut(sent)
		return result, err
	},
}

// ImagePushArgs are the arguments of image_push.
type ImagePushArgs struct {
	Image     string `json:"image" desc:"The local image, from image_list." min:"1" max:"512"`
	Reference string `json:"reference" desc:"Where to put it, such as ghcr.io/owner/image:v1." min:"1" max:"512"`
	Disk      bool   `json:"disk,omitempty" desc:"Push a Linux image as a whole disk too, which only Mirage can run."`
	DryRun    bool   `json:"dry_run,omitempty" desc:"Only report the tag that would be overwritten, and send nothing."`
	FreeSpaceArg
	ArchArg
}

// ImagePushResult is the result of image_push.
type ImagePushResult struct {
	Reference string `json:"reference" desc:"Where it is now."`
	Digest    string `json:"digest" desc:"Digest of its manifest."`
	Bytes     int64  `json:"bytes" desc:"Its compressed size."`
	Disk      bool   `json:"disk" desc:"Whether it is a whole disk and not a container image."`
	DryRun    bool   `json:"dry_run,omitempty" desc:"Whether nothing was sent."`
	LeftOut
}

// FreeSpaceArg is an argument of the calls that send a whole disk.
type FreeSpaceArg struct {
	WithFreeSpace bool `json:"with_free_space,omitempty" desc:"Send a partition whose free space cannot be left out, such as LUKS or APFS, with any deleted files in it."`
}

// LeftOut says what an export or a push did not take along.
type LeftOut struct {
	Removed []RemovedFile `json:"removed,omitempty" desc:"What was taken out of the copy. The source keeps it."`
	Notices []string      `json:"notices,omitempty" desc:"What the copy may still hold, or may lack."`
}

// RemovedFile is a file or folder that was deleted, or that lost its private part.
type RemovedFile struct {
	Kind   string `json:"kind" desc:"authority, ssh_host_key, cloud_init, machine_id, random_seed or login_password."`
	Path   string `json:"path" desc:"Its path in its file system."`
	Volume string `json:"volume,omitempty" desc:"The partition or logical volume, on a disk that has them."`
}

func leftOut(sent machine.Sent) LeftOut {
	result := LeftOut{Notices: sent.Notices}
	for _, file := range sent.Removed {
		result.Removed = append(result.Removed, RemovedFile{Kind: string(file.Kind), Path: file.Path, Volume: file.Volume})
	}
	return result
}

// Export is vm_export.
var Export = &def[ExportArgs, ExportResult]{
	Info: op.Info{
		Name: "vm_export", Title: "Export a VM to a file", Toolset: op.Manage, Effect: op.Change, Overwrites: true,
		Description: "Write a VM's disk and hardware to one compressed file on the host, for a backup or for vm_import on another host. A running VM " +
			"pauses briefly and carries on. Memory, snapshots, mounts, network rules, secrets and deleted files are left out. For a copy on this " +
			"host, vm_clone is instant. An existing file is refused unless replace is set. Returns the file's size, or a job if it takes long.",
	},
	Resolve: resolveExport,
	Run:     export,
}

// ExportArgs are the arguments of vm_export.
type ExportArgs struct {
	Name     string `json:"name" desc:"The VM, from vm_list." pattern:"name"`
	Snapshot string `json:"snapshot,omitempty" desc:"Take this snapshot of it. Default: the VM as it is now." pattern:"name"`
	Path     string `json:"path" desc:"The file to write on the host, such as web.mirage." min:"1" max:"4096"`
	Replace  bool   `json:"replace,omitempty" desc:"Overwrite an existing file."`
	FreeSpaceArg
}

// ExportResult is the result of vm_export.
type ExportResult struct {
	Path   string `json:"path" desc:"The file."`
	Digest string `json:"digest" desc:"Digest of its manifest, which covers all its content."`
	Bytes  int64  `json:"bytes" desc:"Its size."`
	LeftOut
}

func export(ctx context.Context, c *call, in ExportArgs) (ExportResult, error) {
	source, err := findMoment(c, in.Name, in.Snapshot)
	if err != nil {
		return ExportResult{}, err
	}
	var sent machine.Sent
	notices, err := writeExport(ctx, c, in, func() (err error) {
		sent, err = c.Host.Export(ctx, source, in.Path, in.WithFreeSpace)
		return err
	})
	if err != nil {
		return ExportResult{}, err
	}
	info, err := os.Stat(in.Path)
	if err != nil {
		return ExportResult{}, err
	}
	sent.Notices = append(sent.Notices, notices...)
	return ExportResult{Path: in.Path, Digest: sent.Digest, Bytes: info.Size(), LeftOut: leftOut(sent)}, nil
}

// Import is vm_import.
var Import = &def[ImportArgs, Changed]{
	Info: op.Info{
		Name: "vm_import", Title: "Import a VM from a file", Toolset: op.Manage, Effect: op.Change,
		Description: "Make a stopped VM of a file that vm_export wrote, here or on another host, or of the folder of a Tart or Lume VM. That brings a disk and its hardware, and can " +
			"never bring mounts, secrets or network rules: those come from this call. For container images, use image_import. A name that is " +
			"taken is refused, and a damaged file keeps nothing. Returns the VM, or a job if it takes long.",
	},
	Resolve: func(ctx context.Context, c *call, in *ImportArgs) (op.Needs, error) {
		if err := cmp.Or(c.ResolvePath(&in.Path), in.resolve(c)); err != nil {
			return op.Needs{}, err
		}
		needs := op.Needs{Reads: []string{in.Path}}
		exported, record, err := in.plan(ctx, c)
		if err != nil && !atTerminal(c) {
			// What a file holds is no business of a caller who may not read it. The gate
			// sees to that, and Run then meets the same error.
			in.Digest = unreadable
			return in.creating(c, needs, false, cmp.Or(in.Name, "imported")), nil
		}
		in.Name, in.Digest = record.Name, cmp.Or(in.Digest, exported.Digest)
		needs.Config, needs.Before = &record.Config, fromNothing(c)
		return in.creating(c, needs, false, in.Name), err
	},
	Run: func(ctx context.Context, c *call, in ImportArgs) (Changed, error) {
		exported, record, err := in.plan(ctx, c)
		if err != nil {
			return Changed{}, err
		}
		if record.Lifetime, err = in.lifetime(c); err != nil {
			return Changed{}, err
		}
		if err := in.beginMounts(c); err != nil {
			return Changed{}, err
		}
		v, err := c.Host.Import(ctx, in.Path, exported, record)
		if err != nil {
			return Changed{}, err
		}
		return changed(v, in.hiddenCredentials(v.Config)...), nil
	},
}

// unreadable is a digest that no file has.
const unreadable = "none"

// ImportArgs are the arguments of vm_import.
type ImportArgs struct {
	Path   string `json:"path" desc:"The exported file, or the folder, on the host." min:"1" max:"4096"`
	Name   string `json:"name,omitempty" desc:"Name for the new VM. Default: the one it had." pattern:"name"`
	Digest string `json:"digest,omitempty" desc:"Refuse the file unless it has this digest, from vm_export." pattern:"^sha256:[0-9a-f]{64}$"`
	MachineArgs
	LifetimeArgs
}

// plan reads the file and returns the VM that it would become. Resolve pins the
// digest, so the file cannot change once the call is authorized.
func (in ImportArgs) plan(ctx context.Context, c *call) (exported machine.Exported, record store.Record, err error) {
	if exported, err = machine.Inspect(ctx, in.Path); err != nil {
		return exported, record, err
	}
	if in.Digest != "" && in.Digest != exported.Digest {
		return exported, record, errdefs.New(api.CodeCorrupt, "%s has the digest %s, not %s", in.Path, exported.Digest, in.Digest).
			WithHint("It is another file, or it has changed. Check where it came from.")
	}
	record = store.Record{Name: cmp.Or(in.Name, exported.Name), Owner: c.Client.Owner()}
	if record.Name == "" {
		return exported, record, errdefs.New(api.CodeInvalidArgument, "%s holds no valid name for its VM", in.Path).WithHint("Give one.")
	}
	record.Config, err = c.Host.ImportConfig(machine.Blueprint{Adjust: in.shapeNew(c), Network: defaultNetwork(c)}, exported)
	return exported, record, err
}
