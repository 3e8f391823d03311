package ops

import (
	"context"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/images"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/image/systems"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func init() {
	register(api.ImageList, &definition[api.ImageListArgs, plainPlan[api.ImageListArgs], api.ImageListResult]{
		facts: op.Facts{
			Title: "List images",
			Description: "List what VMs can be made from: the images on this host, which work offline, " +
				"and the catalog of installable systems for vm_create's system. It asks no registry; any " +
				"OCI reference such as python:3.13 works without being listed. For existing VMs, use " +
				"vm_list. Images come in pages by name, and the catalog with the first page.",
			Toolset:    op.VM,
			Effect:     op.Read,
			AmountsTo:  op.OnlyItself(),
			Reach:      op.StaysOutside,
			Sandbox:    op.InSandbox,
			Cost:       op.Free,
			Route:      op.ToAllForImages,
			Idempotent: true,
		},
		resolve: takeArgs[api.ImageListArgs],
		run:     runImageList,
	})
}

func runImageList(
	_ context.Context, c *Call, plan plainPlan[api.ImageListArgs],
) (api.ImageListResult, error) {
	listed := c.Home.Images().List()
	isDefault := func(image store.Frozen) bool { return image.Name == images.Default }
	if !slices.ContainsFunc(listed, isDefault) {
		unmade := store.Frozen{Name: images.Default, Origin: "busybox, made on first use"}
		unmade.Config.OS = api.Linux
		unmade.Config.Arch = vm.HostArch
		listed = append(listed, unmade)
	}
	listed, next := op.Page(listed, plan.args.Paging, func(image store.Frozen) string {
		return c.Images.ListedName(image) + " " + string(image.Config.Arch)
	})

	result := api.ImageListResult{NextCursor: next}
	for _, image := range listed {
		result.Images = append(result.Images, describeImage(c, image))
	}
	// The catalog comes with the first page.
	if plan.args.Cursor != "" {
		return result, nil
	}
	catalog, err := systems.Load(c.Home)
	if err != nil {
		return result, err
	}
	for _, system := range catalog {
		result.Systems = append(result.Systems, describeSystem(c, system))
	}
	return result, nil
}

func describeSystem(c *Call, system systems.System) api.System {
	described := api.System{
		ID:     system.ID,
		Name:   system.Name,
		OS:     system.OS,
		Kind:   string(system.Kind),
		Arches: system.Arches(),
	}
	if source, err := system.Source(vm.HostArch); err == nil {
		_, described.Downloaded = source.Cached(c.Downloads)
	}
	return described
}
