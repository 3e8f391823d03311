package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/image/oci"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Image is what every result says of a local image.
type Image struct {
	Host    string    `json:"host,omitempty" desc:"The host that has it, in a fleet."`
	Name    string    `json:"name" desc:"Its name or reference, for the image of vm_run and vm_create."`
	OS      api.OS    `json:"os,omitempty" desc:"linux, macos or other."`
	Arch    api.Arch  `json:"arch,omitempty" desc:"amd64 or arm64."`
	Origin  string    `json:"origin,omitempty" desc:"The reference, file or VM that it came from."`
	Digest  string    `json:"digest,omitempty" desc:"Digest of its manifest, if it had one."`
	Created time.Time `json:"created,omitzero" desc:"When it was put on this host."`
	Bytes   int64     `json:"bytes" desc:"Host space that it takes, some of which VMs may share."`
	UsedBy  []string  `json:"used_by,omitempty" desc:"VMs made from it."`
	Broken  string    `json:"broken,omitempty" desc:"Why it cannot be read."`
	Notices []string  `json:"notices,omitempty" desc:"What is worth knowing about a new one."`
}

func describeImage(c *call, image store.Frozen) Image {
	described := Image{
		Name: machine.ImageName(image), OS: image.Config.OS, Arch: image.Config.Arch, Origin: image.Origin, Digest: image.Digest,
		Created: image.Created, Bytes: new(hostfs.Meter).Add(image.Dir),
	}
	if image.Err != nil {
		described.Broken = image.Err.Error()
	}
	for _, v := range c.Host.ImageUsers(image) {
		if c.Scope.Sees(v.Name, v.Owner) {
			described.UsedBy = append(described.UsedBy, v.Name)
		}
	}
	return described
}

// ImageList is image_list.
var ImageList = &def[ImageListArgs, ImageListResult]{
	Info: op.Info{
		Name: "image_list", Title: "List images", Toolset: op.VM, Effect: op.Read, Idempotent: true,
		Description: "List what VMs can be made from: the images on this host, which work offline, and the catalog of installable systems for the " +
			"system argument of vm_create. It asks no registry; any OCI reference such as python:3.13 also works as an image without being listed. " +
			"For existing VMs, use vm_list. Images come in pages by name, and the catalog with the first page.",
	},
	Run: listImages,
}

// ImageListArgs are the arguments of image_list.
type ImageListArgs struct{ Paging }

// ImageListResult is the result of image_list.
type ImageListResult struct {
	Images     []Image  `json:"images" desc:"The local images."`
	Systems    []System `json:"systems" desc:"The catalog."`
	NextCursor string   `json:"next_cursor,omitempty" desc:"Pass as cursor for the next page. Absent on the last."`
}

func listImages(_ context.Context, c *call, in ImageListArgs) (result ImageListResult, err error) {
	images := c.Host.Home.Images().List()
	if !slices.ContainsFunc(images, func(image store.Frozen) bool { return image.Name == machine.DefaultImage }) {
		unmade := store.Frozen{Name: machine.DefaultImage, Origin: "busybox, made on first use"}
		unmade.Config.OS, unmade.Config.Arch = api.Linux, vm.HostArch
		images = append(images, unmade)
	}
	images, result.NextCursor = Page(images, in.Paging, func(image store.Frozen) string {
		return machine.ImageName(image) + " " + string(image.Config.Arch)
	})
	for _, image := range images {
		result.Images = append(result.Images, describeImage(c, image))
	}
	if in.Cursor == "" {
		result.Systems, err = listSystems(c)
	}
	return result, err
}

// NewImageArgs name the image that a call makes.
type NewImageArgs struct {
	Image   string `json:"image" desc:"Name for the new image: letters, digits, dots, dashes and underscores." pattern:"name"`
	Replace bool   `json:"replace,omitempty" desc:"Replace an image with that name. Its VMs are unharmed."`

	// old is the image that had the name when the call was judged.
	old *store.Frozen
}

// target lets an agent replace only the image that the gate has seen.
func (a NewImageArgs) target(c *call) machine.NewImage {
	if atTerminal(c) {
		return machine.NewImage{Name: a.Image, Replace: a.Replace}
	}
	return machine.NewImage{Name: a.Image, Replace: a.old != nil, Only: a.old, Owner: c.Client.Owner()}
}

func (a *NewImageArgs) need(c *call, needs op.Needs) (op.Needs, error) {
	old, _ := c.Host.Home.Images().Get(a.Image) // a damaged one has a name too
	if a.Replace && old.Name != "" {
		a.old = &old
		needs.Implies = append(needs.Implies, "image_delete")
		needs.Risks = lossOfImage(c, old)
		if err := pinBundle(c, op.ImageTarget, old.Name, old); err != nil {
			return needs, err
		}
	}
	return needs, c.Host.CheckNewImage(a.target(c))
}

// findImage finds a local image, and the same one each time that a call asks.
func findImage(c *call, name string, arch api.Arch) (store.Frozen, error) {
	image, err := c.Host.FindImage(name, arch)
	if err != nil {
		return image, err
	}
	return image, pinBundle(c, op.ImageTarget, name, image)
}

// lossOfImage spares the images that are pulled or made again when they are next needed.
func lossOfImage(c *call, image store.Frozen) []op.Risk {
	name := machine.ImageName(image)
	if name == machine.DefaultImage || machine.IsPulled(image) {
		return nil
	}
	return lossOf(c, image.Owner, "the image "+name)
}

// ImageImport is image_import.
var ImageImport = &def[ImageImportArgs, Image]{
	Info: op.Info{
		Name: "image_import", Title: "Import an image from a file", Toolset: op.Images, Effect: op.Change, Overwrites: true,
		Description: "Make a local image of a file on the host: a docker save archive, an OCI layout (folder or tar), a tar of a root file system, " +
			"plain or compressed, or the folder of a Tart or Lume VM. For a registry, use image_pull; for a raw or qcow2 disk, vm_create. A name that is taken is refused unless " +
			"replace is set, and a failure keeps nothing. Returns the image, or a job if it takes long.",
	},
	Resolve: func(_ context.Context, c *call, in *ImageImportArgs) (op.Needs, error) {
		if err := cmp.Or(c.ResolvePath(&in.Path), oci.CheckInit(in.Init)); err != nil {
			return op.Needs{}, err
		}
		return in.need(c, op.Needs{Reads: []string{in.Path}})
	},
	Run: func(ctx context.Context, c *call, in ImageImportArgs) (Image, error) {
		image, err := c.Host.ImportImage(ctx, in.Path, oci.Choice{Tag: in.Tag, Arch: in.Arch}, in.Init, in.target(c))
		if err != nil {
			return Image{}, err
		}
		return describeImage(c, image), nil
	},
}

// ImageImportArgs are the arguments of image_import.
type ImageImportArgs struct {
	Path string `json:"path" desc:"The file or folder on the host." min:"1" max:"4096"`
	NewImageArgs
	Tag  string `json:"tag,omitempty" desc:"Which image to take from an archive that holds several." max:"512"`
	Init string `json:"init,omitempty" desc:"Program that its VMs boot as PID 1, such as /sbin/init for systemd. Default: Mirage's agent." max:"200"`
	ArchArg
}

// ImageCommit is image_commit.
var ImageCommit = &def[ImageCommitArgs, Image]{
	Info: op.Info{
		Name: "image_commit", Title: "Make an image of a VM", Toolset: op.Images, Effect: op.Change, Overwrites: true,
		Description: "Make a local image of a VM's disk as it is now, to prepare once and then vm_run many times, or to image_push. A running VM " +
			"pauses briefly and carries on. The image has no memory, mounts, network rules or secrets; to keep running processes, use vm_snapshot. " +
			"A name that is taken is refused unless replace is set. Returns the image.",
	},
	Resolve: func(_ context.Context, c *call, in *ImageCommitArgs) (op.Needs, error) {
		needs, err := needMoment(c, &in.Name, in.Snapshot)
		if err != nil {
			return needs, err
		}
		return in.need(c, needs)
	},
	Run: func(ctx context.Context, c *call, in ImageCommitArgs) (Image, error) {
		source, err := findMoment(c, in.Name, in.Snapshot)
		if err != nil {
			return Image{}, err
		}
		target := in.target(c)
		target.Network = confinement(c, source.VM)
		image, err := c.Host.Commit(ctx, source, target)
		if err != nil {
			return Image{}, err
		}
		result := describeImage(c, image)
		if image.Files.Unsynced {
			result.Notices = append(result.Notices, vm.UnsyncedBootNotice)
		}
		if target.Network.Confined() {
			result.Notices = append(result.Notices, fmt.Sprintf("Its VMs inherit the network mode %s, which a person chose for %s.", target.Network.Mode, source.VM.Name))
		}
		return result, nil
	},
}

// ImageCommitArgs are the arguments of image_commit.
type ImageCommitArgs struct {
	Name     string `json:"name" desc:"The VM, from vm_list." pattern:"name"`
	Snapshot string `json:"snapshot,omitempty" desc:"Take this snapshot of it. Default: the VM as it is now." pattern:"name"`
	NewImageArgs
}

// findMoment finds a VM, or one of its snapshots, and never an image.
func findMoment(c *call, name, snapshot string) (machine.Source, error) {
	v, err := findVM(c, name)
	if err != nil {
		return machine.Source{}, err
	}
	if snapshot != "" {
		name = v.Name + "@" + snapshot
	}
	source, err := c.Host.FindSource(name, "", func(string) (*store.VM, error) { return v, nil })
	if err != nil {
		return source, err
	}
	return source, pinSource(c, source)
}

func needMoment(c *call, name *string, snapshot string) (op.Needs, error) {
	if _, err := findMoment(c, *name, snapshot); err != nil {
		return op.Needs{}, err
	}
	return needVM(c, name)
}

// ImageDelete is image_delete.
var ImageDelete = &def[ImageDeleteArgs, ImageDeleteResult]{
	Info: op.Info{
		Name: "image_delete", Title: "Delete an image", Toolset: op.Images, Effect: op.Destroy, Idempotent: true,
		Description: "Delete a local image for good; there is no trash for images. While VMs made from it exist it is refused unless force is set; " +
			"they keep working either way. Requires confirm, except for a dry_run. To drop all unused pulled images, use image_prune. Returns " +
			"what was removed, or would be. A second call answers not_found.",
	},
	Resolve: func(_ context.Context, c *call, in *ImageDeleteArgs) (op.Needs, error) {
		image, err := findImage(c, in.Image, in.Arch)
		if err != nil || in.DryRun {
			return op.Needs{}, err
		}
		return op.Needs{Risks: lossOfImage(c, image)}, confirmed(in.Confirm, in.DryRun)
	},
	Run: deleteImage,
}

// ImageDeleteArgs are the arguments of image_delete.
type ImageDeleteArgs struct {
	Image   string `json:"image" desc:"The image's name or reference, from image_list." min:"1" max:"512"`
	Confirm bool   `json:"confirm,omitempty" desc:"Must be true to delete. It guards against slips."`
	DryRun  bool   `json:"dry_run,omitempty" desc:"Only report what would be deleted."`
	Force   bool   `json:"force,omitempty" desc:"Delete it although VMs were made from it."`
	ArchArg
}

// ImageDeleteResult is the result of image_delete and image_prune.
type ImageDeleteResult struct {
	Images []string `json:"images" desc:"The images that were deleted."`
	Bytes  int64    `json:"bytes" desc:"About how much host space that frees."`
	DryRun bool     `json:"dry_run" desc:"Whether nothing was changed."`
}

func (r *ImageDeleteResult) remove(ctx context.Context, c *call, image store.Frozen) error {
	r.Images, r.Bytes = append(r.Images, machine.ImageName(image)), r.Bytes+c.Host.FreedBy(image)
	if r.DryRun {
		return nil
	}
	return c.Host.RemoveImage(ctx, image)
}

func deleteImage(ctx context.Context, c *call, in ImageDeleteArgs) (result ImageDeleteResult, err error) {
	image, err := findImage(c, in.Image, in.Arch)
	if err != nil {
		return result, err
	}
	if len(c.Host.ImageUsers(image)) > 0 && !in.Force {
		described := describeImage(c, image)
		return result, errdefs.New(api.CodeWrongState, "%s is in use by %.200s", described.Name, cmp.Or(strings.Join(described.UsedBy, ", "), "others' VMs")).
			WithHint("Delete those with `mirage rm` (vm_delete) first, or pass --force (force), which leaves them working.")
	}
	result.DryRun = in.DryRun
	err = result.remove(ctx, c, image)
	return result, err
}

// ImagePrune is image_prune.
var ImagePrune = &def[ImagePruneArgs, ImageDeleteResult]{
	Info: op.Info{
		Name: "image_prune", Title: "Delete unused pulled images", Toolset: op.Images, Effect: op.Destroy, Idempotent: true,
		Description: "Free host space by deleting every pulled image that no VM uses, and the cache of downloaded layers. They are downloaded again " +
			"when next needed, so they stop working offline. Imported and committed images stay; use image_delete for those. Requires confirm, " +
			"except for a dry_run. Returns what was removed, or would be.",
	},
	Resolve: func(_ context.Context, _ *call, in *ImagePruneArgs) (op.Needs, error) {
		return op.Needs{Implies: []string{"image_delete"}}, confirmed(in.Confirm, in.DryRun)
	},
	Run: func(ctx context.Context, c *call, in ImagePruneArgs) (result ImageDeleteResult, err error) {
		result.DryRun = in.DryRun
		for _, image := range c.Host.Home.Images().List() {
			if machine.IsPulled(image) && len(c.Host.ImageUsers(image)) == 0 {
				err = errors.Join(err, result.remove(ctx, c, image))
			}
		}
		for _, folder := range cachedLayers(c.Host.Home) {
			if result.Bytes += hostfs.Exclusive(folder); !in.DryRun {
				err = errors.Join(err, os.RemoveAll(folder))
			}
		}
		return result, err
	},
}

// cachedLayers leaves out the folders that a pull is filling, which it would begin anew.
func cachedLayers(home store.Home) []string {
	folders := oci.CachedLayers(home.Cache)
	if home.PrivateCache() != home.Cache {
		folders = append(folders, oci.CachedLayers(home.PrivateCache())...)
	}
	return slices.DeleteFunc(folders, hostfs.Held)
}

// ImagePruneArgs are the arguments of image_prune.
type ImagePruneArgs struct {
	Confirm bool `json:"confirm,omitempty" desc:"Must be true to delete. It guards against slips."`
	DryRun  bool `json:"dry_run,omitempty" desc:"Only report what would be deleted."`
}
