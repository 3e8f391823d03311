package ops

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/copyout"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/image/oci"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

func resolveExport(_ context.Context, c *call, in *ExportArgs) (op.Needs, error) {
	source, err := findMoment(c, in.Name, in.Snapshot)
	if err != nil {
		return op.Needs{}, err
	}
	if err := c.ResolvePath(&in.Path); err != nil {
		return op.Needs{}, err
	}
	in.Name = source.VM.Name
	needs := op.Needs{VMs: []string{in.Name}, Writes: []string{in.Path}}
	// The file has no place for network rules, so an import would get the default.
	if network := confinement(c, source.VM); network.Confined() && defaultNetwork(c).Wider(network.Mode) {
		needs.Risks = append(needs.Risks, op.NewRisk(config.RiskWidening,
			"Export the VM %s, whose network you set to %s. A VM that is imported from the file can reach the internet.", in.Name, network.Mode))
	}
	needs.Risks = append(needs.Risks, in.risks(c, source.VM.Owner, "the VM "+in.Name, in.Path)...)
	return needs, nil
}

// risks covers sending the deleted files on a disk that is not the caller's own.
func (a FreeSpaceArg) risks(c *call, owner, what, where string) []op.Risk {
	if !a.WithFreeSpace || owner == c.Client.Owner() {
		return nil
	}
	return []op.Risk{op.NewRisk(config.RiskCredentials, "Send the disk of %s to %s with its free space, which may hold deleted keys.", what, where)}
}

// writeExport has write make the file at path. A file that it replaces goes to the
// trash, which the notice says.
func writeExport(ctx context.Context, c *call, in ExportArgs, write func() error) (notices []string, err error) {
	if err := copyout.CheckFile(in.Path); err != nil {
		return nil, err
	}
	info, err := os.Lstat(in.Path)
	if err != nil {
		return nil, write()
	}
	if !in.Replace || !info.Mode().IsRegular() {
		return nil, errdefs.New(api.CodeAlreadyExists, "%s exists already", in.Path).
			WithHint("Name a new file, or pass --replace (replace) to overwrite a regular one.")
	}
	keeper := c.Host.Home.KeepFiles(filepath.Dir(in.Path))
	if err := keeper.Keep(in.Path); err != nil {
		return nil, err
	}
	if err := write(); err != nil {
		_ = keeper.Item.Purge(ctx) // nothing was replaced
		return nil, err
	}
	return []string{fmt.Sprintf("`mirage recover %s` (vm_recover) brings back the file that this replaced.", keeper.Item.ID)}, nil
}

func resolvePush(ctx context.Context, c *call, in *ImagePushArgs) (needs op.Needs, err error) {
	image, err := findImage(c, in.Image, in.Arch)
	if err != nil {
		return needs, err
	}
	if image.Err != nil {
		return needs, image.Err
	}
	ref, err := oci.ParseReference(in.Reference)
	if err != nil {
		return needs, err
	}
	in.Reference = ref.String()
	if c.Client.Profile == "" || in.DryRun {
		return needs, nil
	}
	needs.Risks, err = risksOfPush(ctx, image, ref)
	needs.Risks = append(needs.Risks, in.risks(c, image.Owner, "the image "+machine.ImageName(image), in.Reference)...)
	return needs, err
}

func risksOfPush(ctx context.Context, image store.Frozen, ref oci.Reference) (risks []op.Risk, err error) {
	if network := image.Config.Network; network.Confined() {
		risks = append(risks, op.NewRisk(config.RiskWidening,
			"Publish the image %s at %s. It has the files of a VM whose network you set to %s.", machine.ImageName(image), ref, network.Mode))
	}
	taken, err := oci.TagExists(ctx, ref)
	if taken {
		risks = append(risks, op.NewRisk(config.RiskLoss, "Replace the image that the registry has at %s, using your credentials.", ref))
	}
	return risks, err
}
